"""Finds the events whose `tx` a workflow reads, so that their transactions are fetched and no others."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

from rflow.expr import Expression
from rflow.schemas.project.steps import Step
from rflow.schemas.project.subscriptions import CallSource, Subscription
from rflow.schemas.project.workflows import Workflow

_NAMES_TX = re.compile(r"""\.\s*tx\b|\[\s*\\?['"]tx\\?['"]""")


class _Reads:
    """Whether some expressions read a path."""

    def __init__(self, expressions: Iterable[Expression | None]) -> None:
        given = list(filter(None, expressions))
        self._paths = {path for expression in given for path in expression.paths}
        self.names_tx = any("tx" in path for path in self._paths) or any(
            _NAMES_TX.search(str(expression.source)) for expression in given
        )

    def __call__(self, *wanted: str) -> bool:
        """Passing on a whole event counts if `tx` is then taken from anything, as in `item.tx`."""
        return any(
            path[: len(wanted)] == wanted or (self.names_tx and wanted[: len(path)] == path) for path in self._paths
        )


def with_used_transactions(workflow: Workflow) -> Workflow:
    of_trigger = list(_held_by(workflow.trigger))
    of_steps = [each for step in workflow.every_step for each in (*_held_by(step), *step.action.expressions())]
    reads = _Reads([*of_trigger, *of_steps, workflow.throttle.key if workflow.throttle else None])
    if not (reads.names_tx or _Reads(subscription.where for subscription in workflow.subscriptions).names_tx):
        return workflow
    for_all = reads("trigger", "tx") or _Reads(of_trigger)("event", "tx")

    def edit(found: tuple[Subscription, ...]) -> tuple[Subscription, ...]:
        return tuple(with_tx(one, for_all or bool(one.slot and reads("events", one.slot, "tx"))) for one in found)

    trigger: Any = workflow.trigger
    handlers = {key: tuple(map(partial(_step, reads), steps)) for key, steps in workflow.handlers.items()}
    edited = trigger.with_subscriptions(edit) if workflow.trigger_subscriptions else trigger
    return replace(workflow, trigger=edited, handlers=handlers)


def with_tx(subscription: Subscription, is_read: bool) -> Subscription:
    """Asks for the transactions of its logs if something else reads them, or its own filter does."""
    own = _Reads([subscription.where])
    if not (is_read or own("event", "tx") or own("trigger", "tx")):
        return subscription
    sources = (each if isinstance(each, CallSource) else replace(each, with_tx=True) for each in subscription.sources)
    return replace(subscription, sources=tuple(sources))


def _step(reads: _Reads, step: Step) -> Step:
    if not (wait := step.action.wait):
        return step
    is_read = reads("steps", step.label.rpartition("/")[2], "output", "tx") or _Reads([wait.where])("event", "tx")
    subscriptions = tuple(with_tx(one, is_read) for one in wait.subscriptions)
    return replace(step, action=step.action.with_subscriptions(subscriptions))


def _held_by(value: object) -> Iterator[Expression]:
    """The expressions of a trigger or a step, wherever its kind keeps them, but for its subscriptions' filters."""
    if isinstance(value, Expression):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _held_by(item)
    elif is_dataclass(value) and not isinstance(value, Subscription):
        yield from _held_by([getattr(value, field.name) for field in fields(value)])
