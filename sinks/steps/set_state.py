"""The `set_state` step, which stores a value in the same commit as its journal entry."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from rflow.errors import PermanentError
from rflow.expr import NUMBER, Expression, Type, ValueKind
from rflow.expr.arithmetic import add, unquote
from rflow.expr.values import key_text
from rflow.schemas import exact_json
from rflow.schemas.project import Project
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import compiled, optional_value, without_secrets
from rflow.schemas.project.loader.sections import Apart, Section, optional, required
from rflow.schemas.project.loader.step_kind import StepKind, StepPlace
from rflow.schemas.project.loader.values import Duration
from rflow.sinks.engine.action import Attempt, Done, StateWrite, StepAction, StepResult
from rflow.sinks.engine.inputs import Context, Inputs, quoted

LONGEST_STATE_KEY = 500


class SetStateShape(Section):
    key: Apart[str] = required("The name under `state`.")
    value: Apart[Any] = optional("The value to store.")
    add: Apart[str | int] = optional("A number to add to the stored one, in place of `value`. A new key starts at 0.")
    ttl: Duration | None = optional("How long the key lasts: from this write, or with `add` from the first.")


@dataclass(frozen=True)
class SetState(StepAction):
    key: Expression
    value: Expression
    adds: bool = False
    ttl_seconds: float | None = None

    has_effect = False
    writes_state = True

    @classmethod
    def load(cls, node: Node, place: StepPlace) -> Self:
        shape = SetStateShape.at(node)
        scope = without_secrets(place.scope)
        key = optional_value(node["key"], scope, ValueKind.TEXT, ValueKind.NUMBER)
        adds = node["add"].given
        if adds and "value" in node.entries():
            raise node["add"].refuse("cannot stand beside `value`; keep one")
        if not adds and "value" not in node.entries():
            raise node["value"].refuse("is required. The value to store.")
        value = compiled(node["add"], scope, ValueKind.NUMBER) if adds else compiled(node["value"], scope)
        return cls(needed(key), value, adds, shape.ttl)

    @property
    def output_type(self) -> Type:
        return NUMBER if self.adds else self.value.type

    def state_keys(self, context: Context) -> list[str]:
        return [_state_key(self.key.evaluate(context))] if self.adds else []

    def render(self, project: Project, context: Context) -> Inputs:
        key = _state_key(self.key.evaluate(context))
        inputs = {"key": key, "value": (value := self.value.evaluate(context))}
        if self.adds:
            amount = _number("`add`", unquote(value) if self.value.type.quoted else value)
            before = context["state"].get(key)
            inputs |= {"add": amount, "value": add(0 if before is None else _number(f"state.{key}", before), amount)}
        return inputs | ({"ttl_seconds": self.ttl_seconds} if self.ttl_seconds else {})

    def describe(self, project: Project, context: Context, inputs: Inputs) -> dict[str, Any]:
        return {"key": inputs["key"], "add": inputs.get("add")}

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        exact_json.check_storable(inputs["value"])
        return Done(inputs["value"], [StateWrite(inputs["key"], inputs["value"], self.ttl_seconds, self.adds)])


def _number(name: str, value: Any) -> Any:
    if type(value) not in (int, Decimal):
        raise PermanentError(f"{name} must be a number to be added, not {quoted(value)}")
    return value


def _state_key(key: Any) -> str:
    text = key_text(key)
    if key is None or isinstance(key, bool | list | dict) or not 0 < len(text) <= LONGEST_STATE_KEY:
        raise PermanentError(
            f"a state key is a number or text of 1 to {LONGEST_STATE_KEY} characters, not {quoted(key)}"
        )
    return text


KIND = StepKind("set_state", "Stores a durable value.", SetStateShape, action=SetState)
