"""How long the dashboard's requests take when the journal is large."""

import json
import re
import time
from collections.abc import Iterator
from statistics import median
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

import psycopg

from rflow.ops.bench.latency import LARGE_UNITS, large_transfers
from rflow.ops.bench.trials import Rig, expect, query
from rflow.ops.bench.workload import FIRST_BLOCK, LAP_BLOCKS, Workload, network
from rflow.ops.dashboard.search import PAGE_ROWS

RUNS = 1_000_000
ONE = "a transaction"


def dashboard(rig: Rig) -> Iterator[str]:
    copies, real = rig.scaled(RUNS), Workload(1).usdc_over(LARGE_UNITS)
    with Workload(1).node(head=FIRST_BLOCK + LAP_BLOCKS - 1) as node, rig.trial() as trial:
        project = large_transfers(network(node))
        with trial.rflow(project, node.process.pid) as job:
            job.until(lambda: trial.receiver.count >= real, "the head")
        with psycopg.connect(trial.database_url, autocommit=True) as conn:
            conn.execute(query("copy_run"), [copies])
            conn.execute(query("vacuum"))
        with trial.rflow(project, node.process.pid) as job:
            job.until(lambda: "ready" in job.log, "being ready")
            [url] = re.findall(r"serving on (\S+)", job.log)
            milliseconds, counts = _timed(url, "workflows")
            expect("runs", sum(sum(row["runs"].values()) for row in counts["rows"]), copies + real)
            yield f"{copies:,} runs counted by workflow and status: {milliseconds:.0f} ms"
            for what, search in _searches(_timed(url, "runs")[1]["runs"][0]["key"], copies).items():
                trials = [_timed(url, "runs", **search) for _ in range(rig.rounds)]
                expect(f"runs for {what}", len(trials[0][1]["runs"]), 1 if what == ONE else PAGE_ROWS)
                yield f"{what}: {median(took for took, _ in trials):.0f} ms"


def _searches(key: str, copies: int) -> dict[str, dict[str, object]]:
    return {
        "the first page": {},
        "a page half-way down": {"before": copies // 2},
        ONE: {"q": key.split(":")[3]},
        "one workflow's failures": {"workflow": "flow3", "status": "failed"},
        "failures under a short key": {"q": "event:flow", "status": "failed"},
    }


def _timed(url: str, name: str, **search: object) -> tuple[float, Any]:
    began = time.monotonic()
    with urlopen(f"{url}/api/{name}?{urlencode(search)}") as reply:
        answer = json.load(reply)
    return (time.monotonic() - began) * 1000, answer
