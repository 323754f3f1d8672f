"""What a run would do, with no side effect."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from rflow.schemas.errors import Failure, Mistake
from rflow.schemas.project import Project
from rflow.schemas.runs import NewRun
from rflow.schemas.steps import SetState, Step
from rflow.schemas.workflows import Workflow
from rflow.sinks.steps.inputs import KINDS, Inputs, paths_under, render_inputs
from rflow.sinks.steps.progress import Entry, Run, StepStatus, context_of, next_step

_WITHOUT_OUTPUT = ("notify", "set_state", "delay")


def rehearse(project: Project, run: NewRun, outputs: Mapping[str, Any] = {}) -> list[dict[str, Any]]:
    """Each step's `id`, `kind`, `status`, `inputs`, `output` and `error`, those of `on_failure` included.

    `outputs` stands in for what steps would return, by id. A step that reads an output with no stand-in has the
    status `unknown`. `state` starts empty, and `now` is the trigger's block time.
    """
    rehearsal = _Rehearsal(project, run, outputs)
    reports = []
    while step := next_step(rehearsal.run, run.workflow):
        reports.append(project.redactor.value(rehearsal.take(step)))
    return reports


class _Rehearsal:
    def __init__(self, project: Project, new: NewRun, outputs: Mapping[str, Any]) -> None:
        self.run = _as_run(new, outputs)
        self._project = project
        self._workflow: Workflow = new.workflow
        self._outputs = outputs
        self._state: dict[str, Any] = {}
        self._unknown: set[str] = set()

    def take(self, step: Step) -> dict[str, Any]:
        entry = Entry(id=step.label, kind=KINDS[type(step.action)], started_at=self.run.created_at)
        if lacking := sorted(self._unknown & {path[0] for path in paths_under("steps", step) if path}):
            self._succeed(entry)
            return _report(entry, None) | {"status": "unknown", "error": f"it needs an output for {lacking[0]}"}
        inputs = None
        try:
            inputs = self._inputs(step)
            entry = replace(entry, status=StepStatus.SKIPPED) if inputs is None else self._succeed(entry)
        except (Failure, Mistake) as error:
            entry = replace(entry, status=StepStatus.FAILED, error=str(error))
        self.run.record(entry)
        return _report(entry, inputs)

    def _inputs(self, step: Step) -> Inputs | None:
        context = context_of(self.run, self._workflow, self.run.created_at, dict(self._state))
        if step.condition and not step.condition.evaluate(context):
            return None
        inputs = render_inputs(self._project, step.action, context)
        if isinstance(step.action, SetState):
            self._state[inputs["key"]] = inputs["value"]
        return inputs

    def _succeed(self, entry: Entry) -> Entry:
        if entry.id not in self._outputs and entry.kind not in _WITHOUT_OUTPUT:
            self._unknown.add(entry.id)
        entry = replace(entry, status=StepStatus.SUCCEEDED, output=self._outputs.get(entry.id))
        self.run.record(entry)
        return entry


def _as_run(new: NewRun, outputs: Mapping[str, Any]) -> Run:
    seconds = new.trigger.get("block_timestamp")
    now = datetime.fromtimestamp(seconds, UTC) if seconds else datetime.now(UTC)
    inherited = [Entry(id=label, kind="", output=output, started_at=now) for label, output in outputs.items()]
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


def _report(entry: Entry, inputs: Inputs | None) -> dict[str, Any]:
    outcome = {"status": entry.status.value, "inputs": inputs, "output": entry.output, "error": entry.error}
    return {"id": entry.id, "kind": entry.kind, **outcome}
