"""The kinds of step that a project can use."""

from rflow.schemas.project.loader.kinds import Registry
from rflow.schemas.project.loader.step_kind import StepKind
from rflow.schemas.project.loader.workflow_shapes import StepShape
from rflow.sinks.steps import (
    approval,
    delay,
    fail,
    http_call,
    notify,
    python,
    query,
    read,
    send_transaction,
    set_state,
    update_list,
    wait_for,
)

STEPS: Registry[StepKind, StepShape] = Registry("step", StepShape)

STEPS.register(notify.KIND)
STEPS.register(http_call.KIND)
STEPS.register(query.KIND)
STEPS.register(read.KIND)
STEPS.register(send_transaction.KIND)
STEPS.register(wait_for.KIND)
STEPS.register(set_state.KIND)
STEPS.register(update_list.KIND)
STEPS.register(delay.KIND)
STEPS.register(approval.KIND)
STEPS.register(python.KIND)
STEPS.register(fail.KIND)
