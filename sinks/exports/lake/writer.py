"""Writes an export's Parquet files, in a thread of its own so that a slow disk or bucket holds up no other export.

A writer stages its files, checks that it still has the export, and then moves them into place. Its successor takes the
export, deletes the staged files, and then looks at the lake. So a writer that was frozen at any point fails either the
check or the move. A delete cannot be fenced like that, so files written after a rewind get names that none had before.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import pyarrow as pa

from rflow.runtime.crash_points import reach
from rflow.runtime.tasks import within
from rflow.schemas.project.exports import Lake, event_label
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Log
from rflow.sinks.exports.destination import Fence, LastRow
from rflow.sinks.exports.lake.folder import EventFolder
from rflow.sinks.exports.lake.storage import LakeStorage, naming_failures

T = TypeVar("T")

LONGEST_CALL_SECONDS = 900.0
COPIED_BYTES_A_SECOND = 2**20  # the larger the last files, the less often they are rewritten
LONGEST_COPYING_PAUSE_SECONDS = 60.0


class LakeWriter:
    def __init__(self, lake: Lake, subscription: Subscription, fence: Fence, rewinds: int) -> None:
        self._rewinds = rewinds
        self.has_rows = False
        self._lake = lake
        self._subscription = subscription
        self._fence = fence
        self._thread = ThreadPoolExecutor(1)
        self._folders: dict[str, EventFolder] = {}  # by `event_label`
        self._labels = {(each.contract, each.event.signature): event_label(each) for each in subscription.sources}
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    async def open(self) -> None:
        def open_folders() -> dict[str, EventFolder]:
            storage = LakeStorage(self._lake)
            network = self._subscription.network
            sources = self._subscription.sources
            return {event_label(each): EventFolder(storage, each, network, self._rewinds) for each in sources}

        self._folders = await self._in_thread(open_folders)

    async def last_rows(self) -> dict[str, LastRow]:
        found = await self._on_each(EventFolder.find_last_row)
        return {label: row for label, row in found.items() if row}

    async def cut(self, block: int) -> None:
        await self._on_each(lambda folder: folder.stage_cut(block))
        await self._publish()

    async def add(self, logs: list[Log]) -> None:
        def convert() -> None:
            by_event = defaultdict(list)
            for log in logs:
                by_event[log.contract, log.signature].append(log)
            for event, of_event in by_event.items():
                folder = self._folders[self._labels[event]]
                folder.add(folder.columns.of_logs(of_event))

        self.has_rows = True
        await self._in_thread(convert)

    async def commit(self) -> dict[int, int]:
        if self.has_rows:
            await self._publish()
            self.has_rows = False
            copied_bytes = sum(folder.copied_bytes for folder in self._folders.values())
            pause = min(copied_bytes / COPIED_BYTES_A_SECOND, LONGEST_COPYING_PAUSE_SECONDS)
            self._due_at = time.monotonic() + max(self._lake.every_seconds, pause)
        return {}

    def close(self) -> None:
        """Does not wait, since the thread may be stuck. The next writer deletes whatever stays staged."""

        def abandon() -> None:
            for folder in self._folders.values():
                with suppress(OSError, pa.ArrowException):
                    folder.abandon()

        self._thread.submit(abandon)
        self._thread.shutdown(wait=False)

    async def _publish(self) -> None:
        await self._on_each(EventFolder.close_draft)
        await self._fence()
        reach("before_export_publish")
        await self._on_each(EventFolder.publish)

    async def _on_each(self, work: Callable[[EventFolder], T]) -> dict[str, T]:
        return await self._in_thread(lambda: {label: work(folder) for label, folder in self._folders.items()})

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def run() -> T:
            with naming_failures(self._lake):
                return work()

        return await within(LONGEST_CALL_SECONDS, asyncio.get_running_loop().run_in_executor(self._thread, run))


@asynccontextmanager
async def open_lake_writer(
    lake: Lake, subscription: Subscription, fence: Fence, rewinds: int = 0
) -> AsyncIterator[LakeWriter]:
    writer = LakeWriter(lake, subscription, fence, rewinds)
    try:
        await writer.open()
        yield writer
    finally:
        writer.close()
