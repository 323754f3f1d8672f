"""The kinds of trigger that a project can use. docs/contributing.md shows how to add one."""

from rflow.schemas.project.loader.kinds import Registry
from rflow.schemas.project.loader.triggers import TriggerKind
from rflow.schemas.project.loader.workflow_shapes import TriggerShape
from rflow.streams.triggers import all as all_of
from rflow.streams.triggers import any as any_of
from rflow.streams.triggers import event, query, read, schedule, silence, transaction, window

TRIGGERS: Registry[TriggerKind, TriggerShape] = Registry("trigger", TriggerShape)

TRIGGERS.register(event.KIND)
TRIGGERS.register(transaction.KIND)
TRIGGERS.register(all_of.KIND)
TRIGGERS.register(any_of.KIND)
TRIGGERS.register(query.KIND)
TRIGGERS.register(read.KIND)
TRIGGERS.register(schedule.KIND)
TRIGGERS.register(window.KIND)
TRIGGERS.register(silence.KIND)
