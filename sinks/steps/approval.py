"""The `approval` step, which asks on a channel and lets its run sleep until a person answers or the time is up."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

from rflow.errors import PermanentError
from rflow.expr import NUMBER, TEXT, Expression, Nullable, Record, Type
from rflow.schemas.project import Project
from rflow.schemas.project.channels import Message, MessagePart
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import optional_value, without_secrets
from rflow.schemas.project.loader.sections import Apart, Section, optional, required
from rflow.schemas.project.loader.step_kind import StepKind, StepPlace
from rflow.schemas.project.loader.values import Duration
from rflow.sinks.engine.action import Attempt, Done, Sleep, StepAction, StepResult
from rflow.sinks.engine.inputs import Context, Inputs
from rflow.sinks.engine.messages import parts_of, read_channels, send
from rflow.sinks.engine.retries import FOR_A_DAY

if TYPE_CHECKING:
    from rflow.sinks.engine.effects import Effects


class ApprovalShape(Section):
    channel: Apart[str | list[str]] = required("Where to ask: a name under `channels`, or a list of them.")
    message: Apart[Any] = required("What is to be approved.")
    timeout: Duration = optional("How long to wait for an answer before rejecting. Default: 1d.", 86400.0)


class _ApprovalInputs(Inputs):
    """What `test` and `replay` show, and beside it the message in parts, for each channel to escape."""

    parts: tuple[MessagePart, ...]


@dataclass(frozen=True)
class Approval(StepAction):
    channels: tuple[str, ...]
    message: Expression
    wait_seconds: float

    guards = True
    default_retry = FOR_A_DAY
    default_timeout_seconds = 15.0

    @classmethod
    def load(cls, node: Node, place: StepPlace) -> Self:
        shape = ApprovalShape.at(node)
        if place.timeout_seconds and not node["timeout"].given:
            node.mistake("takes the time to wait as `timeout` inside it. The one beside it limits sending the message")
        message = optional_value(node["message"], without_secrets(place.scope))
        return cls(read_channels(node["channel"], place), needed(message), shape.timeout)

    @property
    def output_type(self) -> Type:
        return Record({"by": TEXT, "at": NUMBER, "reason": Nullable(TEXT)})

    def render(self, project: Project, context: Context) -> Inputs:
        parts = parts_of(self.message, context, project.redactor)
        text = "".join(part.text for part in parts)
        inputs = _ApprovalInputs(channel=list(self.channels), message=text, timeout_seconds=self.wait_seconds)
        inputs.parts = parts
        return inputs

    def describe(self, project: Project, context: Context, inputs: Inputs) -> dict[str, Any]:
        return {"channel": ", ".join(self.channels), "message": inputs["message"]}

    def messages(self, inputs: Inputs) -> list[str]:
        return [inputs["message"]]

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        return await attempt.perform(partial(self._ask, attempt, cast(_ApprovalInputs, inputs)))

    async def _ask(self, attempt: Attempt, inputs: _ApprovalInputs, effects: "Effects") -> StepResult:
        from rflow.sinks import approvals

        run = attempt.run
        asking = approvals.Asking(run.key, attempt.label, attempt.entry.started_at)
        text = attempt.project.redactor.text(inputs["message"])
        request = await approvals.ask(effects.database, asking, text, self.wait_seconds)
        if request.decision is approvals.Decision.APPROVED and request.decided_at:
            return Done({"by": request.decided_by, "at": int(request.decided_at.timestamp()), "reason": request.reason})
        if request.decision:
            raise PermanentError(request.verdict)
        if not request.announced:
            # The command comes first, so that no cut loses it and no stranger's text can pose as it.
            parts = (MessagePart(f"{request.instruction}\n", trusted=True), *inputs.parts)
            label = attempt.label + (f" again {request.times_asked - 1}" if request.times_asked > 1 else "")
            message = Message(attempt.project.name, run.workflow, run.key, label, parts)
            if isinstance(queued := await send(attempt, self.channels, message, effects), Sleep):
                return Sleep(min(queued.seconds, request.seconds_left), queued.reason)
            await approvals.note_announced(effects.database, asking)
        return Sleep(request.seconds_left)


KIND = StepKind("approval", "Waits for a person to approve the run.", ApprovalShape, action=Approval)
