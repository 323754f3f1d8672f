"""Finds the events whose `tx` a workflow reads, so that their transactions are fetched and no others."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

from rflow.expr import Expression
from rflow.expr.terms import Path
from rflow.schemas.project.steps import Step
from rflow.schemas.project.subscriptions import CallSource, Subscription
from rflow.schemas.project.workflows import Workflow


def with_used_transactions(workflow: Workflow) -> Workflow:
    in_trigger = _paths(_held_by(workflow.trigger))
    steps = workflow.every_step
    in_steps = _paths(each for step in steps for each in (*_held_by(step), *step.action.expressions()))
    paths = in_trigger | in_steps | _paths([workflow.throttle.key if workflow.throttle else None])
    own = _paths(subscription.where for subscription in workflow.subscriptions)
    if not any("tx" in path for path in paths | own):
        return workflow
    for_all = _reads(paths, "trigger", "tx") or _reads(in_trigger, "event", "tx")
    slots = {slot for slot in workflow.slots if _reads(paths, "events", slot, "tx")}
    trigger: Any = workflow.trigger
    if workflow.trigger_subscriptions:
        trigger = trigger.with_subscriptions(
            lambda found: tuple(with_tx(one, for_all or one.slot in slots) for one in found)
        )
    handlers = {key: tuple(map(partial(_step, paths), steps)) for key, steps in workflow.handlers.items()}
    return replace(workflow, trigger=trigger, handlers=handlers)


def with_tx(subscription: Subscription, is_read: bool) -> Subscription:
    """Asks for the transactions of its logs if something else reads them, or its own filter does."""
    own = _paths([subscription.where])
    if not (is_read or _reads(own, "event", "tx") or _reads(own, "trigger", "tx")):
        return subscription
    sources = (each if isinstance(each, CallSource) else replace(each, with_tx=True) for each in subscription.sources)
    return replace(subscription, sources=tuple(sources))


def _step(paths: set[Path], step: Step) -> Step:
    if not (wait := step.action.wait):
        return step
    output = ("steps", step.label.rpartition("/")[2], "output", "tx")
    is_read = _reads(paths, *output) or _reads(_paths([wait.where]), "event", "tx")
    return replace(
        step, action=step.action.with_subscriptions(tuple(with_tx(one, is_read) for one in wait.subscriptions))
    )


def _held_by(value: object) -> Iterator[Expression]:
    """The expressions of a trigger or a step, wherever its kind keeps them, but for its subscriptions' filters."""
    if isinstance(value, Expression):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _held_by(item)
    elif is_dataclass(value) and not isinstance(value, Subscription):
        yield from _held_by([getattr(value, field.name) for field in fields(value)])


def _paths(expressions: Iterable[Expression | None]) -> set[Path]:
    return {path for expression in expressions if expression for path in expression.paths}


def _reads(paths: set[Path], *start: str) -> bool:
    return any(path[: len(start)] == start for path in paths)
