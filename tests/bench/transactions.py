"""Transaction triggers on a node 150 ms away, where every block is the recorded one with 147 transactions."""

import time
from collections.abc import Iterator
from statistics import median

from rflow.errors import PermanentError
from tests.bench import latency, recordings
from tests.bench.head import ARBITRUM, ARBITRUM_BLOCK_SECONDS, ROUND_TRIP_MS
from tests.bench.jobs import core_seconds
from tests.bench.replay_node import ReplayNode
from tests.bench.trials import Rig
from tests.bench.workload import TOKENS, Json, network

HEAD_BLOCKS = 240
BACKFILL_BLOCKS = 1_000
SPARE_BLOCKS = 100  # between the last block of the backfill and the node's head
STEPS = [{"notify": {"channel": "hook", "message": "${{ trigger.block_number }}"}}]

# Each trigger, and how often it fires for the recorded block.
DIRECT = {"failed": ({"status": "failed"}, 5), "usdt": ({"contract": "USDT", "function": "transfer"}, 8)}
INTERNAL = {"ether": ({"internal": True, "where": "${{ trigger.value > wei(5, 18) }}"}, 1)}


def transactions(rig: Rig) -> Iterator[str]:
    if not (recordings.CHAIN / f"{recordings.TRACED}.jsonl.gz").exists():
        raise PermanentError(f"this benchmark needs {recordings.TRACED} in {recordings.CHAIN}")
    for name, triggers in (("failures and one function", DIRECT), ("the same and every inner call", DIRECT | INTERNAL)):
        yield f"{name}:"
        yield f"  4 blocks a second, polled: {_at_the_head(rig, triggers, websocket=False)}"
        yield f"  4 blocks a second, websocket: {_at_the_head(rig, triggers, websocket=True)}"
        yield f"  backfill: {_backfill(rig, triggers)}"


def _at_the_head(rig: Rig, triggers: dict[str, tuple[Json, int]], *, websocket: bool) -> str:
    """It keeps up if the last blocks wait no longer than the first."""
    blocks, firings = max(rig.scaled(HEAD_BLOCKS), 4), sum(count for _, count in triggers.values())
    first = int(recordings.read(recordings.TRACED)[0]["number"], 16)
    with _node(laps=blocks + 1, head=first, chain_id=ARBITRUM) as node, rig.trial() as trial:
        project = _project(network(node, **({"ws": node.ws} if websocket else {})), triggers, start_block=first)
        with trial.rflow(project, node.process.pid) as job:
            latency.await_deliveries(trial, job, firings)
            before, used, made_at = node.calls(), core_seconds(job.pid), {}
            for _ in latency.beats(blocks, ARBITRUM_BLOCK_SECONDS):
                asked_at = time.monotonic()
                made_at[node.rpc("replay_advance")["number"]] = asked_at
            delays = latency.delays(trial, job, made_at, firings * (blocks + 1))
            calls, used = (node.calls() - before).total() / blocks, (core_seconds(job.pid) - used) / blocks
        timed = sorted((each.block_number, each.arrived_at) for each in trial.receiver.deliveries())[firings:]
    waits = [arrived_at - made_at[number] for number, arrived_at in timed]
    early, late = median(waits[: len(waits) // 4]), median(waits[-len(waits) // 4 :])
    trend = f"first quarter {early:.1f} s, last quarter {late:.1f} s (target: no longer)"
    return f"{delays}; {trend}; {calls:.1f} calls and {used * 1000:.0f} core-ms a block"


def _backfill(rig: Rig, triggers: dict[str, tuple[Json, int]]) -> str:
    blocks, firings = rig.scaled(BACKFILL_BLOCKS), sum(count for _, count in triggers.values())
    with _node(laps=blocks + SPARE_BLOCKS) as node, rig.trial() as trial:
        project = _project(network(node), triggers, start_block=node.first, end_block=node.first + blocks - 1)
        with trial.rflow(project, node.process.pid) as job:
            job.until(lambda: trial.receiver.count >= firings * blocks, "every webhook")
            seconds = time.monotonic() - job.started_at
        trial.check_deliveries(firings * blocks)
    return f"{blocks / seconds:.0f} blocks a second, from the start to the last of {firings * blocks:,} webhooks"


def _node(**options: object) -> ReplayNode:
    return ReplayNode(recordings.TRACED, latency_ms=ROUND_TRIP_MS, **options)


def _project(networks: Json, triggers: dict[str, tuple[Json, int]], **blocks: int) -> Json:
    workflows = {
        name: {"trigger": {"transaction": keys | blocks}, "steps": STEPS} for name, (keys, _) in triggers.items()
    }
    contracts = {"USDT": {"abi": "erc20", "address": TOKENS["USDT"]}}
    return {"networks": networks, "contracts": contracts, "workflows": workflows}
