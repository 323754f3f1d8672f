"""Backfills from a node that is shaped like a hosted provider: 150 ms away, with 10 blocks a call."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from tests.bench import recordings
from tests.bench.envio import run_envio
from tests.bench.jobs import Usage
from tests.bench.recordings import LAP_BLOCKS, TOKENS, TRANSFER
from tests.bench.throughput import describe, in_turns, run_backfill
from tests.bench.trials import Rig
from tests.bench.workload import Workload

RANGE_BLOCKS = 10
PROVIDER = {"latency_ms": 150, "max_range": RANGE_BLOCKS}
CALLS_A_SECOND = 25
BUSY_LAPS = 100
QUIET_LAPS = 1_000
LIMITED_LAPS = 300


def busy(rig: Rig) -> Iterator[str]:
    yield from _beside_envio(rig, Workload(rig.scaled(BUSY_LAPS)), target=1.1, log_timestamps=True)


def quiet(rig: Rig) -> Iterator[str]:
    workload = Workload(rig.scaled(QUIET_LAPS), {"Quiet": _quiet_token()})
    yield from _beside_envio(rig, workload, target=2, log_timestamps=False)


def limited(rig: Rig) -> Iterator[str]:
    """The yardstick is the least time that the rate allows, at one call a range."""
    workload = Workload(rig.scaled(LIMITED_LAPS), {"USDC": TOKENS["USDC"]})
    least_seconds = math.ceil(workload.laps * LAP_BLOCKS / RANGE_BLOCKS) / CALLS_A_SECOND
    for _ in range(rig.rounds):
        with workload.node(**PROVIDER, rate=CALLS_A_SECOND) as node:
            usage = run_backfill(rig, node, workload)
            answered, refused = node.calls().total(), node.rpc("replay_load")["refused"]
        yield describe("rflow", usage, workload)
        yield f"  time / least possible: {usage.seconds / least_seconds:.2f} (target: at most 1.5)"
        yield f"  refused: {refused / (answered + refused):.1%} of {answered + refused:,} calls (target: under 10%)"


def _beside_envio(rig: Rig, workload: Workload, *, target: float, log_timestamps: bool) -> Iterator[str]:
    sides = ("rflow", "Envio") if rig.with_envio else ("rflow",)
    calls: dict[str, Counter[str]] = {}
    with workload.node(**PROVIDER, log_timestamps=log_timestamps) as node:

        def counted(side: str) -> Usage:
            before = node.calls()
            usage = (
                run_backfill(rig, node, workload) if side == "rflow" else run_envio(rig, node, workload, RANGE_BLOCKS)
            )
            calls[side] = node.calls() - before
            return usage

        medians = yield from in_turns(rig, {side: partial(counted, side) for side in sides}, workload)
    for side, counts in calls.items():
        yield f"calls in the last trial of {side}: {', '.join(f'{name} {count:,}' for name, count in counts.items())}"
    if rig.with_envio:
        yield f"rflow / Envio: {medians['Envio'].seconds / medians['rflow'].seconds:.2f} (target: at least {target})"


def _quiet_token() -> str:
    """An ERC-20 token with two transfers a lap."""
    logs = [log for block in recordings.read(recordings.mainnet()) for log in block["logs"]]
    counts = Counter(log["address"] for log in logs if log["topics"][:1] == [TRANSFER] and len(log["topics"]) == 3)
    return min(address for address, count in counts.items() if count == 2)
