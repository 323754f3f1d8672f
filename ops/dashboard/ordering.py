"""Puts events and their arguments back in the order in which they were declared, which jsonb forgets."""

from typing import Any

from rflow.ops.inspect.status.runs import named_first
from rflow.schemas.project import Project

Json = dict[str, Any]


def as_declared(project: Project, row: Json) -> Json:
    """Puts the fields of a run or a correlation in the order of the project file.

    Those that the project no longer declares keep their stored order.
    """
    workflow = project.workflows.get(row["workflow"])
    subscriptions = workflow.trigger_subscriptions if workflow else ()
    declared = {
        (source.contract, source.event.name): source.event
        for subscription in subscriptions
        for source in subscription.sources
    }

    def ordered(event: Json | None) -> Json | None:
        if not event or not (found := declared.get((event.get("contract", ""), event.get("name", "")))):
            return event
        return event | {"args": named_first(event["args"], (param.name for param in found.inputs))}

    events = named_first(row["events"] or {}, (subscription.slot or "" for subscription in subscriptions))
    return row | {"trigger": ordered(row.get("trigger")), "events": {id: ordered(events[id]) for id in events} or None}
