"""What a log costs a window, by the number of its keys and by its length, and what a window costs a backfill."""

import gc
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time

from rflow.ops.cli import GC_THRESHOLDS
from rflow.ops.kinds import parse_project
from rflow.streams.budget import UNLIMITED
from rflow.streams.matching.outputs import Due, Watermark
from tests.bench.correlations import CountedTable
from tests.bench.throughput import BACKFILL_LAPS, in_turns, run_job
from tests.bench.trials import Rig
from tests.bench.workload import TOKENS, Json, Workload, workflow

FEW_KEYS, MANY_KEYS = 1_000, 1_000_000
BLOCK_LOGS = 200
BLOCK_SECONDS = 12
TIMED_BLOCKS = 300


def windowed(over: str, **blocks: int) -> Json:
    """A sum by sender over every log, which never fires."""
    plain = workflow("Token", None, **blocks)
    values = {"sent": {"sum": "${{ event.args.value }}"}}
    rules = {"key": "${{ event.args.from }}", "over": over, "values": values, "condition": "${{ window.sent < 0 }}"}
    return plain | {"trigger": {"window": plain["trigger"] | rules}}


class FullWindow:
    """An operator whose window is full, so that as many logs leave as enter. Senders take turns."""

    def __init__(self, seconds: int, keys: int) -> None:
        document = {
            "name": "bench",
            "networks": {"ethereum": {"chain_id": 1, "rpc": "http://127.0.0.1:1"}},
            "contracts": {"Token": {"abi": "erc20", "address": "any"}},
            "channels": {"hook": {"console": True}},
            "workflows": {"w": windowed(f"{seconds}s")},
        }
        flow = parse_project(json.dumps(document), Path("rflow.yaml"), {}).workflows["w"]
        self._table = CountedTable()
        self._operator = flow.trigger.operator(flow, {"operator_state": self._table}, None)
        self._keys = keys
        self._number = 0
        for _ in range(seconds // BLOCK_SECONDS + 20):
            self.block()

    def block(self) -> tuple[float, int]:
        """Returns the microseconds for each log, and the rows written."""
        number = self._number = self._number + 1
        time = number * BLOCK_SECONDS
        place = {"network": "ethereum", "contract": "Token", "name": "Transfer", "tx_index": 0}
        place |= {"block_number": number, "block_timestamp": time}
        outputs = []
        for index in range(BLOCK_LOGS):
            args = {"from": f"0x{(number * BLOCK_LOGS + index) % self._keys:040x}", "value": 10**18}
            outputs.append(Due("window:w", place | {"id": f"{number}:{index}", "log_index": index, "args": args}))
        writes = self._table.writes
        began = process_time()
        self._operator.apply([*outputs, Watermark("ethereum", "window:w", number, time, False)], UNLIMITED)
        return (process_time() - began) / BLOCK_LOGS * 1e6, self._table.writes - writes


def _compared(title: str, one: FullWindow, other: FullWindow, target: str) -> Iterator[str]:
    rounds = [(one.block(), other.block()) for _ in range(TIMED_BLOCKS)]
    first, second = (median(each[side][0] for each in rounds) for side in (0, 1))
    yield f"{title}: {first:.1f} and {second:.1f} us a log, x{second / first:.2f} (target: {target})"
    yield f"  a checkpoint of one block writes at most {max(cost[1] for each in rounds for cost in each)} rows"


def window_costs(rig: Rig) -> Iterator[str]:
    gc.set_threshold(*GC_THRESHOLDS)
    many = rig.scaled(MANY_KEYS)
    long_enough = many // BLOCK_LOGS * BLOCK_SECONDS
    few = FullWindow(FEW_KEYS // BLOCK_LOGS * BLOCK_SECONDS, FEW_KEYS)
    yield from _compared(f"{FEW_KEYS:,} and {many:,} live keys", few, FullWindow(long_enough, many), "at most 2")
    yield from _compared("a minute and a day", few, FullWindow(rig.scaled(86_400), FEW_KEYS), "the same")


def window_backfill(rig: Rig) -> Iterator[str]:
    workload = Workload(rig.scaled(BACKFILL_LAPS))
    with workload.node() as node:
        plain = workload.on_all_tokens(node, ["trigger.args.value < 0"])
        projects = {"plain": plain, "window of 1h": plain | {"workflows": {"w": windowed("1h", **workload.blocks)}}}
        sides = {name: partial(run_job, rig, node, workload, 0, project) for name, project in projects.items()}
        without, with_window = (yield from in_turns(rig, sides, workload)).values()
    share = without.seconds / with_window.seconds
    yield f"a window by sender over {len(TOKENS)} tokens keeps {share:.2f} of the rate (target: at least 0.5)"
