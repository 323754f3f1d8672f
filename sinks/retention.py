"""Deletes what has outlived its retention, in small batches and by one worker at a time.

- A claim goes only once a committed floor covers it, and a floor stays below every block that can still fire.
- What stops a second run is a claim, a floor or a poll's state, never the run's row, so a run can go by itself.
- A run stays while a reorg, a returning event or its own follow-up may need it.
"""

import asyncio
from typing import Any

from rflow.clients.postgres import Connection, Database, fetch_all, fetch_value, named_sql
from rflow.runtime import health, metrics
from rflow.schemas.project import Network, Project
from rflow.sinks.tables.layout import escaped_name
from rflow.sinks.tables.writer import registered_tables

SQL = named_sql(__file__)

BATCH_ROWS = 2000
SHORTEST_INTERVAL_SECONDS = 1
LONGEST_INTERVAL_SECONDS = 3600
KAFKA_SEGMENT_SECONDS = 7 * 86400  # Kafka deletes whole segments, so a record can outlive its retention by this much


async def run_retention(project: Project, database: Database) -> None:
    async def keep_pruning() -> None:
        while True:
            async with database.session() as conn:  # closing it frees the lock
                health.healthy("retention")
                if await fetch_value(conn, SQL["take_turn"]):
                    await prune(conn, project)
            await asyncio.sleep(_interval_seconds(project))

    await health.keep_running("retention", keep_pruning)


async def prune(conn: Connection, project: Project) -> None:
    retention = project.retention
    if retention.claims_seconds is not None:
        await _prune_claims(conn, project, retention.claims_seconds)
        await _delete(conn, "orphaned_transactions", SQL["orphaned_transactions"], seconds=retention.claims_seconds)
    if retention.runs_seconds is not None:
        await _prune_runs(conn, project, retention.runs_seconds)
        await _prune_payments(conn, project, retention.runs_seconds)
    if retention.events_seconds is not None:
        await _prune_events(conn, retention.events_seconds)
    await _delete(conn, "reorgs", SQL["reorgs"], seconds=project.kafka.retention_seconds + KAFKA_SEGMENT_SECONDS)


def _interval_seconds(project: Project) -> float:
    tenths = [seconds / 10 for seconds in vars(project.retention).values() if seconds is not None]
    return float(max(SHORTEST_INTERVAL_SECONDS, min([LONGEST_INTERVAL_SECONDS, *tenths])))


def _reorg_windows(project: Project) -> dict[str, Any]:
    """A network that has left the project has the default one."""
    windows = [network.reorg_window for network in project.networks.values()]
    return {"networks": list(project.networks), "windows": windows, "default_window": Network.reorg_window}


async def _prune_claims(conn: Connection, project: Project, seconds: int) -> None:
    current = {
        "workflows": list(project.workflows),
        "watches": [subscription.id for subscription in project.subscriptions],
    }
    await conn.execute(SQL["raise_floors"], {"seconds": seconds, **current, **_reorg_windows(project)})
    for workflow, network, floor in await fetch_all(conn, SQL["floors"]):
        await _delete(conn, "claims", SQL["claims"], workflow=workflow, network=network, floor=floor)


async def _prune_runs(conn: Connection, project: Project, seconds: int) -> None:
    after = 0
    params = {"seconds": seconds, "batch": BATCH_ROWS, **_reorg_windows(project)}
    while after is not None:
        [(deleted, after)] = await fetch_all(conn, SQL["runs"], params | {"after": after})
        metrics.count("rflow_pruned_total", deleted, table="runs")
    await conn.execute(SQL["definitions"], {"current": [workflow.version for workflow in project.workflows.values()]})


async def _prune_payments(conn: Connection, project: Project, seconds: int) -> None:
    """Budgets are sums over the payments, by address, and two signers may share one."""
    budgets = (budget for signer in project.signers.values() for budget in (signer.budget, *signer.token_budgets))
    windows = [budget.window_seconds for budget in budgets if budget]
    if None not in windows:
        await _delete(conn, "payments", SQL["payments"], seconds=max([seconds, *filter(None, windows)]))


async def _prune_events(conn: Connection, seconds: int) -> None:
    for schema, name in await registered_tables(conn):
        await _delete(conn, "events", SQL["events"].format(table=escaped_name(schema, name)), seconds=seconds)
    await _delete(conn, "raw_logs", SQL["raw_logs"], seconds=seconds)


async def _delete(conn: Connection, table: str, sql: str, **params: Any) -> None:
    """Repeats a statement that deletes one batch, until one is not full."""
    deleted = BATCH_ROWS
    while deleted == BATCH_ROWS:
        deleted = (await conn.execute(sql, params | {"batch": BATCH_ROWS})).rowcount
        metrics.count("rflow_pruned_total", deleted, table=table)
