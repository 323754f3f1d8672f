"""The `notify` step, which sends a message to one channel or several."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

from rflow.errors import PermanentError
from rflow.expr import Expression, render
from rflow.expr.errors import choices, shorten
from rflow.schemas.project import Project
from rflow.schemas.project.channels import SEVERITIES, Message, Severity
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import optional_value
from rflow.schemas.project.loader.sections import Apart, Section, optional, required
from rflow.schemas.project.loader.step_kind import StepKind, StepPlace
from rflow.sinks.engine.action import Attempt, StepAction, StepResult
from rflow.sinks.engine.details import unless_secret
from rflow.sinks.engine.inputs import Context, Inputs
from rflow.sinks.engine.messages import parts_of, read_channels, send
from rflow.sinks.engine.retries import FOR_A_DAY


class NotifyShape(Section):
    channel: Apart[str | list[str]] = required("A name under `channels`, or a list of them.")
    message: Apart[Any] = required("The text to send.")
    severity: Apart[str] = optional("critical, error, warning or info.")
    incident: Apart[str] = optional("A key that the messages about one incident share.")
    resolve: Apart[bool | str] = optional("true closes the incident.")


class _NotifyInputs(Inputs):
    """What `test` and `replay` show, and beside it the message in parts, for each channel to escape."""

    message: Message


@dataclass(frozen=True)
class Notify(StepAction):
    channels: tuple[str, ...]
    message: Expression
    severity: Expression | None = None
    incident: Expression | None = None
    resolve: Expression | None = None

    default_retry = FOR_A_DAY
    default_timeout_seconds = 15.0
    has_output = False

    @classmethod
    def load(cls, node: Node, place: StepPlace) -> Self:
        NotifyShape.at(node)
        message, severity, incident, resolve = (
            optional_value(node[key], place.scope) for key in ("message", "severity", "incident", "resolve")
        )
        _check_constant(node["severity"], severity, _severity)
        _check_constant(node["incident"], incident, _incident)
        _check_constant(node["resolve"], resolve, _flag)
        if node["resolve"].given and not node["incident"].given:
            node["resolve"].mistake("needs `incident`, the key of the incident to close")
        return cls(read_channels(node["channel"], place), needed(message), severity, incident, resolve)

    def render(self, project: Project, context: Context) -> Inputs:
        """With one channel, `message` is the text as that channel gets it. With several, it is the plain text."""
        options: dict[str, Any] = {}
        if self.severity:
            options["severity"] = _severity(self.severity.evaluate(context))
        if self.incident:
            options["incident"] = project.redactor.text(_incident(self.incident.evaluate(context)))
        if self.resolve:
            options["resolve"] = _flag(self.resolve.evaluate(context))
        message = Message(project.name, "", "", "", parts_of(self.message, context, project.redactor), **options)
        if len(self.channels) == 1:
            text = project.channels[self.channels[0]].destinations[0].text_of(message)
            inputs = _NotifyInputs(channel=self.channels[0], message=text, **options)
        else:
            inputs = _NotifyInputs(channel=list(self.channels), message=message.text, **options)
        inputs.message = message
        return inputs

    def describe(self, project: Project, context: Context, inputs: Inputs) -> dict[str, Any]:
        parts = zip(self.message.parts, cast(_NotifyInputs, inputs).message.parts, strict=True)
        texts = (part.text if isinstance(source, str) else unless_secret(part.text, source) for source, part in parts)
        return {
            "channel": ", ".join(self.channels),
            "message": "".join(texts),
            "severity": inputs.get("severity"),
            "resolves" if inputs.get("resolve") else "incident": unless_secret(inputs.get("incident"), self.incident),
        }

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        unaddressed = cast(_NotifyInputs, inputs).message
        run, label, lasting = attempt.run, attempt.label, attempt.lasting_label
        message = replace(unaddressed, workflow=run.workflow, run_key=run.key, step=label, lasting_step=lasting)
        return await attempt.perform(partial(send, attempt, self.channels, message))

    def computed_expressions(self) -> Iterable[Expression]:
        """Leaves out a value that the message only quotes, since that is masked in any case."""
        computed = [part for part in self.message.parts if not isinstance(part, str) and part.term.path is None]
        return [*computed, *filter(None, (self.severity, self.incident, self.resolve))]

    def messages(self, inputs: Inputs) -> list[str]:
        return [inputs["message"]]


def _check_constant(node: Node, value: Expression | None, check: Callable[[Any], object]) -> None:
    if value and value.is_constant:
        try:
            check(value.evaluate({}))
        except PermanentError as mistake:
            node.mistake(str(mistake))


def _severity(value: Any) -> Severity:
    if (text := render(value).strip().lower()) not in SEVERITIES:
        raise PermanentError(f"`{shorten(text, 50)}` is not a severity. {choices(text[:50], SEVERITIES)}")
    return cast(Severity, text)


def _incident(value: Any) -> str:
    if value is None or not render(value).strip():
        raise PermanentError("the incident's key is empty")
    return render(value)


def _flag(value: Any) -> bool:
    if (text := render(value).lower()) not in ("true", "false"):
        raise PermanentError(f"`resolve` must be true or false, not `{shorten(text, 50)}`")
    return text == "true"


KIND = StepKind("notify", "Sends a message to one channel or several.", NotifyShape, action=Notify)
