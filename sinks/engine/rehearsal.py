"""What a run would do. Each step's own `render` and `execute` run, and its effects are replaced by stand-ins."""

import math
from collections import deque
from collections.abc import Collection, Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, cast

from msgspec import UNSET
from msgspec.structs import replace

from rflow.errors import PermanentError, RflowError
from rflow.schemas.project import Project
from rflow.schemas.project.steps import Step
from rflow.schemas.project.workflows import Workflow
from rflow.schemas.runs import NewRun, Status
from rflow.sinks.engine.action import Attempt, Done, Effect, Offline, Park, StateWrite, StepResult, action_of
from rflow.sinks.engine.inputs import Context, Inputs, passes, paths_under
from rflow.sinks.engine.items import StepItem, concluded, item_entry, items_of
from rflow.sinks.engine.progress import JournalEntry, Run, StepStatus, blank_entry, context_of, next_step
from rflow.streams.waits.rules import Ending, Waiter


@dataclass(frozen=True)
class StepStandIns:
    """What steps would return, and the errors with which they would fail, by the id of a step or an item."""

    outputs: Mapping[str, Any] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)
    runs_offline: bool = False  # a step with no stand-in runs if it needs no network, as a user's function does

    def output_of(self, step: Step, entry: JournalEntry) -> Any:
        """`UNSET` if there is none. The output of a `for_each` step is a list, with one for each item."""
        if entry.id in self.outputs or entry.index is UNSET:
            return self.outputs.get(entry.id, UNSET)
        listed = self.outputs.get(step.label)
        return listed[entry.index] if isinstance(listed, list) and entry.index < len(listed) else UNSET


@dataclass
class RehearsedState:
    """What `set_state` writes to. Rehearsals can share it."""

    values: dict[str, Any] = field(default_factory=dict)
    expiries: dict[str, float] = field(default_factory=dict)

    def at(self, now: float) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if self.expiries.get(key, math.inf) > now}

    def write(self, change: StateWrite, now: float) -> None:
        self.values[change.key] = change.value
        if not (change.keeps_expiry and now < self.expiries.get(change.key, math.inf) < math.inf):
            self.expiries[change.key] = now + (change.ttl_seconds or math.inf)


class Rehearsal:
    def __init__(
        self,
        project: Project,
        new: NewRun,
        stand_ins: StepStandIns | None = None,
        waits: Collection[str] = (),
        state: RehearsedState | None = None,
        now: datetime | None = None,
    ) -> None:
        """It parks at the steps whose subscriptions are in `waits`, unless there is a stand-in for their event.

        `now` is the time for a run that has no event.
        """
        self._stand_ins = stand_ins or StepStandIns()
        self.run = _as_run(new, self._stand_ins.outputs, now)
        self.reports: list[dict[str, Any]] = []
        self.messages: list[str] = []
        self.state = state or RehearsedState()
        self.parked_at: Step | None = None
        self._project = project
        self._workflow: Workflow = new.workflow
        self._waits = waits
        self._unknown: set[str] = set()
        self._items_left: deque[StepItem] = deque()
        self._items_ended: list[JournalEntry] = []

    @property
    def status(self) -> Status:
        if self.parked_at:
            return Status.WAITING
        return Status.SUCCEEDED if self.error is None else Status.FAILED

    @property
    def error(self) -> str | None:
        errors = (self._project.redactor.text(entry.error or "") for entry in self.run.steps if entry.stops_run)
        return self.run.error or next(errors, None)

    @property
    def _now(self) -> datetime:
        return self.run.created_at

    def advance(self) -> Waiter | None:
        """Goes on to the end, or to a step at which it parks."""
        while not self.parked_at and (step := next_step(self.run, self._workflow)):
            if (begun := self.run.entry(step.label)) is None:
                self._take(step, blank_entry(step, self._now))
            elif self._items_left:
                self._take(step, item_entry(step, self._items_left.popleft(), self._now))
            else:
                ended = concluded(begun, self._items_ended, self._project.redactor, self._now)
                self._record(ended, {"items": begun.item_count})
        if self.parked_at is None:
            return None
        wait = self.parked_at.action.wait
        assert wait, "a rehearsal parks only for events"
        context = context_of(self.run, self._workflow, self.run.steps[-1], {})
        return Waiter.of(wait, context, self.run.events, int(self._now.timestamp()))

    def end_wait(self, ending: Ending) -> str:
        """Returns the step's label."""
        status = StepStatus.FAILED if ending.event is None else StepStatus.SUCCEEDED
        entry = replace(self.run.steps[-1], status=status, output=ending.event, error=ending.error)
        self._record(entry, self.reports.pop()["inputs"])
        self.parked_at = None
        return entry.id

    def _record(self, entry: JournalEntry, inputs: Inputs | None, **shown: str) -> None:
        if entry.index is UNSET or entry.status is StepStatus.WAITING:
            self.run.record(entry)
        else:
            self.run.forget(entry)
            self._items_ended.append(entry)
            if entry.stops_run:
                self._items_left.clear()
        outcome = {"status": entry.status.value, "inputs": inputs, "output": entry.output, "error": entry.error}
        self.reports.append(self._project.redactor.value({"id": entry.id, "kind": entry.kind, **outcome, **shown}))

    def _take(self, step: Step, entry: JournalEntry) -> None:
        needed = {path[0] for path in paths_under("steps", step) if path and path[1:2] != ("error",)}
        if lacking := sorted(self._unknown & needed):
            error = f"it needs an output for {lacking[0]}"
            return self._record(self._stand_in(step, entry), None, status="unknown", error=error)
        inputs = None
        try:
            state = self.state.at(self._now.timestamp())
            context = context_of(self.run, self._workflow, entry, state, self._project.redactor)
            if not passes(step, entry, context):
                entry = replace(entry, status=StepStatus.SKIPPED)
            elif step.for_each and entry.index is UNSET:
                return self._begin_items(step, entry, context)
            else:
                inputs = action_of(step).render(self._project, context)
                entry = self._execute(step, entry, inputs)
        except RflowError as error:
            entry = replace(entry, status=StepStatus.FAILED, error=str(error))
        self._record(entry, inputs)

    def _begin_items(self, step: Step, entry: JournalEntry, context: Context) -> None:
        self._items_left = deque(items_of(step, context, self._project.redactor))
        self._items_ended = []
        self.run.record(replace(entry, item_count=len(self._items_left)))

    def _execute(self, step: Step, entry: JournalEntry, inputs: Inputs) -> JournalEntry:
        action = action_of(step)
        if error := self._stand_ins.errors.get(entry.id, self._stand_ins.errors.get(step.label)):
            raise PermanentError(error)
        given = self._stand_ins.output_of(step, entry)
        attempt = _RehearsedAttempt(self._project, self._workflow, self.run, step, entry, self._stand_ins)
        result = _without_waiting(action.execute(attempt, inputs), step)
        self.messages += map(self._project.redactor.text, action.messages(inputs))
        match result:
            case Park(awaits) if awaits in self._waits and given is UNSET:
                self.parked_at = step
                return entry
            case Done(output, changes):
                for change in changes:
                    self.state.write(change, self._now.timestamp())
                if given is not UNSET or not attempt.skipped_effect:
                    return replace(entry, status=StepStatus.SUCCEEDED, output=output if given is UNSET else given)
        return self._stand_in(step, entry)

    def _stand_in(self, step: Step, entry: JournalEntry) -> JournalEntry:
        """Ends a step whose output only the outside world could give."""
        if (given := self._stand_ins.output_of(step, entry)) is UNSET and action_of(step).has_output:
            self._unknown.add(step.label)
        return replace(entry, status=StepStatus.SUCCEEDED, output=None if given is UNSET else given)


@dataclass
class _RehearsedAttempt(Attempt):
    stand_ins: StepStandIns
    skipped_effect: bool = False

    async def perform(self, effect: Effect, offline: Offline | None = None) -> StepResult:
        given = self.stand_ins.output_of(self.step, self.entry)
        if offline and self.stand_ins.runs_offline and given is UNSET:
            return offline()
        self.skipped_effect = True
        return Done(None if given is UNSET else given)

    def elapsed_seconds(self) -> float:
        return math.inf


def _without_waiting(execution: Coroutine[Any, Any, StepResult], step: Step) -> StepResult:
    """Runs `execute` with no event loop. With its effects replaced it has nothing to wait for."""
    try:
        execution.send(None)
    except StopIteration as finished:
        return cast(StepResult, finished.value)
    execution.close()
    raise AssertionError(f"a {step.kind} step waited for something outside `Attempt.perform`")


def _as_run(new: NewRun, outputs: Mapping[str, Any], now: datetime | None) -> Run:
    seconds = new.trigger.get("block_timestamp")
    now = datetime.fromtimestamp(seconds, UTC) if seconds else now or datetime.now(UTC)
    inherited = [JournalEntry(id=label, kind="", output=output, started_at=now) for label, output in outputs.items()]
    return Run(
        key=new.key,
        workflow=new.workflow.name,
        version=new.workflow.version,
        handler=new.handler,
        trigger=new.trigger,
        context=new.context,
        created_at=now,
        error=new.error,
        parent_steps=inherited if new.parent else None,
    )
