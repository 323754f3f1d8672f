"""The `python` step, which calls a function of the user's in a process of its own."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from rflow.expr import Expression, ValueKind
from rflow.schemas.project import Project
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.scopes import optional_value
from rflow.schemas.project.loader.sections import Apart, Section, optional, required
from rflow.schemas.project.loader.step_kind import StepKind, StepPlace
from rflow.schemas.project.loader.workflow_shapes import Arguments
from rflow.sinks.engine.action import Attempt, Done, StepAction, StepResult
from rflow.sinks.engine.calls import render_arguments
from rflow.sinks.engine.details import unless_secret
from rflow.sinks.engine.inputs import Context, Inputs
from rflow.sinks.steps.python.finding import UserFunction, find_function
from rflow.sinks.steps.python.process import FunctionProcess

if TYPE_CHECKING:
    from rflow.sinks.engine.effects import Effects


class PythonShape(Section):
    function: Apart[str] = required("MODULE:FUNCTION, such as risk:score for a risk.py beside the project file.")
    args: Apart[Arguments] = optional("The function's arguments.")


@dataclass(frozen=True)
class Python(StepAction):
    function: UserFunction
    args: Expression | None

    @classmethod
    def load(cls, node: Node, place: StepPlace) -> Self:
        PythonShape.at(node)
        args = optional_value(node["args"], place.scope, ValueKind.LIST)
        return cls(node["function"].require(lambda: find_function(node["function"], node["args"])), args)

    def render(self, project: Project, context: Context) -> Inputs:
        return {"function": str(self.function), "args": render_arguments(self.args, context)}

    def describe(self, project: Project, context: Context, inputs: Inputs) -> dict[str, Any]:
        return {"function": inputs["function"], "args": unless_secret(inputs["args"] or None, self.args)}

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        request = {
            "args": inputs["args"],
            "idempotency_key": attempt.idempotency_key,
            "run_key": attempt.run.key,
            "workflow": attempt.run.workflow,
            "networks": list(attempt.project.networks),
        }

        async def call(effects: "Effects") -> StepResult:
            from rflow.sinks.steps.python.pool import FunctionPools

            return await effects.shared(FunctionPools).call(self.function, request, attempt.timeout_seconds)

        def call_offline() -> StepResult:
            process = FunctionProcess(self.function)
            try:
                return Done(process.call(request | {"networks": []}, attempt.timeout_seconds))
            finally:
                process.close()

        return await attempt.perform(call, call_offline)


KIND = StepKind("python", "Calls a function in a module beside the project file.", PythonShape, action=Python)
