"""Turns the evidence into one outcome for each workflow and event."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from rflow.clients.lists import refresh
from rflow.clients.postgres import Connection
from rflow.errors import UserError
from rflow.expr import EvaluationError, Expression
from rflow.ops.inspect.hashes import HashPattern
from rflow.ops.inspect.status.activity import find_senders, network_named, read_activity
from rflow.ops.inspect.status.throttles import named_throttles
from rflow.ops.inspect.why.absence import AbsenceCause, explain_absence, outside
from rflow.ops.inspect.why.evidence import Evidence, gather
from rflow.ops.inspect.why.receipts import ask_node
from rflow.ops.inspect.why.throttling import explain_throttled, throttle_entry_name
from rflow.ops.services import Services
from rflow.runtime.tasks import together
from rflow.schemas import keys
from rflow.schemas.exact_json import numbers_as_text
from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import CallSource, Phase, Subscription
from rflow.schemas.project.workflows import Trigger, Workflow
from rflow.schemas.records import Event, is_call
from rflow.streams.firings.claims import Standing
from rflow.streams.operators.triggers import StatefulTrigger

Verdict = dict[str, Any]

_BLANK: Verdict = {
    "workflow": None,
    "network": None,
    "event": None,
    "log_index": None,
    "call_index": None,
    "outcome": None,
    "cause": None,
    "detail": None,
    "values": {},
    "run_key": None,
}


class WhyOutcome(StrEnum):
    """The outcomes that any trigger can have. A stateful kind adds its own for the events that it holds."""

    FIRED = "fired"
    FILTERED = "filtered"
    THROTTLED = "throttled"
    DUPLICATE = "duplicate"
    AWAITING_DEPTH = "awaiting depth"
    EXPIRED = "timed out"
    ORPHANED = "orphaned"
    NOT_SEEN = "not seen"
    DISABLED = "disabled"
    SENT = "sent"  # the transaction is one of the workflow's own payments


@dataclass(frozen=True)
class _ClaimedEvent:
    claim: dict[str, Any]
    subscription: Subscription
    event: Event | None  # None once a reorg or retention has removed it from the tables

    @property
    def phase(self) -> Phase:
        key = self.claim["key"]
        early = keys.event_key(self.subscription.owner, keys.event_id_in(key), Phase.UNCONFIRMED)
        return Phase.UNCONFIRMED if key == early else Phase.CONFIRMED


async def explain(services: Services, tx_hash: str) -> list[Verdict]:
    """Every workflow that watches events has at least one verdict. Several are in the order of their logs."""
    project = services.project
    pattern = HashPattern.parse(tx_hash)
    if pattern is None or not pattern.is_whole:
        raise UserError("a transaction hash is 0x and 64 hex digits")
    networks = [project.networks[name] for name in project.subscribed_networks]
    answers = await together(
        ask_node(network, pattern.start, with_tx=_reads_tx(project, network.name)) for network in networks
    )
    async with services.database.connection() as conn:
        evidence = {
            network.name: await gather(conn, project, network, pattern.start, answer)
            for network, answer in zip(networks, answers, strict=True)
        }
        await refresh(conn, project.lists)
        verdicts = [_of_payment(project, payment) for payment in await find_senders(conn, pattern)]
        for workflow in project.workflows.values():
            if workflow.trigger_subscriptions:
                verdicts += await _of_workflow(conn, project, workflow, evidence)
    verdicts += [_of_disabled(workflow) for workflow in project.disabled.values() if workflow.trigger_subscriptions]
    return [project.redactor.value(verdict) for verdict in verdicts]


def _reads_tx(project: Project, network: str) -> bool:
    return any(source.with_tx or isinstance(source, CallSource) for source in project.sources_on(network))


def _of_disabled(workflow: Workflow) -> Verdict:
    detail = f"it has `enabled: false`; `rflow runs --workflow {workflow.name}` lists any earlier runs"
    return _verdict(workflow.trigger_subscriptions[0], None, WhyOutcome.DISABLED, detail)


async def _of_workflow(
    conn: Connection, project: Project, workflow: Workflow, evidence: dict[str, Evidence]
) -> list[Verdict]:
    subscriptions = workflow.trigger_subscriptions
    claimed = [
        each for subscription in subscriptions for each in _claimed(subscription, evidence[subscription.network])
    ]
    verdicts = await _of_claims(conn, project, workflow, claimed)
    for subscription in subscriptions:
        verdicts += _of_unclaimed(workflow.trigger, subscription, evidence[subscription.network])
    if verdicts:
        return sorted(verdicts, key=_turn)
    cause, detail, nearest = explain_absence(subscriptions, evidence)
    outcome = WhyOutcome.ORPHANED if cause is AbsenceCause.ORPHANED else WhyOutcome.NOT_SEEN
    return [_verdict(nearest, None, outcome, detail, cause=cause.value)]


def _turn(verdict: Verdict) -> tuple[str, bool, bool, int]:
    """Calls come first, then logs, then what names neither."""
    call, log = verdict["call_index"], verdict["log_index"]
    return verdict["network"], call is None, log is None, call or log or 0


def _events(subscription: Subscription, evidence: Evidence) -> dict[str, Event]:
    return {event["id"]: event for source in subscription.sources for event in evidence.events_of(source)}


def _claimed(subscription: Subscription, evidence: Evidence) -> Iterator[_ClaimedEvent]:
    events = _events(subscription, evidence)
    for claim in evidence.claims:
        if (claim["workflow"], claim["slot"]) == (subscription.owner, subscription.slot):
            yield _ClaimedEvent(claim, subscription, events.get(keys.event_id_in(claim["key"])))


async def _of_claims(
    conn: Connection, project: Project, workflow: Workflow, claimed: list[_ClaimedEvent]
) -> list[Verdict]:
    if not claimed:
        return []
    names = {
        throttle_entry_name(workflow, each.subscription, each.event, each.phase)
        for each in claimed
        if each.claim["throttled"] and each.event
    }
    throttles = await named_throttles(conn, project, filter(None, names)) if names else {}
    runs = await read_activity(conn, filter(None, (each.claim["run_key"] for each in claimed)))

    def outcomes(each: _ClaimedEvent) -> list[tuple[WhyOutcome, str]]:
        run_key = each.claim["run_key"]
        if reorged := list(_of_reorg(each.claim)):
            return reorged
        if each.claim["throttled"]:
            detail = explain_throttled(workflow, each.subscription, each.event, each.phase, throttles)
            return [(WhyOutcome.THROTTLED, detail)]
        if run_key is None or run_key.startswith("timeout:"):
            return [(WhyOutcome.EXPIRED, "its correlation expired incomplete")]
        return [(WhyOutcome.FIRED, _of_run(runs.get(run_key)))]

    return [
        _verdict(each.subscription, each.event, *told, run_key=each.claim["run_key"])
        for each in claimed
        for told in outcomes(each)
    ]


def _of_reorg(claim: dict[str, Any]) -> Iterator[tuple[WhyOutcome, str]]:
    standing = Standing(claim["standing"])
    loss = claim["loss"]
    if standing is Standing.MISSING:
        yield WhyOutcome.ORPHANED, f"a reorg took it back; if it returns by block {loss['deadline']} it has moved"
    if standing in (Standing.ORPHANED, Standing.RETURNED):
        yield WhyOutcome.ORPHANED, f"a reorg above block {loss['fork_block']} took it back"
    if standing is Standing.RETURNED:
        detail = f"it came back, late or changed, in block {claim['block_number']}; its key is claimed"
        yield WhyOutcome.DUPLICATE, detail


def _of_run(activity: dict[str, Any] | None) -> str:
    if activity is None:
        return "its run has been pruned"
    state = activity["state"]
    told = f"its run {state}" if state in ("succeeded", "failed") else f"its run is {state}"
    return f"{told}: {activity['reason']}" if activity["reason"] else told


def _of_payment(project: Project, payment: dict[str, Any]) -> Verdict:
    what = "withdraw its payment" if payment["cancels"] else "pay"
    detail = f"the step {payment['step']} signed this transaction to {what}; "
    if mined := payment["inclusion"]:
        outcome = mined["outcome"].replace("_", " ")
        detail += f"its nonce went to {mined['tx_hash']} in block {mined['block_number']} ({outcome})"
    else:
        detail += "it is in no block yet"
    place = {"workflow": payment["workflow"], "network": network_named(project, payment["chain_id"])}
    return _BLANK | place | {"outcome": WhyOutcome.SENT.value, "detail": detail, "run_key": payment["run_key"]}


def _of_unclaimed(trigger: Trigger, subscription: Subscription, evidence: Evidence) -> Iterator[Verdict]:
    claimed = {keys.event_id_in(claim["key"]) for claim in evidence.claims if claim["workflow"] == subscription.owner}
    for event in _events(subscription, evidence).values():
        if (subscription.id, event["id"]) in evidence.held:
            yield _verdict(subscription, event, WhyOutcome.AWAITING_DEPTH, _awaited(subscription, event, evidence))
        elif event["id"] not in claimed:
            yield _unclaimed(trigger, subscription, event, evidence)


def _unclaimed(trigger: Trigger, subscription: Subscription, event: Event, evidence: Evidence) -> Verdict:
    block = event["block_number"]
    if (run_key := keys.failure_key(subscription.owner, event["id"])) in evidence.failed:
        return _verdict(
            subscription, event, WhyOutcome.FIRED, "its filter raised an error, so its run failed", run_key=run_key
        )
    if isinstance(trigger, StatefulTrigger) and (row := evidence.operator_rows.get((subscription.owner, event["id"]))):
        return _verdict(subscription, event, *trigger.explain_held(row))
    if reason := outside(subscription, block, evidence):
        return _verdict(subscription, event, WhyOutcome.NOT_SEEN, reason)
    doubt = None
    try:
        if (where := subscription.where) and (values := _refused_values(where, event)) is not None:
            return _verdict(subscription, event, WhyOutcome.FILTERED, f"{where.source} is false", values=values)
    except EvaluationError as error:
        doubt = f"its filter cannot be judged again: {error}"
    if block <= evidence.floors.get(subscription.owner, -1):
        return _verdict(
            subscription, event, WhyOutcome.DUPLICATE, "claims this old have been pruned, and nothing there fires"
        )
    if isinstance(trigger, StatefulTrigger):
        values = {f"event.args.{name}": numbers_as_text(value) for name, value in event["args"].items()}
        outcome, detail = trigger.explain_unused()
        detail += f", unless it was filtered; {doubt}" if doubt else ""
        return _verdict(subscription, event, outcome, detail, values=values)
    if doubt:
        return _verdict(subscription, event, WhyOutcome.FILTERED, f"it was read and did not fire; {doubt}")
    advice = "`rflow replay --live` runs it"  # a rewind would not, if the workflow is throttled
    return _verdict(subscription, event, WhyOutcome.NOT_SEEN, f"it was read before the filter let it pass; {advice}")


def _refused_values(where: Expression, event: Event) -> dict[str, Any] | None:
    """The values for which the filter is false, or None if it is true. Raises if it reads what is not stored."""
    if "tx" not in event and any(path[:2] in (("trigger", "tx"), ("event", "tx")) for path in where.paths):
        raise EvaluationError("it reads `tx`, which the node does not give now")
    context = {"trigger": event, "event": event}
    return None if where.evaluate(context) else dict(numbers_as_text(where.explain(context)))


def _awaited(subscription: Subscription, event: Event, evidence: Evidence) -> str:
    block = event["block_number"]
    depth = subscription.confirmations
    if reason := outside(subscription, block, evidence):
        return reason
    if isinstance(depth, int):
        reached = evidence.cursors[subscription.id]["through"]
        return f"it fires at block {block + depth}; the workflow has reached {reached}"
    return f"it fires once block {block} is {depth}"


def _verdict(subscription: Subscription, event: Event | None, outcome: str, detail: str, **more: Any) -> Verdict:
    return _BLANK | {
        "workflow": subscription.owner,
        "network": subscription.network,
        "event": event and f"{event['contract']}.{event['name']}",
        "log_index": None if not event or is_call(event) else event["log_index"],
        "call_index": event and event.get("call_index"),
        "outcome": str(outcome),
        "detail": detail,
        **more,
    }
