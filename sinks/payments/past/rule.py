"""The one rule about the past: a run pays only if the terms in force when its event happened called for that payment.

It asks nothing about how the run came to be, so it holds for a backfill, a rewind, an offset reset, a missed slot, a
workflow that was put back, and any road that is added later. It is pure.

- Terms are in force from their first block on each network, or for a schedule from their first instant, until the next.
- Terms for which `--allow-past-payments` was given are also in force for everything before them.
- A correlation happens with its last event. A query or read trigger sees only the present, so it has no past.
- Where it cannot be shown that older terms called for the payment, they did not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any

from rflow.expr import EvaluationError, Expression, ExpressionError, Scope, compile_condition
from rflow.schemas.project.lists import ChangingList
from rflow.schemas.project.loader.scopes import event_type
from rflow.schemas.project.workflows import Handler, Workflow
from rflow.schemas.records import is_call
from rflow.sinks.engine.progress import Run
from rflow.sinks.payments.past.terms import CallTerms, Filter, Terms, TriggerTerms


class Verdict(Enum):
    OWED = auto()
    PAST = auto()
    UNDATED = auto()  # it depends on terms whose first block is not known yet


@dataclass(frozen=True, eq=False)
class Period:
    """Terms, and when they began."""

    terms: Terms
    began_at: datetime
    first_blocks: Mapping[str, int | None]  # by network
    covers_past: bool = False
    inherited: bool = False  # from a release that recorded no terms; its first blocks are where the workflow stood


class Rule:
    """It keeps the older filters that it has compiled."""

    def __init__(self, lists: Mapping[str, ChangingList] | None = None) -> None:
        self._lists = lists or {}
        self._filters: dict[tuple[str, str], Expression | None] = {}

    def judge(self, periods: Sequence[Period], run: Run, workflow: Workflow, payment: str) -> Verdict:
        """`periods` are the workflow's, oldest first, and `payment` is the digest of the step."""
        if not periods or not (run.events or workflow.trigger.scheduled_for(run.trigger)):
            return Verdict.OWED
        in_force = max((at for at, period in enumerate(periods) if _had_begun(period, run, workflow)), default=-1)
        claimed = max((at for at, period in enumerate(periods) if period.began_at <= run.created_at), default=0)
        for at, period in enumerate(periods):
            if (at == in_force or (at > in_force and period.covers_past)) and payment in period.terms.payments:
                if at < claimed and _values_differ(period.terms, periods[claimed].terms, payment):
                    continue
                since = periods[min(at, claimed) : max(at, claimed) + 1]
                if self._would_fire(period.terms, [one.terms for one in since if one.terms.payments], run, workflow):
                    return Verdict.OWED
        network = run.trigger.get("network", "")
        undated = any(period.first_blocks.get(network, 0) is None for period in periods[in_force + 1 :])
        return Verdict.UNDATED if undated else Verdict.PAST

    def _would_fire(self, terms: Terms, since: Sequence[Terms], run: Run, workflow: Workflow) -> bool:
        """One of the terms in `since` did fire, so what all of them agree on needs no second look."""
        if any(other.firing != terms.firing for other in since):
            return False
        if not run.events:
            return True
        listed: dict[str | None, Any] = {slot: event for slot, event in run.listed.items() if event}
        events = listed or {None: run.trigger}
        wanted = (
            any(self._takes(one, since, event, run, workflow) for one in terms.subscriptions if one.slot == slot)
            for slot, event in events.items()
        )
        return all(wanted) if workflow.trigger.stateful else any(wanted)

    def _takes(
        self, wanted: TriggerTerms, since: Sequence[Terms], event: dict[str, Any], run: Run, workflow: Workflow
    ) -> bool:
        if (wanted.network, wanted.contract, wanted.event) != (event["network"], event["contract"], event["name"]):
            return False
        if is_call(event) != bool(wanted.call):
            return False
        versions = [one for terms in since for one in terms.subscriptions if one.key == wanted.key]
        if len(versions) < len(since):
            return False  # the event was declared otherwise, so it may be another
        if all(one is wanted or one == wanted for one in versions):
            return True
        number = event["block_number"]
        address = event["to"] if wanted.call else event["address"].lower()
        return (
            (wanted.start or 0) <= number <= (number if wanted.end is None else wanted.end)
            and run.trigger["phase"] in wanted.phases
            and (wanted.addresses is None or address in wanted.addresses)
            and (wanted.call is None or _fits(wanted.call, [one.call for one in versions], event))
            and (wanted.factory is None or all(one.factory == wanted.factory for one in versions))
            and (all(one.where == wanted.where for one in versions) or self._passes(wanted, event, workflow))
        )

    def _passes(self, wanted: TriggerTerms, event: dict[str, Any], workflow: Workflow) -> bool:
        if wanted.where is None:
            return True
        if (key := (wanted.where.digest, wanted.declaration)) not in self._filters:
            self._filters[key] = _compiled(wanted.where, wanted, workflow, self._lists)
        where = self._filters[key]
        try:
            return where is not None and bool(where.evaluate({"trigger": event, "event": event}))
        except EvaluationError:
            return False


def _fits(wanted: CallTerms, versions: Sequence[CallTerms | None], event: dict[str, Any]) -> bool:
    """Senders that change were checked when the event fired, which counts if no version allowed any others."""
    if wanted.senders is None or event["from"] in wanted.senders:
        is_sender = True
    else:
        is_sender = bool(wanted.changing_senders) and all(
            one
            and one.senders is not None
            and event["from"] not in one.senders
            and one.changing_senders <= wanted.changing_senders
            for one in versions
        )
    return is_sender and wanted.status in ("any", event["status"]) and (wanted.internal or not event["call_index"])


def _values_differ(then: Terms, at_claim: Terms, payment: str) -> bool:
    """Whether a constant, list or variable that the payment reads was edited between the event and its claim."""
    return payment in at_claim.values and at_claim.values[payment] != then.values.get(payment)


def _had_begun(period: Period, run: Run, workflow: Workflow) -> bool:
    if slot := workflow.trigger.scheduled_for(run.trigger):
        return period.began_at <= slot
    # A reorg's or a correlation's run may rest on events below the cursor, and no rewind makes it anew.
    if period.inherited and (run.handler is not Handler.STEPS or workflow.trigger.stateful):
        return True
    first_block = period.first_blocks.get(run.trigger["network"])
    return first_block is not None and first_block <= run.trigger["block_number"]


def _compiled(
    where: Filter, wanted: TriggerTerms, workflow: Workflow, lists: Mapping[str, ChangingList]
) -> Expression | None:
    subscriptions = [
        subscription for subscription in workflow.trigger_subscriptions if subscription.slot == wanted.slot
    ]
    events = [source.event for subscription in subscriptions for source in subscription.sources]
    if where.source is None or not events:
        return None
    roots = dict.fromkeys(("trigger", "event"), event_type(events))
    known: dict[str, Any] = {"lists": {}, **where.known}
    changing = {name: each for name, each in lists.items() if name not in known["lists"]}
    try:
        return compile_condition(where.source, Scope(roots, known, changing=changing, event_root="event", stored=True))
    except ExpressionError:
        return None
