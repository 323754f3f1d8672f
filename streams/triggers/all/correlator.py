"""Turns the matcher outputs of an `all` trigger's subscriptions into completed and expired correlations.

- Logs are taken in the order of their positions, a block at a time, once no subscription can deliver an earlier one. So
  neither batching nor a slow network changes what is decided.
- Where starters come from several networks, a follower left over in its block tries again at the end of its second.
- A log is waiting, or in one open correlation, or gone. It is in at most one outcome.
- Before a log is taken, every correlation whose deadline is earlier has expired or been shelved.
- The two tables hold all the state after every `apply`, also one that stopped in the middle of a block.
- A budget changes when things are decided, never what is decided.
"""

from collections import deque
from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from rflow.expr import EvaluationError
from rflow.schemas.project.workflows import Workflow
from rflow.schemas.records import Reorg
from rflow.streams.budget import UNLIMITED, WorkBudget
from rflow.streams.matching.outputs import Due, Watermark
from rflow.streams.operators.rows import WorkflowRows
from rflow.streams.operators.watermarks import WatermarkPosition, Watermarks
from rflow.streams.triggers.all.correlations import Correlation, OpenCorrelations
from rflow.streams.triggers.all.outcomes import (
    Completed,
    Failed,
    JoinRefusal,
    JoinVerdict,
    Note,
    Outcome,
    TimedOut,
    Trace,
)
from rflow.streams.triggers.all.restoring import Restorer
from rflow.streams.triggers.all.rules import CorrelationSettings, ListedLog, Rules, Slot
from rflow.streams.triggers.all.waiting import WaitingLogs

_REFUSALS_TRACED = 3


class _BudgetSpent(Exception):
    """Leaves a log that has been compared with only some of its candidates."""


class Correlator:
    def __init__(
        self,
        workflow: Workflow,
        matches: MutableMapping[str, Any],
        queue: MutableMapping[str, Any],
        trace: Trace | None = None,
    ) -> None:
        assert isinstance(workflow.trigger, CorrelationSettings)
        self._trace = trace
        self._rules = Rules(workflow.trigger)
        open_rows = WorkflowRows(matches, workflow.name, "open")
        waiting_rows = WorkflowRows(queue, workflow.name, "event")
        watermark_rows = WorkflowRows(queue, workflow.name, "mark")
        self._rows = (open_rows, waiting_rows, watermark_rows)
        self._open = OpenCorrelations(self._rules, open_rows)
        self._waiting = WaitingLogs(waiting_rows)
        self._watermarks = Watermarks(self._rules.subscriptions, watermark_rows)
        self._outcomes: list[Outcome] = []
        self._block: deque[ListedLog] = deque()  # what is left of the block that is being taken
        self._budget = UNLIMITED
        self._restore(open_rows, waiting_rows)
        self.unfinished = bool(self._waiting.first() or self._open.oldest())  # there may be more to decide already

    def apply(self, outputs: Sequence[Due | Watermark | Reorg], budget: WorkBudget = UNLIMITED) -> list[Outcome]:
        """Takes one network's matcher outputs in order. Those of other workflows' subscriptions are ignored.

        What the budget leaves `unfinished` goes on in the next call. What comes before a reorg is finished whatever it
        costs, so a caller with a budget passes a reorg first in its call, and only when nothing is unfinished.
        """
        self._budget = budget
        if self.unfinished:
            self._advance()
        for output in outputs:
            match output:
                case Due():
                    self._enqueue(output)
                case Watermark():
                    self._watermarks.raise_to(output)
                    if not self.unfinished:
                        self._advance()
                case Reorg() if output.network in self._rules.ranks:
                    self._finish()
                    self._take_back(output)
                    self._advance()
        for rows in self._rows:
            rows.flush()
        outcomes = self._outcomes
        self._outcomes = []
        return outcomes

    def _restore(self, open_rows: WorkflowRows, waiting_rows: WorkflowRows) -> None:
        restorer = Restorer(self._rules, self._watermarks.new_slots)
        for name, row in waiting_rows.stored().items():
            waiting_rows.delete(name)
            if log := restorer.log(row["events"], row["errors"]):
                log = self._rules.deferred(log) if row["deferred"] else log
                self._waiting.put(replace(log, leftover=row.get("leftover", False)))
        for name, row in open_rows.stored().items():
            open_rows.delete(name)
            match restorer.correlation(row):
                case Correlation() as correlation:
                    self._open.add(correlation)
                case logs:
                    for log in logs:
                        self._waiting.put(log)

    def _enqueue(self, due: Due) -> None:
        event = due.event
        mark = self._watermarks.of(event["network"], due.subscription)
        if mark is None or event["block_number"] <= mark.block_number or self._open.holds(event["id"]):
            return
        known = self._waiting.get(event["id"])
        slot = str(mark.subscription.slot)
        if not self._rules.slots[slot].reads(event):  # found before an edit gave this id to another event
            return
        events, errors = (known.events, known.errors) if known else ({}, {})
        raised = errors if due.error is None else {**errors, slot: due.error}
        self._waiting.put(self._rules.log({**events, slot: event}, raised))

    def _advance(self) -> None:
        self.unfinished = True
        try:
            while self._step():
                if self._budget.spent():
                    return
        except _BudgetSpent:
            return
        self.unfinished = False

    def _finish(self) -> None:
        while self.unfinished:
            self._advance()

    def _step(self) -> bool:
        if self._block:
            self._take_next()
            return True
        log = self._waiting.first()
        oldest = self._open.oldest()
        if oldest and (log is None or oldest.deadline < log.time):
            return self._expire(oldest)
        if log is None:
            return False
        if behind := self._watermarks.behind(log.block):
            return self._join_on_tie(log, behind)
        self._block.extend(self._waiting.block_of(log))
        self._take_next()
        return True

    def _take_next(self) -> None:
        """A log that neither joins nor starts a correlation tries to join once more after the rest of its block."""
        log = self._block[0]
        placed = self._join(log) or (not log.leftover and self._start(log))
        self._block.popleft()
        if not placed and not log.leftover:
            self._block.append(self._waiting.leave_over(log))
            return
        self._waiting.remove(log)
        if not placed and self._rules.may_tie_with_starter(log):
            self._waiting.put(self._rules.deferred(log))
        elif not placed and self._trace:
            self._note_unmatched(self._trace, log)

    def _expire(self, correlation: Correlation) -> bool:
        short = self._watermarks.not_past(correlation.deadline, correlation.missing)
        if not short:
            self._open.remove(correlation)
            self._outcomes.append(TimedOut(correlation.events, correlation.starter))
            for slot, log in correlation.logs.items():
                self._note(JoinVerdict.TIMED_OUT, slot, log, correlation)
        elif all(mark.finished for mark in short):
            self._open.shelve(correlation)
        else:
            return False
        return True

    def _join_on_tie(self, log: ListedLog, behind: list[WatermarkPosition]) -> bool:
        """Another network may yet deliver starters of the log's own second.

        They would only open correlations younger than every open one, so if the log joins one now, it would then.
        """
        only_starters = self._rules.ordered and all(
            mark.subscription.slot in self._rules.openers
            and mark.subscription.network != log.network
            and mark.block_timestamp == log.time
            for mark in behind
        )
        if joined := only_starters and self._join(log):
            self._waiting.remove(log)
        return joined

    def _join(self, log: ListedLog) -> bool:
        """Whether the log is spent, on a correlation or on an error."""
        for name, error in log.errors.items():
            self._outcomes.append(Failed(name, log.events[name], error))
            return True
        for correlation, slot in self._open.candidates(log):
            event = log.events[slot.id]
            try:
                accepted = slot.accepts(event, correlation.events)
            except EvaluationError as error:
                self._outcomes.append(Failed(slot.id, event, str(error)))
                return True
            if accepted:
                self._open.remove(correlation)
                self._note(JoinVerdict.JOINED, slot.id, log, correlation)
                self._keep(correlation.opener, {**correlation.logs, slot.id: log}, slot.id)
                return True
            if self._budget.spent():
                raise _BudgetSpent
        return False

    def _start(self, log: ListedLog) -> bool:
        for slot in self._rules.openers:
            if slot in log.events:
                self._note(JoinVerdict.OPENED, slot, log)
                self._keep(slot, {slot: log}, slot)
                return True
        return False

    def _keep(self, opener: str, logs: dict[str, ListedLog], newest: str) -> None:
        correlation = Correlation.of(self._rules, opener, logs)
        if correlation.missing:
            self._open.add(correlation)
        else:
            self._outcomes.append(Completed(correlation.events, correlation.events[newest]))

    def _take_back(self, reorg: Reorg) -> None:
        def orphaned(log: ListedLog) -> bool:
            return log.block_number > reorg.fork_block and log.network == reorg.network

        self._watermarks.fall_back(reorg)
        self._open.unshelve()
        for log in list(filter(orphaned, self._waiting)):
            self._waiting.remove(log)
            self._note(JoinVerdict.ORPHANED, next(iter(log.events)), log)
        for correlation in [each for each in self._open if any(map(orphaned, each.logs.values()))]:
            self._open.remove(correlation)
            for slot, log in correlation.logs.items():
                if orphaned(log):
                    self._note(JoinVerdict.ORPHANED, slot, log, correlation)
                elif slot == correlation.opener:
                    self._keep(slot, {slot: log}, slot)
                else:
                    self._waiting.put(self._rules.log(log.events, {}))
                    self._note(JoinVerdict.FREED, slot, log, correlation)

    def _note(self, verdict: JoinVerdict, slot: str, log: ListedLog, correlation: Correlation | None = None) -> None:
        if self._trace:
            self._trace(Note(verdict, slot, log.events[slot], correlation.starter if correlation else None))

    def _note_unmatched(self, trace: Trace, log: ListedLog) -> None:
        limit = self._rules.too_young(log)
        for slot, event in log.events.items():
            wanting = (each for each in self._open if slot in each.missing and each.age < limit)
            refusals = [_refusal(each, self._rules.slots[slot], log) for each in islice(wanting, _REFUSALS_TRACED)]
            trace(Note(JoinVerdict.UNMATCHED, slot, event, refusals=tuple(refusals)))


def _refusal(correlation: Correlation, slot: Slot, log: ListedLog) -> JoinRefusal:
    lacks = correlation.lacks(slot)
    context = slot.context(log.events[slot.id], correlation.events)
    return JoinRefusal(correlation.starter, lacks, slot.where.explain(context) if slot.where and not lacks else {})
