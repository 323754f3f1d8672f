"""Looks after the runs that are parked in `wait_for`: finds the steps with work to do, and prunes their events."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import psycopg

from rflow.clients import vitals
from rflow.clients.postgres import Connection, Database, fetch_all, fetch_dicts, named_sql
from rflow.schemas.project import Project
from rflow.schemas.steps import WaitFor
from rflow.schemas.workflows import AllTrigger, Workflow
from rflow.sinks.runner.definitions import Definitions
from rflow.sinks.runner.joins import NEVER
from rflow.sinks.runner.journal import run_from
from rflow.sinks.runner.leases import plan_by_index
from rflow.sinks.runner.matching import Pass, end_wait

SQL = named_sql(__file__)

POLL_SECONDS = 0.1
TIDY_SECONDS = 30
# Events are kept this much longer than the oldest trigger that can still want one: a reorg may move a trigger back,
# and a correlation completes only when its slowest network has reached its depth.
MARGIN_SECONDS = 3600
CORRELATION_MARGIN_SECONDS = 86400


class Waits:
    def __init__(
        self, project: Project, database: Database, definitions: Definitions, wake: Callable[[str], None]
    ) -> None:
        self._project = project
        self._database = database
        self._definitions = definitions
        self._wake = wake
        self._loaded_at = datetime.now(UTC)
        self._steps = {
            step.action.watches[0].id: (workflow, step.action)
            for workflow in project.workflows.values()
            for step in workflow.every_step
            if isinstance(step.action, WaitFor)
        }

    async def serve(self) -> None:
        async with self._database.session() as conn:
            await plan_by_index(conn)
            tidy_at = 0.0
            while True:
                with suppress(psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                    if time.monotonic() >= tidy_at:
                        await self._tidy(conn)
                        tidy_at = time.monotonic() + TIDY_SECONDS
                    vitals.well("runner.waits")
                    if not any([await self._match(conn, watch) for watch in await self._busy(conn)]):
                        await asyncio.sleep(POLL_SECONDS if self._steps else TIDY_SECONDS)

    async def _busy(self, conn: Connection) -> list[str]:
        return [row[0] for row in await fetch_all(conn, SQL["busy"], {"watches": list(self._steps), "never": NEVER})]

    async def _match(self, conn: Connection, watch: str) -> bool:
        workflow, wait = self._steps[watch]
        matching = Pass(conn, self._definitions, self._project.redactor, workflow.name, wait)
        async with conn.transaction():
            more = await matching.run()
        if matching.woke:
            self._wake(workflow.name)
        return more

    async def _tidy(self, conn: Connection) -> None:
        watches = {"watches": list(self._steps), "loaded_at": self._loaded_at}
        for row in await fetch_dicts(conn, SQL["stranded"], watches):
            await end_wait(conn, run_from(row), None, "the step has left the project file, so its event is not watched")
        await conn.execute(SQL["prune_unwatched"], watches | {"margin": CORRELATION_MARGIN_SECONDS})
        for watch, (workflow, _) in self._steps.items():
            await conn.execute(SQL["prune"], {"watch": watch, **_triggers(workflow)})


def _triggers(workflow: Workflow) -> dict[str, object]:
    trigger = workflow.trigger
    margin = CORRELATION_MARGIN_SECONDS + trigger.within_seconds if isinstance(trigger, AllTrigger) else MARGIN_SECONDS
    return {
        "workflow": workflow.name,
        "networks": [watch.network for watch in workflow.trigger_watches],
        "triggers": [watch.id for watch in workflow.trigger_watches],
        "margin": round(margin),
    }
