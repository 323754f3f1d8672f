"""Where a run stands, worked out from its journal alone.

- The journal has at most one entry for each step, and only a `waiting` entry ever changes.
- The first failed step ends its list, unless it has `continue_on_error`. `on_failure` follows in the same journal.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.masking.sealing import unseal
from rflow.schemas.project import Project
from rflow.schemas.project.steps import ActionSpec, Step
from rflow.schemas.project.workflows import Handler, Workflow
from rflow.schemas.runs import SEALED_TRIGGER

_NO_SECRETS = Redactor()
NO_SEALED_STEPS = "no sealed steps"  # a key of the context that no expression can name


class StepStatus(StrEnum):
    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"
    FAILED = "failed"
    WAITING = "waiting"


class JournalEntry(Struct, frozen=True, kw_only=True):
    """One element of `rflow.runs.steps`."""

    id: str
    kind: str
    status: StepStatus = StepStatus.WAITING
    attempts: int = 0
    output: Any = None  # with its secrets masked
    sealed: Any = UNSET  # the sealed copy of an output that holds a secret
    details: dict[str, str] | UnsetType = UNSET  # from the kind's `describe`, as of the last attempt
    error: str | None = None
    failed_at: datetime | UnsetType = UNSET  # when `error` last happened
    started_at: datetime  # the step's `now`
    finished_at: datetime | None = None
    continue_on_error: bool | UnsetType = UNSET
    item_count: int | UnsetType = UNSET  # of a step that has `for_each`
    # These three are set in the entry of one of its items.
    index: int | UnsetType = UNSET
    item: Any = UNSET
    sealed_item: Any = UNSET

    @property
    def stops_run(self) -> bool:
        return self.status is StepStatus.FAILED and self.continue_on_error is not True


def blank_entry(step: Step, now: datetime) -> JournalEntry:
    return JournalEntry(
        id=step.label, kind=step.kind, started_at=now, continue_on_error=step.continue_on_error or UNSET
    )


class Run(Struct, kw_only=True, eq=False):
    """A row of `rflow.runs`."""

    key: str
    workflow: str
    version: str
    handler: Handler
    trigger: dict[str, Any]
    context: dict[str, Any]
    created_at: datetime
    error: str | None = None  # of its filter
    steps: list[JournalEntry] = []
    parent_steps: list[JournalEntry] | None = None
    step_names: dict[str, str] | None = None  # by label, for idempotency keys, once it has changed its definition
    sequence: int = 0
    epoch: int = 0

    def entry(self, label: str) -> JournalEntry | None:
        return next((entry for entry in self.steps if entry.id == label), None)

    def forget(self, item: JournalEntry) -> None:
        """Removes an item's entry, and those that its attempts have added, such as `ID to CHANNEL`."""
        self.steps = [other for other in self.steps if other.id.partition(" ")[0] != item.id]

    def record(self, entry: JournalEntry) -> None:
        self.steps = [*(other for other in self.steps if other.id != entry.id), entry]

    @property
    def listed(self) -> dict[str, Any]:
        """A composite's `events`. `on_return` inherits them, and its trigger is the one that has come back."""
        events: dict[str, Any] = self.context.get("events", {})
        if self.handler is not Handler.ON_RETURN:
            return events
        back = {key: value for key, value in self.trigger.items() if key != "phase"}
        return {slot: back if event and event.get("id") == back.get("id") else event for slot, event in events.items()}

    @property
    def events(self) -> list[dict[str, Any]]:
        """The logs that fired it."""
        listed = [event for event in self.listed.values() if event]
        return listed or ([self.trigger] if "block_hash" in self.trigger else [])

    @property
    def latest_event(self) -> dict[str, Any] | None:
        return max(self.events, key=lambda event: (event["block_timestamp"], *position(event)), default=None)


@dataclass(frozen=True)
class Cause:
    """Why a run fails: the root `error`."""

    message: str
    step: str | None

    def __str__(self) -> str:
        return f"{self.step}: {self.message}" if self.step else self.message


def position(event: Mapping[str, Any]) -> tuple[int, int, int]:
    return event["block_number"], event.get("tx_index", 0), event["log_index"]


def kind_of(project: Project, entry: JournalEntry) -> type[ActionSpec]:
    """Found by the name in the journal, since an edit may have taken the step out of the workflow."""
    assert project.kinds, "a project is loaded with its kinds"
    return project.kinds.steps[entry.kind].action


def awaited_events(project: Project, run: Run) -> list[dict[str, Any]]:
    """The events that ended the run's waits."""
    waits = (entry for entry in run.steps if entry.output and kind_of(project, entry).waits)
    return [event for entry in waits for event in (entry.output if entry.item_count else [entry.output]) if event]


def cause_of(run: Run, workflow: Workflow) -> Cause | None:
    if run.error is not None:
        return Cause(run.error, None)
    for step in workflow.handlers.get(run.handler, ()):
        if (entry := run.entry(step.label)) and entry.stops_run:
            return Cause(entry.error or "", entry.id)
    return None


def next_step(run: Run, workflow: Workflow) -> Step | None:
    """None once the run has ended."""
    for step in workflow.handlers.get(Handler.ON_FAILURE if cause_of(run, workflow) else run.handler, ()):
        entry = run.entry(step.label)
        if entry is None or entry.status is StepStatus.WAITING:
            return step
        if entry.stops_run:
            break
    return None


def context_of(
    run: Run, workflow: Workflow, entry: JournalEntry, state: Mapping[str, Any], redactor: Redactor = _NO_SECRETS
) -> dict[str, Any]:
    """The roots that the entry's expressions read. The redactor's secrets are put back where they were masked."""
    cause = cause_of(run, workflow)
    entries = [*(run.parent_steps or ()), *run.steps]
    item = (
        {} if entry.index is UNSET else {"index": entry.index, "item": _true(entry.item, entry.sealed_item, redactor)}
    )
    return {
        "reorg": None,
        **run.context,
        "events": run.listed,
        "trigger": unseal(redactor, run.trigger, run.context.get(SEALED_TRIGGER)),
        "steps": _outputs(workflow, entries, redactor),
        NO_SEALED_STEPS: all(each.sealed is UNSET for each in entries),
        "run": {"key": run.key, "workflow": run.workflow},
        "state": state,
        "now": int(entry.started_at.timestamp()),
        "error": {"message": cause.message, "step": cause.step} if cause else None,
        **item,
    }


def _outputs(workflow: Workflow, entries: Iterable[JournalEntry], redactor: Redactor) -> dict[str, Any]:
    unrun: dict[str, Any] = {step.label: {"output": None, "error": None} for step in workflow.every_step}
    ended = (entry for entry in entries if entry.status is not StepStatus.WAITING)
    latest = {entry.id.rpartition("/")[2]: entry for entry in ended}
    return unrun | {name: {"output": true_output(each, redactor), "error": each.error} for name, each in latest.items()}


def true_output(entry: JournalEntry, redactor: Redactor) -> Any:
    return _true(entry.output, entry.sealed, redactor)


def _true(masked: Any, sealed: Any, redactor: Redactor) -> Any:
    return masked if sealed is UNSET else unseal(redactor, masked, sealed)
