"""Keeps a network's exports running, each by itself, and brings each back to where its destination is at a start."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager, suppress
from importlib.util import find_spec

from rflow.clients.kafka import Kafka
from rflow.clients.postgres import Database
from rflow.errors import PermanentError, TransientError
from rflow.runtime import health
from rflow.runtime.tasks import together
from rflow.schemas.project import Project
from rflow.schemas.project.exports import Export, FinalTopic
from rflow.schemas.project.loader.exports import NEEDS_PYARROW
from rflow.schemas.project.subscriptions import Subscription
from rflow.sinks.exports import mending
from rflow.sinks.exports.checkpoint import ExportCheckpoint
from rflow.sinks.exports.cursor import ExportCursor
from rflow.sinks.exports.destination import ExportWriter
from rflow.sinks.exports.exporter import Exporter
from rflow.sinks.exports.expressions import component_of
from rflow.sinks.exports.feed import open_feed
from rflow.sinks.exports.reader import FinalLogs
from rflow.sinks.exports.refill import Refill
from rflow.sinks.exports.store import Beginning, ExportStore, ExportTakenOver
from rflow.sinks.exports.topic import open_topic_writer

log = logging.getLogger("rflow")

WAITING_SECONDS = 0.3
STOPPED_SECONDS = 1.0


async def run_exports(project: Project, network: str, database: Database, kafka: Kafka) -> None:
    services = [
        ExportService(project, export, subscription, database, kafka)
        for export in project.exports.values()
        if (subscription := export.on(network))
    ]
    health.healthy(f"export/{network}")
    await together([service.run() for service in services], clean_up_seconds=None)


class ExportService:
    def __init__(
        self, project: Project, export: Export, subscription: Subscription, database: Database, kafka: Kafka
    ) -> None:
        self._project = project
        self._export = export
        self._subscription = subscription
        self._network = subscription.network
        self._database = database
        self._kafka = kafka
        self._component = component_of(export.name, subscription.network)

    async def run(self) -> None:
        health.started[self._component] = True  # one that cannot start is a problem, but delays no start or reload
        await health.keep_running(self._component, self._keep_exporting)

    async def _keep_exporting(self) -> None:
        """Errors are given the export's name, since a message about a folder or a topic does not show it."""
        failing = f"export {self._export.name} of {self._network} is not being written"
        window = self._project.networks[self._network].reorg_window
        try:
            while True:
                with suppress(ExportTakenOver):
                    await self._one_life(ExportStore(self._database, self._export, self._subscription, window))
                await asyncio.sleep(WAITING_SECONDS)
        except TimeoutError:
            raise TransientError(f"{failing}: {self._export.destination} does not answer") from None
        except TransientError as error:
            raise TransientError(f"{failing}: {error}") from None
        except PermanentError as error:
            raise PermanentError(f"{failing}: {error}") from None

    async def _one_life(self, store: ExportStore) -> None:
        while (beginning := await store.beginning()) is None:
            await asyncio.sleep(WAITING_SECONDS)
        checkpoint, redo_from = await store.take()
        live, catchup = self._kafka.topics.logs(self._network), self._kafka.topics.catchup(self._network)
        if not checkpoint.events and self._subscription.start == "latest":  # spares it the whole topic's past
            checkpoint.offsets = await store.sink_offsets(live)
        checkpoint.rewinds += redo_from is not None
        cursor = ExportCursor(self._subscription, checkpoint, beginning.start_block)
        refill = Refill(self._database, self._subscription)
        await refill.withdraw()
        async with self._open_writer(store, checkpoint) as writer:
            if not await self._recover(store, cursor, writer, beginning, redo_from):
                return await self._stand_still(store, cursor)
            await self._kafka.create_topics([self._network])
            async with (
                open_feed(self._kafka, live, checkpoint.offsets.get(live, 0), beginning.first_epoch) as new,
                open_feed(self._kafka, catchup, checkpoint.offsets.get(catchup, 0), beginning.first_epoch) as old,
            ):
                reader = FinalLogs(self._subscription, cursor, new, old, refill)
                parts = (self._database, store, cursor, reader, writer)
                await Exporter(self._project, self._export, self._subscription, *parts).run()

    def _open_writer(
        self, store: ExportStore, checkpoint: ExportCheckpoint
    ) -> AbstractAsyncContextManager[ExportWriter]:
        destination = self._export.destination
        if isinstance(destination, FinalTopic):
            return open_topic_writer(self._kafka, destination, self._subscription, checkpoint.topic_ends)
        if not find_spec("pyarrow"):
            raise PermanentError(NEEDS_PYARROW)
        from rflow.sinks.exports.lake.writer import open_lake_writer

        return open_lake_writer(destination, self._subscription, store.amend, checkpoint.rewinds)

    async def _recover(
        self, store: ExportStore, cursor: ExportCursor, writer: ExportWriter, beginning: Beginning, redo: int | None
    ) -> bool:
        """Makes the checkpoint agree with the destination and with the reorgs. Returns False if rows are wrong."""
        export, network, start = self._export, self._network, beginning.start_block
        if redo is not None:
            await writer.cut(redo := cursor.rewind_target(redo))
        cursor.adopt(last_rows := await writer.last_rows())
        if isinstance(export.destination, FinalTopic):
            cursor.follow_renames()
        elif redo is None and (lacking := cursor.lacking_in(last_rows)):
            log.warning("%s", mending.of_missing_files(export, network, lacking[0], start))
        if redo is not None:
            cursor.go_back(redo)
            log.info("export %s: %s is written again from block %d", export.name, network, cursor.next_block)
        if (refetched := cursor.apply_reorgs(await store.horizon())) is not None:
            log.warning("%s", mending.after_refetch(export, network, refetched))
        wrong_from = cursor.checkpoint.wrong_from
        stopped = None if wrong_from is None else mending.after_deep_reorg(export, network, wrong_from, cursor.last_row)
        cursor.checkpoint.topic_ends = await writer.commit()
        await store.save(cursor.as_json(), stopped)
        late = mending.of_missing_history(export, network, start, cursor.first_block)
        health.report(f"{self._component}/history", late if start < cursor.first_block else None)
        if stopped:
            health.unhealthy(self._component, stopped)
        return not stopped

    async def _stand_still(self, store: ExportStore, cursor: ExportCursor) -> None:
        """Waits for `rflow rewind --export`, which raises the epoch, or for another reorg, which may reach deeper."""
        while not cursor.is_undercut(await store.horizon()):
            await store.amend()
            await asyncio.sleep(STOPPED_SECONDS)
