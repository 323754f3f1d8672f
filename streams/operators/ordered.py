"""An operator that merges a trigger's subscriptions by watermark, so that a kind only sees events in block-time order.

- A match waits until no subscription can deliver an earlier one. So neither batching nor a slow network changes what
  is decided.
- A match is delivered once, even after an offset reset. Only a reorg that replaces its block delivers it again.
- Before an event is delivered, the kind is told that time has reached the event's block.
- The table holds all the state after every `apply`, also one that a budget cut short.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import ClassVar, cast

from sortedcontainers import SortedDict

from rflow.schemas import keys
from rflow.schemas.project.workflows import Workflow
from rflow.schemas.records import Event, Reorg
from rflow.streams.budget import WorkBudget
from rflow.streams.firings.firing import Firing
from rflow.streams.matching.outputs import Due, Watermark
from rflow.streams.operators.rows import KeyedState, WorkflowRows
from rflow.streams.operators.triggers import STATE_TABLE, Explanation, Narrator, Row, Tables
from rflow.streams.operators.watermarks import BlockPosition, Watermarks

_place = itemgetter("tx_index", "log_index", "id")

QUEUED = Explanation("queued", "it waits for the trigger's other networks and events to reach its time")


def is_queued(row: Row) -> bool:
    """Whether a row is a match that waits for its turn, rather than part of the kind's own state."""
    return "queued_by" in row


@dataclass(frozen=True, slots=True)
class _Queued:
    subscription: str
    slot: str | None
    event: Event
    error: str | None

    @property
    def name(self) -> str:
        return f"{self.subscription}:{self.event['id']}"

    def row(self) -> Row:
        return {"queued_by": self.subscription, "events": {"match": self.event}, "error": self.error}


class OrderedOperator(ABC):
    """A kind fills in the `on_` methods, and keeps whatever it must remember in `state`."""

    # True if an event costs about the same however much is held. The budget then applies only to those that waited.
    linear: ClassVar[bool] = False

    def __init__(self, workflow: Workflow, tables: Tables, narrator: Narrator | None = None) -> None:
        def rows(part: str) -> WorkflowRows:
            return WorkflowRows(tables[STATE_TABLE], workflow.name, f"{workflow.trigger.key}:{part}")

        self.workflow = workflow
        self.state = KeyedState(rows("state"))
        self.is_delivering = False  # whether `on_time` is being called just before an event of that time
        self._narrator = narrator
        self._queue_rows = rows("queue")
        self._watermark_rows = rows("mark")
        self.watermarks = Watermarks(workflow.trigger_subscriptions, self._watermark_rows)
        self._queue = SortedDict()  # by position
        for name, row in self._queue_rows.stored().items():
            self._queue_rows.delete(name)
            self._enqueue(row["queued_by"], row["events"]["match"], row["error"])
        self.unfinished = bool(self._queue or self.state)  # a budget may have stopped the last `apply`

    @abstractmethod
    def on_event(self, slot: str | None, event: Event) -> Iterable[Firing]:
        """The next match in block-time order."""

    def on_block(self, slot: str | None, events: Sequence[Event]) -> Iterable[Firing]:
        """The next matches, all of one block. A kind overrides this to do once what they have in common."""
        return [firing for event in events for firing in self.on_event(slot, event)]

    def on_time(self, block_time: int) -> Iterable[Firing]:
        """Every match from before this time has been delivered. The time can repeat, and goes back after a reorg."""
        return ()

    @abstractmethod
    def on_reorg(self, reorg: Reorg) -> None:
        """Removes from `state` the events of that network above the fork. The ledger takes back what has fired."""

    def on_caught_up(self) -> Iterable[Firing]:
        """Every match up to the watermarks has been delivered."""
        return ()

    def save(self) -> None:  # noqa: B027
        """Brings `state` up to date, for a kind that works on a form of its own. It ends each `apply`."""

    def position_of(self, event: Event) -> BlockPosition:
        return event["block_timestamp"], self.watermarks.ranks[event["network"]], event["block_number"]

    def say(self, event: Event, verdict: str, detail: str) -> None:
        """Tells `rflow test` what became of an event that did not fire. It does nothing in a real run."""
        if self._narrator:
            self._narrator.say(event, verdict, detail)

    def apply(self, outputs: Sequence[Due | Watermark | Reorg], budget: WorkBudget) -> list[Firing]:
        arrived: list[Due] = []
        for kind, alike in groupby(outputs, type):
            if kind is Due:
                arrived += self._undelivered(cast(Iterable[Due], alike))
                continue
            for output in alike:
                if isinstance(output, Watermark):
                    self.watermarks.raise_to(output)
                elif isinstance(output, Reorg) and output.network in self.watermarks.ranks:
                    self._take_back(output)
        firings = self._deliver_at_once(arrived) if self._can_skip_queue() else []
        for due in arrived:
            self._enqueue(due.subscription, due.event, due.error)
        firings += self._deliver(budget, unbudgeted=len(arrived) if self.linear else 0)
        self.save()
        self.state.flush()
        self._queue_rows.flush()
        self._watermark_rows.flush()
        return firings

    def _undelivered(self, dues: Iterable[Due]) -> list[Due]:
        """The matches, all of one network, that are above their subscription's watermark."""
        found = []
        for subscription, alike in groupby(dues, attrgetter("subscription")):
            own = list(alike)
            if mark := self.watermarks.of(own[0].event["network"], subscription):
                delivered = mark.block_number
                found += [due for due in own if due.event["block_number"] > delivered]
        return found

    def _enqueue(self, subscription: str, event: Event, error: str | None) -> None:
        """Drops a match that was found before an edit, if the trigger no longer subscribes to it."""
        mark = self.watermarks.of(event["network"], subscription)
        if mark and mark.subscription.reads(event, if_unknown=True):
            queued = _Queued(subscription, mark.subscription.slot, event, error)
            self._queue[self.position_of(event), event["tx_index"], event["log_index"], queued.name] = queued
            self._queue_rows.put(queued.name, queued)

    def _can_skip_queue(self) -> bool:
        return self.linear and not self._queue and len(self.workflow.trigger_subscriptions) == 1

    def _deliver_at_once(self, arrived: list[Due]) -> list[Firing]:
        """With one subscription, the matches up to its watermark need not wait. Leaves the others in `arrived`."""
        [subscription] = self.workflow.trigger_subscriptions
        reached = self.watermarks.blocks()[subscription.network]
        blocks: dict[int, list[Due]] = defaultdict(list)
        for due in arrived:
            blocks[due.event["block_number"]].append(due)
        arrived[:] = [due for number, dues in blocks.items() if number > reached for due in dues]
        firings: list[Firing] = []
        for number in sorted(number for number in blocks if number <= reached):
            read = (due for due in blocks[number] if subscription.reads(due.event, if_unknown=True))
            places = {_place(due.event): due for due in read}
            for error, alike in groupby(map(places.__getitem__, sorted(places)), attrgetter("error")):
                firings += self._delivered(subscription.slot, [due.event for due in alike], error)
        return firings

    def _deliver(self, budget: WorkBudget, unbudgeted: int) -> list[Firing]:
        firings: list[Firing] = []
        while self._queue and not self.watermarks.behind(self._queue.peekitem(0)[0][0]):
            _, queued = self._queue.popitem(0)
            self._queue_rows.delete(queued.name)
            firings += self._delivered(queued.slot, [queued.event], queued.error)
            if (unbudgeted := unbudgeted - 1) < 0 and budget.spent():
                self.unfinished = True
                return firings
        self.unfinished = False
        block_time = self.watermarks.complete_before()
        if self._queue:
            block_time = min(block_time, self._queue.peekitem(0)[1].event["block_timestamp"])
        return [*firings, *self.on_time(block_time), *self.on_caught_up()]

    def _delivered(self, slot: str | None, events: Sequence[Event], error: str | None) -> list[Firing]:
        self.is_delivering = True
        firings = list(self.on_time(events[0]["block_timestamp"]))
        self.is_delivering = False
        if error is None:
            return [*firings, *self.on_block(slot, events)]
        return [*firings, *(self._failure(slot, event, error) for event in events)]

    def _failure(self, slot: str | None, event: Event, error: str) -> Firing:
        """The run of a match whose `where` raised."""
        context = {} if slot is None else self.workflow.listed({slot: event})
        return Firing(keys.failure_key(self.workflow.name, event["id"]), event, context=context, error=error)

    def _take_back(self, reorg: Reorg) -> None:
        self.watermarks.fall_back(reorg)
        for position, queued in list(self._queue.items()):
            if is_orphaned(queued.event, reorg):
                del self._queue[position]
                self._queue_rows.delete(queued.name)
        self.on_reorg(reorg)


def is_orphaned(event: Event, reorg: Reorg) -> bool:
    return bool(event["network"] == reorg.network and event["block_number"] > reorg.fork_block)
