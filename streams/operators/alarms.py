"""What the triggers that raise an alarm for each key, and later end it, have in common."""

from dataclasses import dataclass, replace
from typing import Any, Self

from rflow.expr import Expression
from rflow.expr.values import key_text
from rflow.schemas import keys
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.project.workflows import Handler, Workflow
from rflow.schemas.records import Event
from rflow.streams.firings.firing import Firing
from rflow.streams.operators.ordered import QUEUED
from rflow.streams.operators.triggers import Explanation, Row, StatefulTrigger, SubscriptionEdit

SUMMARY = "summary"  # the row of `state` that the dashboard shows. It has `holds`, a sentence.


@dataclass(frozen=True)
class AlarmTrigger(StatefulTrigger):
    subscriptions: tuple[Subscription, ...]
    key_of: Expression | None  # None: all logs share the key null

    counts_every_log = True

    @property
    def recovers(self) -> bool:
        return True

    def all_subscriptions(self) -> tuple[Subscription, ...]:
        return self.subscriptions

    def with_subscriptions(self, edit: SubscriptionEdit) -> Self:
        return replace(self, subscriptions=edit(self.subscriptions))

    def explain_held(self, row: Row) -> Explanation:
        return QUEUED


def key_id(key: Any) -> str:
    """Is the same for equal keys, also after they have been stored, which replaces a NUL."""
    if type(key) is str and key.isascii() and key == key.lower() and "\0" not in key:
        return key
    return key_text(key).replace("\0", "\ufffd").replace("\\u0000", "\ufffd")


def alarm_of(workflow: Workflow, key: Any) -> str | None:
    """The runs of one key start in order, which matters only if some of them are recoveries."""
    return keys.alarm_id(workflow.name, key_id(key)) if Handler.ON_RECOVER in workflow.handlers else None


def recovery(workflow: Workflow, alarm: Row, event: Event, context: dict[str, Any]) -> Firing:
    """`alarm` is what a row holds under that name: the `key`, the firing's `run`, `since` and `values`."""
    fired = alarm["run"]
    order = alarm_of(workflow, alarm["key"])
    return Firing(keys.recovery_key(fired), event, (), context, Handler.ON_RECOVER, alarm=order, parent=fired)


def failure(workflow: Workflow, event: Event, error: Exception) -> Firing:
    return Firing(keys.failure_key(workflow.name, event["id"]), event, error=str(error))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
