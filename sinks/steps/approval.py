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
from rflow.schemas.project.workflows import Handler
from rflow.sinks.engine.action import Attempt, Done, Sleep, StepAction, StepResult
from rflow.sinks.engine.inputs import Context, Inputs
from rflow.sinks.engine.messages import parts_of, read_channels, send
from rflow.sinks.engine.retries import FOR_A_DAY
from rflow.sinks.payments.errors import Deferred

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

    async def has_begun(self, attempt: Attempt, effects: "Effects") -> bool:
        from rflow.sinks import approvals

        return await approvals.was_asked(effects.database, attempt.run.key, attempt.label)

    async def prepare(self, attempt: Attempt, effects: "Effects") -> StepResult | None:
        """A request that has been sent only waits for its answer, whatever has become of the values in its message."""
        from rflow.sinks import approvals

        asking = approvals.Asking(attempt.run.key, attempt.label, attempt.entry.started_at)
        if (request := await approvals.standing(effects.database, asking)) is None:
            return None
        if request.decision is None or request.decided_at is None:
            return Sleep(request.seconds_left) if request.announced else None
        is_approved = request.decision is approvals.Decision.APPROVED
        await _check_against_forgotten(attempt, effects, is_approved=is_approved, is_repeated=request.times_asked > 1)
        if not is_approved:
            raise PermanentError(request.verdict)
        return Done({"by": request.decided_by, "at": int(request.decided_at.timestamp()), "reason": request.reason})

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        return await attempt.perform(partial(self._ask, attempt, cast(_ApprovalInputs, inputs)))

    async def _ask(self, attempt: Attempt, inputs: _ApprovalInputs, effects: "Effects") -> StepResult:
        from rflow.sinks import approvals

        run = attempt.run
        asking = approvals.Asking(run.key, attempt.label, attempt.entry.started_at)
        text = attempt.project.redactor.text(inputs["message"])
        request = await approvals.ask(effects.database, asking, text, self.wait_seconds)
        # The command is the first line, so that no cut loses it. A stranger's text cannot begin a line like it.
        quoted = (part if part.trusted else MessagePart(" ".join(part.text.splitlines())) for part in inputs.parts)
        parts = (MessagePart(f"{request.instruction}\n", trusted=True), *quoted)
        again = f" again {request.times_asked - 1}" if request.times_asked > 1 else ""
        label, lasting = attempt.label + again, attempt.lasting_label + again
        message = Message(attempt.project.name, run.workflow, run.key, label, parts, lasting_step=lasting)
        if isinstance(queued := await send(attempt, self.channels, message, effects), Sleep):
            return Sleep(min(queued.seconds, request.seconds_left), queued.reason)
        await approvals.note_announced(effects.database, asking)
        return Sleep(request.seconds_left)


async def _check_against_forgotten(
    attempt: Attempt, effects: "Effects", *, is_approved: bool, is_repeated: bool
) -> None:
    """A restore can lose the first answer. The opposite one would then both pay and refund."""
    if (
        not (effects.payments and attempt.workflow.pays)
        or attempt.step.continue_on_error
        or (is_approved and is_repeated)
    ):
        return
    handlers = attempt.workflow.handlers
    own = next(steps for steps in handlers.values() if any(step is attempt.step for step in steps))
    on_failure = handlers.get(Handler.ON_FAILURE, ())
    others = (on_failure if own is not on_failure else ()) if is_approved else own
    unreached = {step.label for step in others if attempt.run.entry(step.label) is None}
    if paid := sorted(unreached & await effects.payments.forgotten_steps(attempt.run.key)):
        raise Deferred(
            f"the run paid at {paid[0]} before the database went back, so its first answer was the opposite of this "
            "one. Cancel the run, and to be asked again retry it"
        )


KIND = StepKind("approval", "Waits for a person to approve the run.", ApprovalShape, action=Approval)
