"""Runs the benchmarks named, or all of them, on a Kafka and a Postgres of their own."""

import argparse
import os
import platform
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from rflow.errors import PermanentError, TransientError
from rflow.ops import logs
from rflow.ops.stack import Stack
from tests.bench import (
    changes,
    correlations,
    dashboard,
    exports,
    footprint,
    head,
    hosted,
    items,
    latency,
    networks,
    payments,
    recordings,
    throughput,
    transactions,
    windows,
)
from tests.bench.trials import Rig

BENCHMARKS: dict[str, Callable[[Rig], Iterator[str]]] = {
    "backfill": throughput.backfill,
    "hosted-busy": hosted.busy,
    "hosted-quiet": hosted.quiet,
    "hosted-limited": hosted.limited,
    "workflows": throughput.workflows,
    "webhooks": throughput.webhooks,
    "calls": head.calls,
    "addresses": head.addresses,
    "hosted-latency": head.hosted_latency,
    "transactions": transactions.transactions,
    "latency": latency.latency,
    "busy-latency": latency.busy_latency,
    "parked": latency.parked,
    "start": latency.start,
    "payments": payments.payments,
    "items": items.items,
    "idle": footprint.idle,
    "stalls": footprint.stalls,
    "growth": footprint.growth,
    "networks": networks.networks,
    "spread": networks.spread,
    "dashboard": dashboard.dashboard,
    "correlations": correlations.correlations,
    "window-costs": windows.window_costs,
    "window-backfill": windows.window_backfill,
    "export-backfill": exports.export_backfill,
    "export-memory": exports.export_memory,
    "reload": changes.reload,
    "long-list": changes.long_list,
    "retry": changes.retry,
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--rounds", type=int, default=3, help="trials of each side, of which the median counts")
    parser.add_argument("--scale", type=float, default=1, help="the share of the full size, for a quick look")
    parser.add_argument("--no-envio", action="store_true", help="leave out the comparison with Envio")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}. Choose from: {', '.join(BENCHMARKS)}")
    if not (arguments.rounds > 0 and 0 < arguments.scale <= 100):
        parser.error("--rounds must be above 0, and --scale above 0 and at most 100")
    return arguments


def _run(names: list[str], arguments: argparse.Namespace) -> None:
    machine = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, load {os.getloadavg()[0]:.1f}"
    print(f"{machine}; Python {platform.python_version()}")
    with tempfile.TemporaryDirectory(prefix="rflow-bench-") as scratch:
        stack = Stack(Path(scratch, "stack"))
        with stack.use() as servers:
            assert servers.bootstrap and servers.database_url
            sizes = (arguments.scale, arguments.rounds, not arguments.no_envio)
            rig = Rig(Path(scratch), stack, servers.bootstrap, servers.database_url, stack.pids(), *sizes)
            for name in names:
                print(f"\n{name}", flush=True)
                for line in BENCHMARKS[name](rig):
                    print(f"  {line}", flush=True)


def main() -> None:
    arguments = _arguments()
    logs.configure()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    names = arguments.names or list(BENCHMARKS)
    recorded = recordings.mainnet() == recordings.MAINNET
    print(
        "Data: recorded mainnet blocks" if recorded else f"Data: generated blocks ({recordings.CHAIN} has no recording)"
    )
    try:
        _run(names, arguments)
    except (PermanentError, TransientError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
