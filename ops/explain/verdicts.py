"""Turns the evidence into one outcome for each workflow and event."""

import asyncio
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from rflow.ops.explain.evidence import Evidence, block_by_node, gather
from rflow.ops.services import Services
from rflow.schemas import keys
from rflow.schemas.errors import Mistake
from rflow.schemas.exact_json import numbers_as_text
from rflow.schemas.expr import EvaluationError
from rflow.schemas.watches import Purpose, Watch
from rflow.streams.claims import Standing
from rflow.streams.findings import Event

Verdict = dict[str, Any]


class Outcome(StrEnum):
    FIRED = "fired"
    FILTERED = "filtered"
    THROTTLED = "throttled"
    DUPLICATE = "duplicate"
    AWAITING_DEPTH = "awaiting depth"
    CORRELATING = "waiting in a correlation"
    EXPIRED = "timed out"
    ORPHANED = "orphaned"
    NOT_SEEN = "not seen"


async def explain(services: Services, tx_hash: str) -> list[Verdict]:
    """Every workflow that watches events has at least one verdict."""
    project, tx_hash = services.project, tx_hash.strip().lower()
    if not re.fullmatch("0x[0-9a-f]{64}", tx_hash):
        raise Mistake("a transaction hash is 0x and 64 hex digits")
    networks = [project.networks[name] for name in project.watched_networks]
    blocks = await asyncio.gather(*(block_by_node(network, tx_hash) for network in networks))
    async with services.database.connection() as conn:
        pairs = zip(networks, blocks, strict=True)
        evidence = {network.name: await gather(conn, project, network, tx_hash, block) for network, block in pairs}
    verdicts = []
    for workflow in project.workflows.values():
        watches = workflow.trigger_watches
        found = [verdict for watch in watches for verdict in _verdicts(watch, evidence[watch.network])]
        nearest = sorted(watches, key=lambda watch: evidence[watch.network].block is None)[:1]
        verdicts += found or [_absent(watch, evidence[watch.network]) for watch in nearest]
    return [project.redactor.value(verdict) for verdict in verdicts]


def _verdicts(watch: Watch, evidence: Evidence) -> Iterator[Verdict]:
    events = {event["id"]: event for source in watch.sources for event in evidence.events[source.id]}
    claims = [claim for claim in evidence.claims if claim["workflow"] == watch.owner]
    for claim in claims:
        if claim["slot"] == watch.slot:
            event = events.get(_event_id(claim))
            yield from (_verdict(watch, event, *told, run_key=claim["run_key"]) for told in _of_claim(claim))
    claimed = {_event_id(claim) for claim in claims}
    for event in events.values():
        if (watch.id, event["id"]) in evidence.held:
            yield _verdict(watch, event, Outcome.AWAITING_DEPTH, _awaited(watch, event, evidence))
        elif event["id"] not in claimed:
            yield _unclaimed(watch, event, evidence)


def _of_claim(claim: dict[str, Any]) -> Iterator[tuple[Outcome, str]]:
    standing, run_key = Standing(claim["standing"]), claim["run_key"]
    if standing is Standing.MISSING:
        yield Outcome.ORPHANED, f"a reorg took it back; if it returns by block {claim['loss']['deadline']} it has moved"
    elif standing in (Standing.ORPHANED, Standing.RETURNED):
        yield Outcome.ORPHANED, f"a reorg above block {claim['loss']['fork_block']} took it back"
        if standing is Standing.RETURNED:
            yield (
                Outcome.DUPLICATE,
                f"it came back, late or changed, in block {claim['block_number']}; its key is claimed",
            )
    elif claim["throttled"]:
        yield Outcome.THROTTLED, "it matched during the throttle's cooldown"
    elif run_key is None or run_key.startswith("timeout:"):
        yield Outcome.EXPIRED, "its correlation expired incomplete"
    else:
        yield Outcome.FIRED, f"its run is {claim['status']}" if claim["status"] else "its run has been pruned"


def _unclaimed(watch: Watch, event: Event, evidence: Evidence) -> Verdict:
    block = event["block_number"]
    if (run_key := keys.failure_key(watch.owner, event["id"])) in evidence.failed:
        return _verdict(watch, event, Outcome.FIRED, "its filter raised an error, so its run failed", run_key=run_key)
    if waits := evidence.correlating.get((watch.owner, event["id"])):
        return _verdict(watch, event, Outcome.CORRELATING, f"it waits for {waits}")
    if reason := _outside(watch, block, evidence):
        return _verdict(watch, event, Outcome.NOT_SEEN, reason)
    context = {"trigger": event, "event": event}
    if watch.where and not _passes(watch, context):
        values = numbers_as_text(watch.where.explain(context))
        return _verdict(watch, event, Outcome.FILTERED, f"{watch.where.source} is false", values=values)
    if block <= evidence.floors.get(watch.owner, -1):
        return _verdict(watch, event, Outcome.DUPLICATE, "claims this old have been pruned, and nothing there fires")
    if watch.purpose is Purpose.ALL:
        values = {f"event.args.{name}": numbers_as_text(value) for name, value in event["args"].items()}
        return _verdict(watch, event, Outcome.FILTERED, "it satisfied no open correlation", values=values)
    advice = "`rflow replay --live` runs it"  # a rewind would not, if the workflow is throttled
    return _verdict(watch, event, Outcome.NOT_SEEN, f"it was read before the filter let it pass; {advice}")


def _passes(watch: Watch, context: dict[str, Any]) -> bool:
    try:
        return watch.where is None or bool(watch.where.evaluate(context))
    except EvaluationError:
        return True


def _absent(watch: Watch, evidence: Evidence) -> Verdict:
    flaws = [evidence.undecoded.get((source.contract, source.event.signature)) for source in watch.sources]
    reason = "none of its logs is an event that this workflow watches, or the transaction is not indexed yet"
    if flaw := next(filter(None, flaws), None):
        reason = f"its log did not decode ({flaw}), and is in rflow.raw_logs"
    elif evidence.block is not None:
        reason = _outside(watch, evidence.block, evidence) or "none of its logs is an event that this workflow watches"
    return _verdict(watch, None, Outcome.NOT_SEEN, reason)


def _outside(watch: Watch, block: int, evidence: Evidence) -> str | None:
    if (cursor := evidence.cursors.get(watch.id)) is None:
        return "the workflow has not started yet"
    if block < cursor["start"]:
        return f"block {block} is before the workflow's first, {cursor['start']}"
    if watch.end is not None and block > watch.end:
        return f"block {block} is after the workflow's end_block, {watch.end}"
    return (
        f"it is in block {block}, and the workflow has reached {cursor['through']}"
        if block > cursor["through"]
        else None
    )


def _awaited(watch: Watch, event: Event, evidence: Evidence) -> str:
    block, depth = event["block_number"], watch.confirmations
    if reason := _outside(watch, block, evidence):
        return reason
    if isinstance(depth, int):
        return f"it fires at block {block + depth}; the workflow has reached {evidence.cursors[watch.id]['through']}"
    return f"it fires once block {block} is {depth}"


def _event_id(claim: dict[str, Any]) -> str:
    rest: str = claim["key"].split(":", 2)[2]
    return rest.rpartition(":")[0] if claim["slot"] is None else rest


def _verdict(watch: Watch, event: Event | None, outcome: Outcome, detail: str, **more: Any) -> Verdict:
    return {
        "workflow": watch.owner,
        "network": watch.network,
        "event": event and f"{event['contract']}.{event['name']}",
        "log_index": event and event["log_index"],
        "outcome": outcome.value,
        "detail": detail,
        "values": {},
        "run_key": None,
        **more,
    }
