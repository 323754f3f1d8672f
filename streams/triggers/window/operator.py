"""Decides when a window's keys fire and recover. No I/O.

- A key is judged when one of its logs enters, and when some leave. Logs of one instant leave together, so what is
  decided does not depend on which empty blocks are seen. An empty window is never an alarm.
- Only logs and alarms are stored. Keys and values are worked out again at each start, so they follow an edit.
- An alarm whose logs a reorg took is in doubt for `reorg_grace` blocks, and does not end while they may return.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rflow.expr import EvaluationError, Expression, render
from rflow.expr.arithmetic import unquote
from rflow.schemas import keys
from rflow.schemas.project.workflows import Workflow
from rflow.schemas.records import Event, Reorg, substance_of
from rflow.streams.firings.firing import Firing
from rflow.streams.operators.alarms import SUMMARY, alarm_of, counted, failure, key_id, recovery
from rflow.streams.operators.ordered import OrderedOperator, is_orphaned
from rflow.streams.operators.triggers import HAS_FIRED, Narrator, Row, Tables
from rflow.streams.triggers.window.blocks import ROW_PREFIX, HeldBlock, HeldLogs, logs_in
from rflow.streams.triggers.window.totals import Aggregate, KeyWindow

ALARM_PREFIX = "alarm:"
_NUMERIC = ("sum", "min", "max")


@dataclass(frozen=True)
class WindowRules:
    span: int  # seconds, or blocks
    in_blocks: bool
    key: Expression | None
    aggregates: tuple[Aggregate, ...]
    condition: Expression

    def measure(self, event: Event) -> tuple[Any, Sequence[Any]]:
        """A log's key, and its value for each aggregate."""
        context = {"event": event}
        values = []
        for aggregate in self.aggregates:
            value = aggregate.expression.evaluate(context)
            if type(value) is not int and value is not None and aggregate.function in _NUMERIC:
                value = _number(value, aggregate)
            values.append(value)
        return self.key.evaluate(context) if self.key else None, tuple(values)


def _number(value: Any, aggregate: Aggregate) -> Any:
    if type(value := unquote(value) if aggregate.expression.type.quoted else value) not in (int, Decimal):
        raise EvaluationError(f"`{aggregate.function}` needs a number (in `{aggregate.expression.term.text}`)")
    return value


class WindowOperator(OrderedOperator):
    linear = True

    def __init__(self, workflow: Workflow, rules: WindowRules, tables: Tables, narrator: Narrator | None) -> None:
        super().__init__(workflow, tables, narrator)
        self._rules = rules
        self._reads_event = any(path[0] == "event" for path in rules.condition.paths)
        self._terms = keys.digest(workflow.trigger.firing_terms())
        self._held = HeldLogs(rules.aggregates, in_blocks=rules.in_blocks)
        summary = self.state.get(SUMMARY, {})
        same_unit = summary.get("in_blocks") == rules.in_blocks
        self._now: int = summary["now"] if same_unit else -1
        self._highest: int = summary["highest"] if same_unit else -1  # above `_now` after a reorg
        rows = [row for name, row in self.state.items() if name.startswith(ALARM_PREFIX)]
        self._alarms = {key_id(row["alarm"]["key"]): row for row in rows}
        self._doubted = {name for name, row in self._alarms.items() if "doubt" in row}
        self._was_edited = summary.get("terms", self._terms) != self._terms
        self._restore_logs()

    def _restore_logs(self) -> None:
        """A log that an edit has made unreadable, or whose network has left the trigger, is dropped."""
        names = [name for name in self.state if name.startswith(ROW_PREFIX)]
        blocks = [logs_in(self.state.pop(name)["logs"]) for name in names]
        known = (logs for logs in blocks if logs[0]["network"] in self.watermarks.ranks)
        for logs in sorted(known, key=lambda logs: self.position_of(logs[0])):
            block = self._block_of(logs[0])
            for event in logs:
                with suppress(EvaluationError):
                    self._held.add(*self._rules.measure(event), event, block)
        while (leaves_at := self._held.next_leaving()) is not None and leaves_at <= self._now:
            self._held.drop_next()

    def on_event(self, slot: str | None, event: Event) -> Iterable[Firing]:
        return self.on_block(slot, [event])

    def on_block(self, slot: str | None, events: Sequence[Event]) -> Iterable[Firing]:
        """A log that has fired before counts, but cannot fire again. The next log does, if the condition holds."""
        network, number = events[0]["network"], events[0]["block_number"]
        firings = list(self._advance(number)) if self._rules.in_blocks else []
        if self._doubted:
            firings += self._end_doubts({network: number - 1})
        block = self._block_of(events[0])
        measure, add, condition = self._rules.measure, self._held.add, self._rules.condition.evaluate
        for event in events:
            has_fired = event.pop(HAS_FIRED, False)
            try:
                key, measured = measure(event)
                name, window = add(key, measured, event, block)
                values = window.values()
                holds = condition({"window": values, "event": event})
            except EvaluationError as error:
                firings.append(failure(self.workflow, event, error))
                continue
            if name in self._doubted:
                self._note_in_doubt(name, values, event, may_fire=bool(holds) and not has_fired)
            elif name in self._alarms or (holds and not has_fired):
                firings += self._judged(name, values, event, holds=bool(holds), entered=True)
            if self._narrator and not any(event is fired for firing in firings for _, fired in firing.consumes):
                shown = (f"window.{each} = {render(value)}" for each, value in values.items())
                self.say(event, "counted", ", ".join(shown))
        return firings

    def on_time(self, block_time: int) -> Iterable[Firing]:
        return () if self._rules.in_blocks else self._advance(block_time)

    def on_caught_up(self) -> Iterable[Firing]:
        reached = self.watermarks.blocks()
        firings = list(self._advance(min(reached.values()))) if self._rules.in_blocks else []
        return [*firings, *self._end_doubts(reached)]

    def on_reorg(self, reorg: Reorg) -> None:
        self._now = min(self._now, reorg.fork_block if self._rules.in_blocks else reorg.fork_timestamp)
        for name in self._held.take_back(reorg, self._now) & self._alarms.keys():
            row = self._alarms[name]
            doubt = row.get("doubt", {})
            heir = doubt.get("heir")
            doubt = {
                "network": reorg.network,
                "until": reorg.head + self.workflow.reorg_grace,
                "lost": doubt.get("lost", False) or is_orphaned(row["trigger"], reorg),
                "heir": None if heir and is_orphaned(heir["trigger"], reorg) else heir,
            }
            self._keep(name, row | {"doubt": doubt})

    def save(self) -> None:
        held = self._held
        held.save(self.state, self._now)
        self.state[SUMMARY] = {
            "terms": None if self._was_edited else self._terms,
            "in_blocks": self._rules.in_blocks,
            "now": self._now,
            "highest": self._highest,
            "names": [each.name for each in self._rules.aggregates],
            "holds": f"{counted(held.count, 'log')} of {counted(len(held.windows), 'key')}",
        }

    def _block_of(self, event: Event) -> HeldBlock:
        position = self.position_of(event)
        leaves_at = position[2 if self._rules.in_blocks else 0] + self._rules.span
        return self._held.block_at(event["network"], position, leaves_at)

    def _advance(self, now: int) -> Iterator[Firing]:
        if self._was_edited:
            self._was_edited = False
            for name in list(self._alarms):
                yield from self._judge(name, self._alarms[name]["trigger"], may_fire=False)
        while (leaves_at := self._held.next_leaving()) is not None and leaves_at <= now:
            is_new = leaves_at > self._highest  # logs that a reorg brought back have been judged as leaving before
            for name, (block, at) in self._held.drop_next().items():
                if self._may_change(name, may_fire=is_new):
                    yield from self._judge(name, block.unpack()[at], may_fire=is_new)
        self._now = max(self._now, now)
        self._highest = max(self._highest, now)

    def _may_change(self, name: str, *, may_fire: bool) -> bool:
        """Whether a key whose logs have left needs judging. It spares most blocks from being parsed."""
        is_on = name in self._alarms
        if (window := self._held.windows.get(name)) is None or not (is_on or may_fire):
            return is_on
        try:
            return self._reads_event or bool(self._rules.condition.evaluate({"window": window.values()})) != is_on
        except EvaluationError:
            return True

    def _judge(self, name: str, event: Event, *, may_fire: bool) -> Iterator[Firing]:
        """Judges a key that no log has entered."""
        window = self._held.windows.get(name) or KeyWindow(self._alarms[name]["alarm"]["key"], self._rules.aggregates)
        values = window.values()
        try:
            holds = bool(window) and bool(self._rules.condition.evaluate({"window": values, "event": event}))
        except EvaluationError as error:
            yield failure(self.workflow, event, error)
            return
        if may_fire or not holds:
            yield from self._judged(name, values, event, holds=holds, entered=False)

    def _judged(self, name: str, values: Row, event: Event, *, holds: bool, entered: bool) -> Iterator[Firing]:
        if (row := self._alarms.get(name)) is None:
            if holds:
                yield self._fire(name, values, event, entered=entered)
        elif not holds and "doubt" not in row:
            yield self._recover(name, values)

    def _note_in_doubt(self, name: str, values: Row, event: Event, *, may_fire: bool) -> None:
        """While the firing's log is lost, looks out for its return, and for an heir: a log that would fire instead."""
        row = self._alarms[name]
        doubt = row["doubt"]
        if (
            doubt["lost"]
            and event["id"] == row["trigger"]["id"]
            and substance_of(event) == substance_of(row["trigger"])
        ):
            self._keep(name, row | {"trigger": event, "doubt": doubt | {"lost": False, "heir": None}})
        elif doubt["lost"] and may_fire and not doubt["heir"]:
            self._keep(name, row | {"doubt": doubt | {"heir": {"trigger": event, "values": values}}})

    def _end_doubts(self, reached: dict[str, int]) -> Iterator[Firing]:
        """If the firing's log has not returned, its run is orphaned, and the log that would have fired instead does."""
        for name in sorted(self._doubted):
            row = dict(self._alarms[name])
            doubt = row.pop("doubt")
            if doubt["network"] in self.watermarks.ranks and reached.get(doubt["network"], -1) < doubt["until"]:
                continue
            self._keep(name, row)
            if doubt["lost"]:
                window = self._held.windows.get(name) or KeyWindow(row["alarm"]["key"], self._rules.aggregates)
                yield self._recover(name, window.values())
                if heir := doubt["heir"]:
                    yield self._fire(name, heir["values"], heir["trigger"], entered=True)
            if name in self._alarms:
                yield from self._judge(name, self._alarms[name]["trigger"], may_fire=False)

    def _fire(self, name: str, values: Row, event: Event, *, entered: bool) -> Firing:
        """Only a log that has entered is claimed, since the same log may fire again as it leaves."""
        run = keys.window_key(self.workflow.name, event["id"], entered=entered)
        alarm = {"key": values["key"], "run": run, "since": self._since(event, entered), "values": values}
        self._keep(name, {"alarm": alarm, "trigger": event})
        consumes = [(None, event)] if entered else []
        return Firing(run, event, consumes, {"window": values}, alarm=alarm_of(self.workflow, values["key"]))

    def _since(self, event: Event, entered: bool) -> int:
        time: int = event["block_timestamp"]
        return time if entered or self._rules.in_blocks else time + self._rules.span

    def _recover(self, name: str, values: Row) -> Firing:
        row = self._alarms.pop(name)
        self._doubted.discard(name)
        del self.state[ALARM_PREFIX + keys.digest(name)]
        return recovery(self.workflow, row["alarm"], row["trigger"], {"window": values})

    def _keep(self, name: str, row: Row) -> None:
        self._alarms[name] = self.state[ALARM_PREFIX + keys.digest(name)] = row
        (self._doubted.add if "doubt" in row else self._doubted.discard)(name)
