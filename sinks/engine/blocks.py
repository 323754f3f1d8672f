"""The earliest block whose state a run may act on.

A node may serve state a little late. A read or a simulation on such state would miss the event that fired the run, or
the transaction that the run has just sent.
"""

from typing import Any

from rflow.clients.postgres import Database, fetch_value, named_sql
from rflow.schemas.project import Network, Project
from rflow.schemas.project.workflows import Handler
from rflow.sinks.engine.progress import Run, awaited_events, kind_of

SQL = named_sql(__file__)


async def earliest_block(project: Project, database: Database, run: Run, network: Network) -> int:
    """The highest block of the run's events and receipts on this network, or 0 if it has none there."""
    numbers = [event["block_number"] for event in _events_seen(project, run) if event["network"] == network.name]
    if any((entry.finished_at or entry.item_count) and kind_of(project, entry).pays for entry in run.steps):
        async with database.connection() as conn:
            params = {"run_key": run.key, "chain_id": network.chain_id}
            numbers.append(await fetch_value(conn, SQL["last_receipt"], params))
    return int(max(numbers, default=0))


def _events_seen(project: Project, run: Run) -> list[dict[str, Any]]:
    """The events of an `on_reorg` run are orphaned, and the new branch may be shorter than theirs."""
    awaited = awaited_events(project, run)
    return awaited if run.handler is Handler.ON_REORG else [*run.events, *awaited]
