"""The stored items of one run's `for_each` step. An item's end is written by the journal."""

from collections import deque
from collections.abc import Sequence

import msgspec
from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, Database, fetch_all, fetch_value, named_sql
from rflow.schemas.json_parts import array_parts
from rflow.sinks.engine.items import StepItem
from rflow.sinks.engine.progress import JournalEntry

SQL = named_sql(__file__)

PAGE_ITEMS = 32
MOST_OUTPUT_BYTES = 16 * 2**20  # of all items together


class StoredItems:
    def __init__(self, database: Database, run_key: str, step: str) -> None:
        self.step = step
        self._database = database
        self._params = {"run_key": run_key, "step": step}
        self._page: deque[StepItem] = deque()
        self._next_index = 0

    async def count(self) -> int:
        """Above zero at the step's beginning only if the run has been retried."""
        async with self._database.connection() as conn:
            return int(await fetch_value(conn, SQL["count"], self._params))

    async def store(self, conn: Connection, items: Sequence[StepItem]) -> None:
        for part in array_parts(items):
            await conn.execute(SQL["store"], self._params | {"items": Jsonb(part)})

    async def current(self) -> StepItem | None:
        """The first item that has not ended."""
        if not self._page:
            async with self._database.connection() as conn:
                page = {"first": self._next_index, "limit": PAGE_ITEMS}
                self._page.extend(StepItem(*row) for row in await fetch_all(conn, SQL["left"], self._params | page))
        return self._page[0] if self._page else None

    def advance(self) -> None:
        """Call it once the current item's end is committed."""
        self._next_index = self._page.popleft().index + 1

    async def ended(self) -> tuple[list[JournalEntry], bool]:
        """The entries of the items that have ended, and whether they have their outputs, which may be too large."""
        async with self._database.connection() as conn:
            fit = await fetch_value(conn, SQL["output_bytes"], self._params) <= MOST_OUTPUT_BYTES
            rows = await fetch_all(conn, SQL["ended"], self._params | {"without": [] if fit else ["output", "sealed"]})
        return [msgspec.convert(entry, JournalEntry) for (entry,) in rows], fit
