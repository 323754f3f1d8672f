"""What the triggers that fire a run for each match of one event or transaction have in common."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import Apart, optional
from rflow.schemas.project.loader.workflow_shapes import EndingShape, ThrottleShape
from rflow.schemas.project.subscriptions import Phase, Subscription
from rflow.streams.operators.triggers import StreamTrigger, SubscriptionEdit, describe_events

_PHASES = {
    "confirmed": (Phase.CONFIRMED,),
    "unconfirmed": (Phase.UNCONFIRMED,),
    "both": (Phase.UNCONFIRMED, Phase.CONFIRMED),
}


class SingleShape(EndingShape):
    run_on: Literal["confirmed", "unconfirmed", "both"] = optional("Fire at depth, at head, or twice.", "confirmed")
    throttle: Apart[ThrottleShape] = optional("Caps how often the trigger fires.")


def read_phases(node: Node, shape: SingleShape) -> tuple[Phase, ...]:
    if shape.run_on == "both" and shape.confirmations == 0:
        node["run_on"].warn("with no `confirmations`, both phases fire at head")
    return _PHASES[shape.run_on]


@dataclass(frozen=True)
class SingleTrigger(StreamTrigger):
    subscriptions: tuple[Subscription, ...]  # one for each network

    def all_subscriptions(self) -> tuple[Subscription, ...]:
        return self.subscriptions

    def with_subscriptions(self, edit: SubscriptionEdit) -> Self:
        return replace(self, subscriptions=edit(self.subscriptions))

    def describe(self) -> str:
        return describe_events(self.subscriptions)

    def firing_terms(self) -> list[object]:
        return []
