"""What rflow's own processes use: over a long backfill, behind a stalled database, and with nothing to do."""

import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import psycopg

from tests.bench.jobs import core_seconds, family
from tests.bench.latency import LARGE_UNITS, large_transfers
from tests.bench.throughput import BACKFILL_LAPS, describe, run_backfill
from tests.bench.trials import Rig, query, transfer_tables
from tests.bench.workload import FIRST_BLOCK, LAP_BLOCKS, TOKENS, WHALE_UNITS, Workload, network

STALL_SECONDS = 15
IDLE_SECONDS = 60
SETTLE_SECONDS = 5
BLOCKS_COUNTED = 5  # as many as Ethereum makes in that time


def growth(rig: Rig) -> Iterator[str]:
    small = Workload(rig.scaled(BACKFILL_LAPS))
    usages = []
    for workload in (small, Workload(10 * small.laps)):
        with workload.node() as node:
            usages.append(run_backfill(rig, node, workload))
        yield describe("rflow", usages[-1], workload)
    yield f"time for ten times the logs: x{usages[1].seconds / usages[0].seconds:.1f} (target: at most 11)"
    yield f"peak memory: {usages[1].peak_megabytes:.0f} MB (target: under 1,000)"


def stalls(rig: Rig) -> Iterator[str]:
    workload, tables = Workload(rig.scaled(BACKFILL_LAPS)), transfer_tables(TOKENS)
    with workload.node() as node, rig.trial() as trial, trial.rflow(workload.backfill(node), node.process.pid) as job:
        job.until(lambda: trial.receiver.count, "its first webhook")
        with _frozen(rig.pids["postgres"]):
            job.observe(rig.scaled(STALL_SECONDS))
        yield f"peak memory with Postgres frozen: {job.peak_megabytes:.0f} MB"
        with psycopg.connect(trial.database_url) as conn:
            conn.execute(query("lock_table", table=tables[0]))
            job.observe(rig.scaled(STALL_SECONDS))
        yield f"then with an event table locked while the indexer runs ahead: {job.peak_megabytes:.0f} MB"
        yield f"then through the backlog: {job.finish().peak_megabytes:.0f} MB (target: under 1,000)"
        trial.check_rows(workload, tables)
        trial.check_deliveries(workload.usdc_over(WHALE_UNITS))


def idle(rig: Rig) -> Iterator[str]:
    """On Ethereum's default settings."""
    seconds, blocks = rig.scaled(IDLE_SECONDS), rig.scaled(BLOCKS_COUNTED)
    with (
        Workload(2).node(head=FIRST_BLOCK + LAP_BLOCKS - 1) as node,
        rig.trial() as trial,
        trial.rflow(large_transfers(network(node)), node.process.pid) as job,
    ):
        job.until(lambda: trial.receiver.count >= Workload(1).usdc_over(LARGE_UNITS), "the head")
        job.observe(SETTLE_SECONDS)
        used, calls = core_seconds(job.pid), node.calls()
        job.observe(seconds)
        used, calls = core_seconds(job.pid) - used, node.calls() - calls
        yield f"idle: {used / seconds:.1%} of a core (target: under 5%), {job.peak_megabytes:.0f} MB"
        yield f"calls in {seconds} s with no block: {_listed(calls)}"
        calls = node.calls()
        for _ in range(blocks):
            node.rpc("replay_advance")
            job.observe(seconds / blocks)
        yield f"calls in {seconds} s with {blocks} blocks: {_listed(node.calls() - calls)}"


def _listed(calls: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in calls.items())


@contextmanager
def _frozen(pid: int) -> Iterator[None]:
    def tell_all(number: signal.Signals) -> None:
        for process in family(pid):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    try:
        tell_all(signal.SIGSTOP)
        yield
    finally:
        tell_all(signal.SIGCONT)
