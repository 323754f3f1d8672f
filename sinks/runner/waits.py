"""Looks after the runs that are parked in `wait_for`: finds the steps with work to do, and prunes their events."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import psycopg

from rflow.clients.postgres import Connection, Database, fetch_all, fetch_dicts, named_sql
from rflow.runtime import health
from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import Purpose
from rflow.schemas.project.workflows import Workflow
from rflow.sinks.runner.definitions import Definitions
from rflow.sinks.runner.leases import plan_by_index
from rflow.sinks.runner.matching import UNWATCHED, Pass, SliceSize
from rflow.sinks.runner.parked import ParkedRuns
from rflow.streams.waits.rules import ENDED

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
        self._runs = ParkedRuns(definitions, project.redactor)
        self._wake = wake
        self._loaded_at = datetime.now(UTC)
        self._steps = project.waits
        self._slice_sizes = {subscription: SliceSize() for subscription in self._steps}

    async def serve(self) -> None:
        async with self._database.session() as conn:
            await plan_by_index(conn)
            tidy_at = 0.0
            while True:
                with suppress(psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                    if time.monotonic() >= tidy_at:
                        await self._tidy(conn)
                        tidy_at = time.monotonic() + TIDY_SECONDS
                    health.healthy("runner.waits")
                    if not any([await self._match(conn, subscription) for subscription in await self._busy(conn)]):
                        await asyncio.sleep(POLL_SECONDS if self._steps else TIDY_SECONDS)

    async def _busy(self, conn: Connection) -> list[str]:
        params = {"watches": list(self._steps), "ended": ENDED}
        return [subscription for (subscription,) in await fetch_all(conn, SQL["busy"], params)]

    async def _match(self, conn: Connection, subscription: str) -> bool:
        step = self._steps[subscription]
        size = self._slice_sizes[subscription]
        matching = Pass(conn, self._runs, self._project.redactor, step, size, self._project.lists)
        async with conn.transaction():
            more = await matching.run()
        if matching.woke:
            self._wake(step.workflow)
        return more

    async def _tidy(self, conn: Connection) -> None:
        self._runs.forget()
        subscriptions = {"watches": list(self._steps)}
        await conn.execute(SQL["drop_backlogs"], subscriptions)
        await conn.execute(SQL["prune_unwatched"], subscriptions | {"margin": CORRELATION_MARGIN_SECONDS})
        for subscription, step in self._steps.items():
            versions = {"versions": list(step.versions), "unwatched": UNWATCHED}
            await conn.execute(SQL["watch_again"], {"watch": subscription, **versions})
            triggers = _triggers(step.workflow, self._project.workflows.get(step.workflow))
            await conn.execute(SQL["prune"], {"watch": subscription, **triggers})
        health.report("runner.unwatched", await self._unwatched(conn))
        health.report("runner.paused", await self._paused_for_good(conn))

    async def _unwatched(self, conn: Connection) -> str | None:
        """Describes a run that waits for an event that no subscription fetches, if there is one.

        This happens when a failed run is retried after an edit: its definition was not needed when rflow started.
        """
        params = {"watches": list(self._steps), "unwatched": UNWATCHED, "loaded_at": self._loaded_at}
        for row in await fetch_dicts(conn, SQL["unwatched"], params):
            if await self._runs.parse(conn, row):
                return (
                    f"the run {row['key']} waits for an event of an earlier definition of '{row['workflow']}', which "
                    "is not being watched. If this lasts, use `rflow reload`, or use `rflow runs cancel`"
                )
        return None

    async def _paused_for_good(self, conn: Connection) -> str | None:
        """Describes a run that a reorg has paused and that no subscription can resume, if there is one."""
        subscriptions = (
            subscription
            for subscription in self._project.subscriptions
            if subscription.purpose not in (Purpose.WAIT, Purpose.INDEX)
        )
        triggers = [f"{subscription.owner}:{subscription.network}" for subscription in subscriptions]
        params = {"triggers": triggers, "loaded_at": self._loaded_at}
        for workflow, network, key in await fetch_all(conn, SQL["paused_for_good"], params):
            return (
                f"a reorg has paused the run {key}, and '{workflow}' no longer watches {network}. Put the workflow "
                "and the network back until the event has settled, or use `rflow runs cancel`"
            )
        return None


def _triggers(name: str, workflow: Workflow | None) -> dict[str, object]:
    """`workflow` is None if it has left the project."""
    trigger, subscriptions = (workflow.trigger, workflow.trigger_subscriptions) if workflow else (None, ())
    margin = (
        CORRELATION_MARGIN_SECONDS + trigger.longest_hold_seconds() if trigger and trigger.stateful else MARGIN_SECONDS
    )
    return {
        "workflow": name,
        "networks": [subscription.network for subscription in subscriptions],
        "triggers": [subscription.id for subscription in subscriptions],
        "margin": round(margin),
    }
