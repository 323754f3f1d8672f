"""The `wait_for` steps of today's workflows, together with those of earlier definitions whose runs have not ended.

A step is known by its workflow and its label, and an edit can give that label to another event. The subscription of
such a step serves every definition at once, from one cursor, and each run picks out its own events.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from rflow.expr import BOOL, EvaluationError, Expression, Scope
from rflow.expr.terms import Context, Term
from rflow.schemas.project.steps import WaitFor
from rflow.schemas.project.subscriptions import Depth, Start, Subscription
from rflow.schemas.project.workflows import Workflow


@dataclass(frozen=True, eq=False)
class SharedSubscription(Subscription):
    """Serves the definitions of one `wait_for` step that want different events."""

    first_fingerprint: str = ""

    @cached_property
    def fingerprint(self) -> str:
        """That of the step in the project file, so that commands which read only that file recognize the cursor."""
        return self.first_fingerprint


@dataclass(frozen=True)
class WaitStep:
    id: str  # of its subscriptions
    workflow: str
    versions: dict[str, WaitFor]  # by the workflow's version: today's first, then from the newest to the oldest

    @cached_property
    def subscriptions(self) -> tuple[Subscription, ...]:
        by_network: dict[str, dict[Hashable, Subscription]] = {}
        for subscription in (subscription for wait in self.versions.values() for subscription in wait.subscriptions):
            by_network.setdefault(subscription.network, {}).setdefault(_wants(subscription), subscription)
        return tuple(_shared(list(subscriptions.values())) for subscriptions in by_network.values())

    def serves(self, wait: WaitFor) -> bool:
        """Whether its subscriptions find every event that this definition waits for."""
        return all(_wants(subscription) in self.wanted for subscription in wait.subscriptions)

    @cached_property
    def wanted(self) -> set[Hashable]:
        return {_wants(subscription) for wait in self.versions.values() for subscription in wait.subscriptions}


def waits_of(workflow: Workflow) -> dict[str, WaitFor]:
    """Returns the workflow's `wait_for` steps by subscription id."""
    waits = (step.action.wait for step in workflow.every_step)
    return {wait.subscriptions[0].id: wait for wait in waits if wait}


def wait_steps(workflows: Iterable[Workflow]) -> dict[str, WaitStep]:
    steps: dict[str, WaitStep] = {}
    for workflow in workflows:
        for key, wait in waits_of(workflow).items():
            steps.setdefault(key, WaitStep(key, workflow.name, {})).versions[workflow.version] = wait
    return steps


def is_moved(step: str, workflow: Workflow, other_step: str, other: Workflow) -> bool:
    """Whether steps of two definitions are one step that an edit has moved or renamed. They then share their events."""
    ours = waits_of(workflow)
    theirs = waits_of(other)
    if other_step not in theirs or _is_named_in(step, theirs) or _is_named_in(other_step, ours):
        return False
    return _identity(step, ours) == _identity(other_step, theirs)


def _is_named_in(step: str, waits: dict[str, WaitFor]) -> bool:
    return step in waits and not step.endswith("]")


def _identity(step: str, waits: dict[str, WaitFor]) -> Hashable:
    """What the step waits for, and how many earlier steps wait for the same."""

    def awaited(wait: WaitFor) -> Hashable:
        return _text(wait.where), frozenset(_events(subscription) for subscription in wait.subscriptions)

    alike = [key for key, wait in waits.items() if awaited(wait) == awaited(waits[step])]
    return awaited(waits[step]), alike.index(step)


def _events(subscription: Subscription) -> Hashable:
    return (
        subscription.network,
        frozenset(source.plain_id for source in subscription.sources),
        _text(subscription.where),
    )


def _wants(subscription: Subscription) -> Hashable:
    with_tx = any(source.with_tx for source in subscription.sources)
    return _events(subscription), subscription.confirmations, subscription.start, with_tx


def _text(where: Expression | None) -> str | None:
    return where.term.text if where else None


def _shared(subscriptions: Sequence[Subscription]) -> Subscription:
    first = subscriptions[0]
    if len(subscriptions) == 1:
        return first
    own: dict[str, Any] = {field.name: getattr(first, field.name) for field in fields(Subscription)}
    return replace(
        SharedSubscription(**own, first_fingerprint=first.fingerprint),
        sources=tuple(
            {source.id: source for subscription in subscriptions for source in subscription.sources}.values()
        ),
        where=_any_filter(subscriptions),
        confirmations=max((subscription.confirmations for subscription in subscriptions), key=_depth),
        start=_start(subscriptions),
    )


def _depth(confirmations: Depth) -> tuple[int, int]:
    return (0, confirmations) if isinstance(confirmations, int) else (1, confirmations == "finalized")


def _start(subscriptions: Sequence[Subscription]) -> Start:
    """Chooses the start of a step's shared subscription.

    The oldest definition's start is already behind the cursor, so no event is left out.
    """
    numbers = [subscription.start for subscription in subscriptions if isinstance(subscription.start, int)]
    return min(numbers) if len(numbers) == len(subscriptions) else subscriptions[-1].start


def _any_filter(subscriptions: Sequence[Subscription]) -> Expression:
    def passes(context: Context) -> bool:
        return any(_passes(subscription, context) for subscription in subscriptions)

    text = " or ".join(f"({_text(subscription.where) or 'true'})" for subscription in subscriptions)
    return Expression(text, Term(text, passes, BOOL, frozenset({("event",)})), Scope({}))


def _passes(subscription: Subscription, context: Context) -> bool:
    try:
        return subscription.reads(context["event"]) and (
            subscription.where is None or bool(subscription.where.evaluate(context))
        )
    except EvaluationError:  # the runs of that definition will meet the error
        return True
