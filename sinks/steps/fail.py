"""The `fail` step, which fails its run with a message."""

from dataclasses import dataclass
from typing import Self

from rflow.errors import PermanentError
from rflow.expr import Expression, render
from rflow.expr.errors import shorten
from rflow.schemas.project import Project
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.scopes import compiled, without_secrets
from rflow.schemas.project.loader.step_kind import StepKind, StepPlace
from rflow.sinks.engine.action import Attempt, StepAction, StepResult
from rflow.sinks.engine.inputs import Context, Inputs

LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class Fail(StepAction):
    message: Expression

    guards = True
    has_effect = False
    has_output = False

    @classmethod
    def load(cls, node: Node, place: StepPlace) -> Self:
        if not node.require(lambda: node.text).strip():
            raise node.refuse("needs a message that says why")
        return cls(compiled(node, without_secrets(place.scope)))

    def render(self, project: Project, context: Context) -> Inputs:
        return {"message": shorten(project.redactor.text(render(self.message.evaluate(context))), LONGEST_MESSAGE)}

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        raise PermanentError(inputs["message"] or "a `fail` step was reached")


KIND = StepKind("fail", "Fails the run with this message.", str, action=Fail)
