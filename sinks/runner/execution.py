"""Takes one leased run as far as it can go without waiting.

- A step's entry is committed before the next step starts, and the last one together with the run's status.
- Likewise an item's end is committed before the next item starts. That write leaves the journal alone, unless the item
  has an entry there, as one that pays or waits does.
"""

import asyncio
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from rflow.errors import PermanentError, RflowError
from rflow.runtime import crash_points
from rflow.schemas.exact_json import Unstorable
from rflow.schemas.project.address_book import TOKENS
from rflow.schemas.project.steps import Step
from rflow.schemas.project.workflows import Workflow
from rflow.schemas.runs import Status
from rflow.sinks.engine.action import action_of
from rflow.sinks.engine.effects import Effects
from rflow.sinks.engine.inputs import is_output_read, passes, paths_under
from rflow.sinks.engine.items import StepItem, concluded, item_entry, items_of
from rflow.sinks.engine.progress import JournalEntry, Run, StepStatus, blank_entry, cause_of, next_step
from rflow.sinks.runner.attempts import Attempts, StepOutcome
from rflow.sinks.runner.items import MOST_OUTPUT_BYTES, StoredItems
from rflow.sinks.runner.journal import Journal, Row, Write, save_in
from rflow.sinks.runner.reports import RunReports
from rflow.sinks.runner.signed import signed_steps
from rflow.sinks.runner.state import lock_state, write_state

# A run keeps its place in flight this long after a failed attempt, which bounds what a dead channel costs.
COOLING_SECONDS = 0.5
UNLOADABLE_SECONDS = 5.0

Saved = tuple[Write, Row | None]


async def advance(
    run: Run,
    workflow: Workflow | PermanentError,
    effects: Effects,
    journal: Journal,
    reports: RunReports,
    stopping: asyncio.Event,
) -> float | None:
    """Returns the seconds until the run is due again, if it has gone to sleep."""
    reports.leased(run)
    if isinstance(workflow, PermanentError):
        write = await _without_definition(run, effects, reports, effects.project.redactor.text(str(workflow)))
        row = await journal.save(write)
    else:
        write, row = await _Execution(run, workflow, effects, journal, reports).work(stopping)
    if row and row.status == write.status and write.status in (Status.SUCCEEDED, Status.FAILED):
        reports.finished(run, row.status, write.error)
    return write.sleep_seconds


async def _without_definition(run: Run, effects: Effects, reports: RunReports, reason: str) -> Write:
    """Fails the run, unless a step is following a signed transaction: that one waits for the definition."""
    ended = {entry.id for entry in run.steps if entry.status is not StepStatus.WAITING}
    if not (paying := set(await signed_steps(effects.database, run.key)) - ended):
        return Write(run.key, run.epoch, run.steps, Status.FAILED, error=reason)
    problem = f"its transaction is signed, so it waits, and resumes without a retry: {reason}"
    for entry in [entry for entry in run.steps if entry.id in paying]:
        run.record(replace(entry, error=problem))
    reports.stuck(run, problem, 3 * UNLOADABLE_SECONDS)
    return Write(run.key, run.epoch, run.steps, Status.WAITING, sleep_seconds=UNLOADABLE_SECONDS)


class _Execution:
    def __init__(self, run: Run, workflow: Workflow, effects: Effects, journal: Journal, reports: RunReports) -> None:
        self._run = run
        self._workflow = workflow
        self._effects = effects
        self._redactor = effects.project.redactor
        self._journal = journal
        self._reports = reports
        self._attempts = Attempts(run, workflow, effects)
        self._committed = run.steps
        self._items: StoredItems | None = None

    async def work(self, stopping: asyncio.Event) -> Saved:
        while step := next_step(self._run, self._workflow):
            if stopping.is_set():
                return await self._save(self._write(Status.PENDING, sleep_seconds=0))
            blank = blank_entry(step, datetime.now(UTC))
            write, row = await (self._repeat if step.for_each else self._take)(step, blank)
            crash_points.reach("step_recorded")
            if row is None or write.status is not Status.RUNNING:
                return write, row
            if row.paused or row.status != Status.RUNNING:
                return await self._save(self._write(Status.WAITING, sleep_seconds=0))
            self._committed = self._run.steps
            if row.trigger is not None and row.context is not None:
                self._run.trigger = row.trigger
                self._run.context = row.context
        return await self._save(self._ending())

    async def _take(self, step: Step, blank: JournalEntry) -> Saved:
        if action_of(step).writes_state:
            return await self._take_with_state(step, blank)
        outcome = await self._attempts.make(step, blank)
        crash_points.reach("step_attempted")
        saved = await self._record(step, outcome)
        if outcome.entry.error and outcome.sleep_seconds and not outcome.asleep:
            self._reports.retrying(self._run, outcome.entry)
            await asyncio.sleep(min(COOLING_SECONDS, outcome.sleep_seconds))
        return saved

    async def _take_with_state(self, step: Step, blank: JournalEntry) -> Saved:
        if paths_under(TOKENS, step):  # so that the node is not waited for under the lock
            await self._attempts.context(step, blank)
        async with self._effects.storing_state, self._effects.database.transaction() as conn:
            await lock_state(conn)
            outcome = await self._attempts.make(step, blank, conn)
            write = self._recording(outcome)
            if row := await save_in(conn, write):
                for change in outcome.state:
                    await write_state(conn, self._redactor, change, self._run.key)
        return write, row

    async def _repeat(self, step: Step, blank: JournalEntry) -> Saved:
        """Begins a `for_each` step, takes its next item, or ends it."""
        if self._items is None or self._items.step != step.label:
            self._items = StoredItems(self._effects.database, self._run.key, step.label)
        if (begun := self._run.entry(step.label)) is None or begun.item_count is UNSET:
            return await self._begin_items(step, blank, self._items)
        if (item := await self._items.current()) is None:
            return await self._end_items(step, begun, self._items)
        blank = item_entry(step, item, blank.started_at)
        entry = self._run.entry(blank.id)
        if entry and entry.stops_run:
            return await self._end_items(step, begun, self._items, entry)
        if entry and entry.status is not StepStatus.WAITING:  # an event or a command has ended it
            write, row = await self._record(step, StepOutcome(entry))
        else:
            write, row = await self._take(step, blank)
        if write.item:
            self._items.advance()
        return write, row

    async def _begin_items(self, step: Step, entry: JournalEntry, stored: StoredItems) -> Saved:
        """A retried run goes on with the items that it had."""
        items: list[StepItem] = []
        if not (count := await stored.count()):
            context = await self._attempts.context(step, entry)
            try:
                if not passes(step, entry, context):
                    skipped = replace(entry, status=StepStatus.SKIPPED, finished_at=entry.started_at)
                    return await self._record(step, StepOutcome(skipped))
                count = len(items := items_of(step, context, self._redactor))
            except RflowError as error:
                return await self._record(step, await self._attempts.after_error(step, entry, error))
        write = self._recording(StepOutcome(replace(entry, item_count=count)))
        async with self._effects.database.transaction() as conn:
            if row := await save_in(conn, write):
                await stored.store(conn, items)
        return write, row

    async def _end_items(self, step: Step, entry: JournalEntry, stored: StoredItems, *failed: JournalEntry) -> Saved:
        """The items have had their effects, so outputs that are too large fail the step only if another reads them."""
        items, has_outputs = await stored.ended()
        entry = concluded(entry, [*items, *failed], self._redactor, datetime.now(UTC))
        if not has_outputs:
            entry = replace(entry, output=None)
            if not entry.stops_run and is_output_read(step, self._workflow.every_step):
                error = (
                    f"its items have run, but their outputs pass the limit of {MOST_OUTPUT_BYTES // 2**20} MiB in all"
                )
                entry = replace(entry, status=StepStatus.FAILED, error=error)
        return await self._record(step, StepOutcome(entry))

    async def _record(self, step: Step, outcome: StepOutcome) -> Saved:
        try:
            return await self._save(self._recording(outcome))
        except Unstorable as error:
            return await self._save(self._recording(await self._attempts.after_error(step, outcome.entry, error)))

    def _recording(self, outcome: StepOutcome) -> Write:
        entry = replace(outcome.entry, failed_at=datetime.now(UTC) if outcome.entry.error else UNSET)
        if entry.index is not UNSET and entry.status is not StepStatus.WAITING and not entry.stops_run:
            self._run.forget(entry)
            steps = None if self._run.steps == self._committed else self._run.steps
            item = replace(entry, item=UNSET, sealed_item=UNSET)
            return Write(self._run.key, self._run.epoch, steps, Status.RUNNING, item=item)
        self._run.record(entry)
        if outcome.sleep_seconds is not None or outcome.awaits:
            return self._write(Status.WAITING, sleep_seconds=outcome.sleep_seconds, awaits=outcome.awaits)
        return self._write(Status.RUNNING) if next_step(self._run, self._workflow) else self._ending()

    def _ending(self) -> Write:
        if cause := cause_of(self._run, self._workflow):
            return self._write(Status.FAILED, error=self._redactor.text(str(cause)))
        return self._write(Status.SUCCEEDED)

    def _write(self, status: Status, **details: Any) -> Write:
        return Write(self._run.key, self._run.epoch, self._run.steps, status, **details)

    async def _save(self, write: Write) -> Saved:
        return write, await self._journal.save(write)
