"""The `event` trigger: a run for each log that passes the filter."""

from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.triggers import TriggerKind, TriggerReader
from rflow.schemas.project.loader.workflow_shapes import ListedEventShape
from rflow.streams.operators.single import SingleShape, SingleTrigger, read_phases


class EventShape(SingleShape, ListedEventShape):
    pass


class EventTrigger(SingleTrigger):
    key = "event"


def _read(node: Node, reader: TriggerReader) -> EventTrigger:
    shape = EventShape.at(node)
    return EventTrigger(reader.one_event(node, shape, EventTrigger, read_phases(node, shape)))


KIND = TriggerKind(EventTrigger.key, "Fires on a contract's event.", EventShape, trigger=EventTrigger, read=_read)
