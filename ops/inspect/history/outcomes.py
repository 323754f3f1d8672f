"""What becomes of a replay's runs: they are shown, compared with what happened, or claimed for real."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, fetch_dicts, fetch_value, named_sql
from rflow.errors import UserError
from rflow.ops.inspect.history.replay import Ranges
from rflow.ops.inspect.status.runs import Run, shown
from rflow.ops.services import Services
from rflow.runtime import health
from rflow.runtime.tasks import together
from rflow.schemas.project import Project
from rflow.schemas.project.loader import restore_workflow
from rflow.schemas.project.workflows import Workflow
from rflow.schemas.runs import NewRun, Status
from rflow.sinks.claims.store import store_changes
from rflow.sinks.engine.rehearsal import Rehearsal
from rflow.sinks.engine.rehearsals import Rehearsals
from rflow.sinks.payments.past.record import allow_runs
from rflow.streams.firings.claims import Changes, Claim, Standing
from rflow.streams.pipeline import Memory

SQL = named_sql(__file__)


def describe_all(project: Project, memory: Memory, waits: Collection[str]) -> list[Run]:
    """The runs wait at the steps whose subscriptions are in `waits`, and compete for their events."""
    rehearsals = Rehearsals(project, memory.parking, waits)
    for run in memory.runs.values():
        rehearsals.add(run)
    for key in memory.orphaned:
        rehearsals.pause(key)
    rehearsals.settle()
    return [_described(memory, run, rehearsals[key]) for key, run in memory.runs.items()]


def describe(project: Project, memory: Memory, run: NewRun) -> Run:
    """Describes one run, without waiting at its `wait_for` steps."""
    rehearsal = Rehearsal(project, run)
    rehearsal.advance()
    return _described(memory, run, rehearsal)


def _described(memory: Memory, run: NewRun, rehearsal: Rehearsal) -> Run:
    status = Status.ORPHANED if run.key in memory.orphaned else rehearsal.status
    what = {"key": run.key, "workflow": run.workflow.name, "status": status.value, "trigger": run.trigger}
    return shown(what | {"events": run.context.get("events"), "steps": rehearsal.reports, "error": run.error})


async def differences(services: Services, workflow: Workflow, ranges: Ranges, memory: Memory) -> list[Run]:
    """Runs that would be `added`, `removed`, or `changed` in what their steps send."""
    project = services.project
    blockless = [key for key, run in memory.runs.items() if "block_number" not in run.trigger]  # a silence with no log
    asked = {"workflow": workflow.name, "ranges": Jsonb(dict(ranges)), "blockless": blockless}
    async with services.database.connection() as conn:
        rows = await fetch_dicts(conn, SQL["happened"], asked)
        stored = dict(await fetch_all(conn, SQL["definitions"], {"workflow": workflow.name}))
    happened = {row.pop("key"): row for row in rows}
    versions = {row["version"] for row in rows} - {workflow.version}
    earlier = {version: _restored(project, workflow.name, stored[version]) for version in versions}
    found = []
    for key, run in memory.runs.items():
        if (row := happened.pop(key, None)) is None:
            found.append(describe(project, memory, run) | {"change": "added"})
        elif row["version"] in earlier:
            then = earlier[row["version"]]
            before = then and describe(project, memory, replace(run, workflow=then))["steps"]
            if (now := describe(project, memory, run))["steps"] != before:
                found.append(now | {"change": "changed", "steps_before": before})
    return found + [shown({"key": key, **row, "change": "removed"}) for key, row in happened.items()]


async def claim_live(
    services: Services, workflow: Workflow, memory: Memory, *, allow_past_payments: bool = False
) -> set[str]:
    """Stores the canonical runs whose keys are all unclaimed, and returns their keys."""
    await services.database.check_settings()
    by_run: dict[str, list[Claim]] = defaultdict(list)
    for claim in (claim for claims in memory.claims.values() for claim in claims.values()):
        by_run[claim.run_key or claim.key].append(claim)
    changes = Changes()
    async with services.database.transaction() as conn:
        taken = await _taken(conn, [claim for claims in by_run.values() for claim in claims])
        for key, claims in by_run.items():
            if all(claim.standing is Standing.CANONICAL and claim.key not in taken for claim in claims):
                changes.added |= {claim.key: claim for claim in claims}
                changes.runs |= {key: memory.runs[key]} if key in memory.runs else {}
        changes.runs = {key: run for key, run in memory.runs.items() if key in changes.runs}
        await store_changes(conn, changes, correlated=workflow.trigger.stateful)
        if allow_past_payments:
            await allow_runs(conn, changes.runs)
    return set(changes.runs)


async def execute(services: Services, keys: set[str]) -> None:
    """Runs a runner until these runs have ended or are waiting."""
    from rflow.sinks.claims.outbox import Outbox
    from rflow.sinks.runner import run_runner
    from rflow.sinks.runner.edits import with_earlier_definitions

    project = services.project
    database = services.database
    kafka = services.kafka
    await kafka.create_topics(())
    async with database.connection() as conn:
        project = await with_earlier_definitions(conn, project)
    workers = [run_runner(project, database, kafka), Outbox(database, kafka).run()]
    await together([_until_none_is_busy(services, keys)], health.CLEAN_UP_SECONDS, beside=workers)


async def _until_none_is_busy(services: Services, keys: set[str]) -> None:
    while True:
        async with services.database.connection() as conn:
            if not await fetch_value(conn, SQL["any_busy"], {"keys": list(keys)}):
                return
        await asyncio.sleep(0.1)


async def _taken(conn: Connection, claims: list[Claim]) -> set[Any]:
    return {key for (key,) in await fetch_all(conn, SQL["taken"], {"claims": Jsonb(claims)})}


def _restored(project: Project, name: str, definition: str) -> Workflow | None:
    with suppress(UserError):
        return restore_workflow(project, name, definition)
    return None
