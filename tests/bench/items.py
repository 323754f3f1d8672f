"""What a `for_each` costs with ten times the items."""

from collections.abc import Iterator
from datetime import datetime
from statistics import median

import psycopg

from rflow.ops.demo.chain import Anvil
from tests.bench.payments import TOKEN_TRANSFER
from tests.bench.trials import Rig, expect
from tests.bench.workload import Json, workflow

FEW, MANY = 100, 1_000
COUNT_ENDED = "SELECT count(finished_at) FROM rflow.runs"
LAST_ENTRY = "SELECT steps -> 1 FROM rflow.runs ORDER BY sequence DESC LIMIT 1"
STEPS = {
    "webhooks": {"notify": {"channel": "hook", "message": "${{ index }}: ${{ steps.rows.output[index].name }}"}},
    "payments": {"send_transaction": {"signer": "payer", "wait_for": "submitted", **TOKEN_TRANSFER}},
}


def items(rig: Rig) -> Iterator[str]:
    few, many = rig.scaled(FEW), rig.scaled(MANY)
    for name, step in STEPS.items():
        _, *seconds = _seconds(rig, step, [3, *[few, many] * rig.rounds])  # the first run warms the runner up
        short, long = median(seconds[::2]), median(seconds[1::2])
        yield f"{name}: {few:,} in {short:.2f} s and {many:,} in {long:.2f} s, x{long / short:.1f} (target: at most 12)"


def _seconds(rig: Rig, step: Json, counts: list[int]) -> list[float]:
    """From the step's beginning to its end. The list is an earlier step's output, so it is in the run's journal."""
    rows = {
        "sql": "SELECT md5(n::text) AS name FROM generate_series(1, $1) AS n",
        "args": ["${{ trigger.args.value }}"],
    }
    steps = [{"id": "rows", "query": rows}, {"for_each": "${{ steps.rows.output }}", **step}]
    entries = []
    with Anvil() as chain, rig.trial() as trial:
        token, requests = chain.deploy("Token"), chain.deploy("Token")
        chain.send(token, "mint", chain.accounts[1], 10**9)
        project = {
            "networks": {"live": {"chain_id": chain.chain_id, "rpc": chain.url}},
            "contracts": {
                name: {"abi": "erc20", "address": each.address}
                for name, each in {"Token": token, "Requests": requests}.items()
            },
            "signers": {"payer": {"private_key": chain.keys[1]}},
            "workflows": {"each": workflow("Requests", None, "live") | {"steps": steps}},
        }
        with trial.rflow(project, chain.process.pid) as job, psycopg.connect(trial.database_url, autocommit=True) as db:
            job.until(lambda: "ready" in job.log, "its start")
            for count in counts:
                chain.send(requests, "mint", chain.accounts[2], count)
                job.until(lambda: db.execute(COUNT_ENDED).fetchone()[0] > len(entries), f"{count} items")
                entries.extend(db.execute(LAST_ENTRY).fetchone())
        paid = int(chain.rpc("eth_getTransactionCount", chain.accounts[1], "pending"), 16)
        expect("effects", trial.receiver.count + paid, sum(counts))
    return [
        (datetime.fromisoformat(each["finished_at"]) - datetime.fromisoformat(each["started_at"])).total_seconds()
        for each in entries
    ]
