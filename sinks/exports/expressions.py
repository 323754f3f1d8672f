"""Evaluates an export's `where` and `key`. A log on which one fails is still written, and that is reported."""

from typing import Any

from rflow.expr import EvaluationError, Expression
from rflow.runtime import health
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Log, whole_event_of

NOTICE_SECONDS = 600.0


def component_of(export: str, network: str) -> str:
    """The name under which an export reports its health."""
    return f"export/{network}/{export}"


class LogEvaluator:
    def __init__(self, subscription: Subscription, key: str, expression: Expression, consequence: str) -> None:
        self._subscription = subscription
        self._key = key
        self._expression = expression
        self._consequence = consequence
        self._typed = {(each.contract, each.event.signature): each.event.typed for each in subscription.sources}

    def value(self, log: Log, otherwise: Any) -> Any:
        event = whole_event_of(log, self._typed[log.contract, log.signature](log.args))
        try:
            return self._expression.evaluate({"event": event})
        except EvaluationError as error:
            export = self._subscription.owner
            problem = f"the `{self._key}` of export {export} fails on {log.id}, so {self._consequence}: {error}"
            health.unhealthy_for(NOTICE_SECONDS, f"{component_of(export, log.network)}/{self._key}", problem)
            return otherwise
