"""The `wait_for` step, which parks its run. `sinks/runner/waits.py` ends the wait when the event comes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from rflow.expr import Type
from rflow.schemas.project import Project
from rflow.schemas.project.loader.mentions import read_awaited
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.scopes import about_event, event_type, optional_condition
from rflow.schemas.project.loader.sections import Apart, Section, optional
from rflow.schemas.project.loader.step_kind import StepKind, StepPlace
from rflow.schemas.project.loader.values import Duration
from rflow.schemas.project.loader.workflow_shapes import AwaitedEventShape, AwaitedTransactionShape, Condition
from rflow.schemas.project.steps import WaitFor
from rflow.schemas.project.subscriptions import Purpose, Start, Subscription
from rflow.sinks.engine.action import Attempt, Park, StepAction, StepResult
from rflow.sinks.engine.inputs import Context, Inputs


class WaitForShape(Section):
    event: Apart[AwaitedEventShape] = optional("The event to wait for.")
    transaction: Apart[AwaitedTransactionShape] = optional("The transaction to wait for, in place of an event.")
    timeout: Duration | None = optional("How much block time to wait.")
    where: Apart[Condition] = optional("The same as inside `event`.")
    confirmations: Apart[str | int] = optional("The same as inside `event`.")


class WaitForStep(WaitFor, StepAction):
    waits = True
    has_effect = False

    @classmethod
    def load(cls, node: Node, place: StepPlace) -> Self:
        wait = WaitForShape.at(node)
        event, shape, mention = read_awaited(node, place.catalog)
        where = optional_condition(event, "where", about_event(place.scope, "event", event=event_type(mention.events)))
        # A filter that reads nothing of the run is applied once, by the subscription, and not for each run.
        shared = where is None or all(path[0] in ("event", "constants", "lists") for path in where.paths)
        like = Subscription(
            Purpose.WAIT, place.workflow, "", (), place.label, where if shared else None, shape.confirmations
        )
        trigger = place.trigger_subscriptions or ()
        subscriptions = mention.subscriptions(like, partial(_trigger_start, trigger))
        if not event["start_block"].given:
            _warn_of_gaps(event, subscriptions, trigger)
        return cls(subscriptions, None if shared else where, wait.timeout or place.timeout_seconds)

    @property
    def wait(self) -> WaitFor:
        return self

    @property
    def output_type(self) -> Type:
        return event_type(list(dict.fromkeys(source.event for each in self.subscriptions for source in each.sources)))

    def with_subscriptions(self, subscriptions: tuple[Subscription, ...]) -> Self:
        return replace(self, subscriptions=subscriptions)

    def render(self, project: Project, context: Context) -> Inputs:
        sources = (source for subscription in self.subscriptions for source in subscription.sources)
        events = sorted({f"{source.contract}.{source.event.name}" for source in sources})
        return {"events": events, "timeout_seconds": self.timeout_seconds}

    def describe(self, project: Project, context: Context, inputs: Inputs) -> dict[str, Any]:
        networks = ", ".join(subscription.network for subscription in self.subscriptions)
        where = self.where or self.subscriptions[0].where
        compared = self.where.explain({**context, "event": None}) if self.where else {}
        return {
            "awaits": f"{', '.join(inputs['events'])} on {networks}",
            "matching": where and where.source,
            "timeout": self.timeout_seconds and f"{self.timeout_seconds:.10g} s of block time",
            **{path: value for path, value in compared.items() if path.partition(".")[0] != "event"},
        }

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        return Park(self.subscriptions[0].id)


def _trigger_start(trigger: Sequence[Subscription], network: str) -> Start:
    starts = [subscription.start for subscription in trigger if subscription.network == network]
    if "earliest" in starts:
        return "earliest"
    numbers = [start for start in starts if isinstance(start, int)]
    return min(numbers) if numbers else "latest"


def _warn_of_gaps(node: Node, subscriptions: Sequence[Subscription], trigger: Sequence[Subscription]) -> None:
    late = [subscription.network for subscription in subscriptions if subscription.start == "latest"]
    if late and any(subscription.start != "latest" for subscription in trigger):
        node.warn(f"the trigger starts in the past, but {', '.join(late)} is read from now on; give a start_block")


KIND = StepKind("wait_for", "Waits for a later event or transaction.", WaitForShape, action=WaitForStep)
