"""Runs one export on one network. This is the one owner of its commit order.

- The destination is committed first, and the checkpoint after it. A start asks the destination what it holds.
- A reorg above the blocks that were taken is noted in the checkpoint before any row of its branch is written.
- After any error, and after a reorg into blocks that were taken, memory is thrown away and the export starts afresh.
"""

import asyncio
import time
from contextlib import suppress

from rflow.clients.lists import refresh
from rflow.clients.postgres import Database
from rflow.runtime import health, metrics
from rflow.runtime.crash_points import reach
from rflow.runtime.tasks import within
from rflow.schemas.project import Project
from rflow.schemas.project.exports import Export
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Log
from rflow.sinks.exports.cursor import ExportCursor
from rflow.sinks.exports.destination import ExportWriter
from rflow.sinks.exports.expressions import LogEvaluator, component_of
from rflow.sinks.exports.reader import FinalLogs
from rflow.sinks.exports.store import ExportStore

SHORTEST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 0.5
SAVE_SECONDS = 1.0  # how often a position that moves over blocks with no rows is stored
ALIVE_SECONDS = 5.0  # how often an export that keeps up says so
LAST_COMMIT_SECONDS = 4.0


class Exporter:
    def __init__(
        self,
        project: Project,
        export: Export,
        subscription: Subscription,
        database: Database,
        store: ExportStore,
        cursor: ExportCursor,
        reader: FinalLogs,
        writer: ExportWriter,
    ) -> None:
        self._project = project
        self._subscription = subscription
        self._database = database
        self._store = store
        self._cursor = cursor
        self._reader = reader
        self._writer = writer
        self._where = export.where and LogEvaluator(subscription, "where", export.where, "it is exported")
        self._saved_block = cursor.next_block
        self._saved_at = self._alive_at = 0.0
        self._rows = 0  # added since the last commit

    async def run(self) -> None:
        """Returns if a reorg reaches into the blocks that it has taken."""
        cursor = self._cursor
        pause = SHORTEST_PAUSE_SECONDS
        while True:
            horizon = await self._store.horizon()
            if cursor.is_undercut(horizon):
                return
            if cursor.checkpoint.reorg_generation != horizon.reorg_generation:
                cursor.checkpoint.reorg_generation = horizon.reorg_generation
                await self._store.amend(reorg_generation=horizon.reorg_generation)
            before = cursor.next_block
            logs, busy = await self._reader.read(horizon)
            await self._add(logs)
            if self._is_due():
                await self._commit()
            caught_up = cursor.next_block > horizon.last_final(self._subscription)
            if caught_up and not self._writer.has_rows:
                self._note_healthy()
            if caught_up or cursor.next_block > before:
                await self._note_alive()
            pause = SHORTEST_PAUSE_SECONDS if cursor.next_block > before else min(2 * pause, LONGEST_PAUSE_SECONDS)
            if caught_up or not busy:
                await self._rest(pause)

    async def _add(self, logs: list[Log]) -> None:
        if logs and self._project.lists:
            async with self._database.connection() as conn:
                await refresh(conn, self._project.lists)
        if where := self._where:
            logs = [log for log in logs if where.value(log, otherwise=True)]
        if logs:
            self._cursor.note_rows(logs)
            self._rows += len(logs)
            await self._writer.add(logs)

    def _is_due(self) -> bool:
        if self._cursor.next_block == self._saved_block:
            return False
        if self._cursor.finished:
            return True
        return self._writer.is_due if self._writer.has_rows else time.monotonic() - self._saved_at > SAVE_SECONDS

    async def _commit(self) -> None:
        checkpoint = self._cursor.checkpoint
        checkpoint.topic_ends = await self._writer.commit()
        checkpoint.offsets = self._reader.resume_offsets
        if self._rows:
            reach("after_export_write")
        await self._store.save(self._cursor.as_json())
        labels = {"export": self._subscription.owner, "network": self._subscription.network}
        metrics.count("rflow_exported_total", self._rows, **labels)
        self._rows = 0
        self._saved_block = self._cursor.next_block
        self._saved_at = time.monotonic()
        self._note_healthy()

    def _note_healthy(self) -> None:
        """Reading alone is no recovery, or a destination that fails at each commit would seem to come and go."""
        health.healthy(component_of(self._subscription.owner, self._subscription.network))

    async def _note_alive(self) -> None:
        if time.monotonic() - self._alive_at > ALIVE_SECONDS:
            await self._store.amend(moving=True, read_through=self._cursor.next_block - 1)
            self._alive_at = time.monotonic()

    async def _rest(self, seconds: float) -> None:
        """An export that is stopped here writes the rows that it holds. Anywhere else, its next start does."""
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            if self._writer.has_rows:
                with suppress(Exception):
                    await within(LAST_COMMIT_SECONDS, self._commit())
            raise
