"""Writes to the rows of leased runs.

- Every write names the epoch of its lease, and changes nothing if the row has another.
- A write stays queued until Postgres has answered it, through any outage. Sending it twice is harmless.
- A write never changes the status of a run that has been ended from outside, but it still records the steps.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import psycopg
from msgspec import Struct

from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.schemas import exact_json
from rflow.schemas.exact_json import Unstorable
from rflow.schemas.runs import Status
from rflow.sinks.engine.progress import JournalEntry, Run

SQL = named_sql(__file__)

_SAVE_WITH_ITEMS = SQL["with_items"].replace("{save}", SQL["save"])

BATCH_BYTES = 16 * 2**20
_REFUSALS = (psycopg.DataError, psycopg.errors.ProgramLimitExceeded, psycopg.errors.StatementTooComplex)


class Write(Struct, omit_defaults=True):
    """An update to a leased run's row. Any status other than `running` releases the lease."""

    key: str
    epoch: int
    steps: list[JournalEntry] | None  # None: they are unchanged
    status: Status
    error: str | None = None
    sleep_seconds: float | None = None
    awaits: str | None = None
    item: JournalEntry | None = None  # an item of a `for_each` step that has ended


@dataclass(frozen=True, slots=True)
class Row:
    """A run's row after a write. `trigger` and `context` are returned only for a run that continues with new steps."""

    status: str
    paused: bool  # by a reorg, or with its workflow
    trigger: dict[str, Any] | None
    context: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class _QueuedWrite:
    lease: tuple[str, int]
    encoded: bytes
    has_item: bool
    answer: asyncio.Future[Row | None]


class Journal:
    """Commits the writes of many runs together: whatever has gathered while the last commit was under way."""

    def __init__(self, on_write: Callable[[], None]) -> None:
        self._queue: list[_QueuedWrite] = []
        self._on_write = on_write

    def __len__(self) -> int:
        return len(self._queue)

    async def save(self, write: Write) -> Row | None:
        """Waits until the write is committed. Returns the row, or None if the lease has been lost."""
        answer: asyncio.Future[Row | None] = asyncio.get_running_loop().create_future()
        self._queue.append(_QueuedWrite((write.key, write.epoch), _encoded(write), write.item is not None, answer))
        self._on_write()
        return await asyncio.shield(answer)

    async def flush(self, conn: Connection) -> None:
        if batch := self._batch():
            await self._commit(conn, batch)

    def _batch(self) -> list[_QueuedWrite]:
        size_bytes = 0
        for count, queued in enumerate(self._queue):
            if size_bytes > BATCH_BYTES:
                return self._queue[:count]
            size_bytes += len(queued.encoded)
        return self._queue[:]

    async def _commit(self, conn: Connection, batch: list[_QueuedWrite]) -> None:
        """Commits `batch`, the front of the queue. If Postgres refuses it, halves it until the bad write is found."""
        try:
            rows = await _save_all(conn, [queued.encoded for queued in batch], any(each.has_item for each in batch))
        except _REFUSALS as error:
            if len(batch) == 1:
                return self._queue.pop(0).answer.set_exception(_unstorable(error))
            await self._commit(conn, batch[: len(batch) // 2])
            return await self._commit(conn, batch[len(batch) // 2 :])
        del self._queue[: len(batch)]
        for queued in batch:
            queued.answer.set_result(rows.get(queued.lease))


async def save_in(conn: Connection, write: Write) -> Row | None:
    """Makes the write part of the caller's transaction."""
    return (await _save_all(conn, [_encoded(write)], write.item is not None)).get((write.key, write.epoch))


def _encoded(write: Write) -> bytes:
    try:
        return exact_json.dumps(write)
    except (ValueError, TypeError, RecursionError) as error:
        raise Unstorable(f"the step's result cannot be stored: {error}") from None


def _unstorable(error: psycopg.Error) -> Unstorable:
    return Unstorable(f"the step's result cannot be stored: {error.diag.message_primary}")


def run_from(row: dict[str, Any]) -> Run:
    return msgspec.convert(row, Run)


async def _save_all(conn: Connection, encoded: Sequence[bytes], with_items: bool) -> dict[tuple[str, int], Row]:
    writes = (b"[" + b",".join(encoded) + b"]").decode()
    rows = await fetch_all(conn, _SAVE_WITH_ITEMS if with_items else SQL["save"], {"writes": writes})
    return {(key, epoch): Row(*row) for key, epoch, *row in rows}
