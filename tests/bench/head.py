"""Following the head on a hosted node: what it costs in calls, how soon a webhook leaves, and long address lists."""

import asyncio
import time
from collections.abc import Iterator

from tests.bench import latency
from tests.bench.jobs import core_seconds
from tests.bench.replay_node import ReplayNode
from tests.bench.trials import Rig
from tests.bench.workload import FIRST_BLOCK, LAP_BLOCKS, TOKENS, Json, Workload, network, workflow
from tests.harness.head_following import follow

ETHEREUM, ARBITRUM = 1, 42161
ROUND_TRIP_MS = 150
ARBITRUM_SECONDS = 24
ARBITRUM_BLOCK_SECONDS = 0.25
HOSTED_BLOCK_SECONDS = 0.4  # longer than a block takes, so that none waits for the one before it
HOSTED_LAPS = 3
LISTED_ADDRESSES = 100_000
FIRST_LAP_END = FIRST_BLOCK + LAP_BLOCKS - 1


def calls(rig: Rig) -> Iterator[str]:
    """Ethereum's blocks are too slow to wait for, so the real follower meets them on a simulated clock."""
    for depths, waiting in (((0,), "at the head"), ((0, "finalized"), "at the head and at `finalized`")):
        for target, settings in ((6, {}), (3, {"ws": "ws://127.0.0.1:1"})):
            followed = asyncio.run(follow(ETHEREUM, rig.scaled(12_000), depths, **settings))
            how = "websocket" if settings else f"polled, found after a median of {followed.median_delay:.1f} s"
            yield f"Ethereum, simulated, {waiting}, {how}: {followed.per_block:.1f} calls a block (target: {target})"
    yield _on_a_fast_chain(rig)


def _on_a_fast_chain(rig: Rig) -> str:
    """All calls of a whole `rflow run`, as the node counts them."""
    blocks = round(rig.scaled(ARBITRUM_SECONDS) / ARBITRUM_BLOCK_SECONDS)
    workload = Workload(2 + blocks // LAP_BLOCKS)
    with (
        workload.node(head=FIRST_LAP_END, chain_id=ARBITRUM) as node,
        rig.trial() as trial,
        trial.rflow(latency.large_transfers(network(node)), node.process.pid) as job,
    ):
        latency.await_deliveries(trial, job, Workload(1).usdc_over(latency.LARGE_UNITS))
        before, began = node.calls(), time.monotonic()
        for _ in latency.beats(blocks, ARBITRUM_BLOCK_SECONDS):
            node.rpc("replay_advance")
        made, seconds = node.calls() - before, time.monotonic() - began
        node.rpc("replay_advance", (workload.laps - 1) * LAP_BLOCKS - blocks)
        latency.await_deliveries(trial, job, workload.usdc_over(latency.LARGE_UNITS))
        trial.check_deliveries(workload.usdc_over(latency.LARGE_UNITS))
    return f"Arbitrum, whole run: {made.total() / seconds:.1f} calls a second (target: 3): {dict(made)}"


def hosted_latency(rig: Rig) -> Iterator[str]:
    workload = Workload(1 + rig.scaled(HOSTED_LAPS))
    with workload.node(head=FIRST_LAP_END, latency_ms=ROUND_TRIP_MS) as node:
        project = latency.large_transfers(network(node, ws=node.ws))
        delays, made, _ = _announced_blocks(rig, node, workload, project, ROUND_TRIP_MS / 2000)
    yield f"from the announcement, {ROUND_TRIP_MS} ms away: {delays} (target: a median of {ROUND_TRIP_MS + 50} ms)"
    yield f"{made:.2f} calls a block"


def addresses(rig: Rig) -> Iterator[str]:
    """USDC is among the listed addresses, and the other tokens' transfers must be dropped."""
    workload = Workload(1 + rig.scaled(HOSTED_LAPS))
    listed = [TOKENS["USDC"], *(f"0x{number:040x}" for number in range(1, LISTED_ADDRESSES))]
    large = workflow("Listed", f"trigger.args.value > {latency.LARGE_UNITS}", start_block=FIRST_BLOCK)
    with workload.node(head=FIRST_LAP_END, latency_ms=ROUND_TRIP_MS) as node:
        contracts = {"Listed": {"abi": "erc20", "address": listed}}
        project = {"networks": network(node, ws=node.ws), "contracts": contracts, "workflows": {"large": large}}
        delays, made, used = _announced_blocks(rig, node, workload, project, ROUND_TRIP_MS / 2000)
    yield f"{LISTED_ADDRESSES:,} addresses: {made:.2f} calls and {used * 1000:.0f} core-ms a block"
    yield f"from the announcement, {ROUND_TRIP_MS} ms away: {delays}"


def _announced_blocks(
    rig: Rig, node: ReplayNode, workload: Workload, project: Json, one_way_seconds: float
) -> tuple[str, float, float]:
    """The delays, and the calls and core-seconds for each block. The first lap shows that everything is up."""
    blocks = (workload.laps - 1) * LAP_BLOCKS
    with rig.trial() as trial, trial.rflow(project, node.process.pid) as job:
        latency.await_deliveries(trial, job, Workload(1).usdc_over(latency.LARGE_UNITS))
        before, used, announced_at = node.calls(), core_seconds(job.pid), {}
        for _ in latency.beats(blocks, HOSTED_BLOCK_SECONDS):
            asked_at = time.monotonic()
            announced_at[node.rpc("replay_advance")["number"]] = asked_at + one_way_seconds
        delays = latency.delays(trial, job, announced_at, workload.usdc_over(latency.LARGE_UNITS))
        return delays, (node.calls() - before).total() / blocks, (core_seconds(job.pid) - used) / blocks
