"""`ListsPort` over Postgres. Its writes are fenced by the lease's epoch."""

from collections.abc import Mapping, Sequence

from rflow.clients.lists import refresh
from rflow.clients.postgres import Database, fetch_all, named_sql
from rflow.indexer.adapters.store import PostgresStore
from rflow.indexer.ports import ListStart, UndatedVersion
from rflow.schemas.project.lists import ChangingList

SQL = named_sql(__file__)


class PostgresLists:
    def __init__(self, database: Database, store: PostgresStore, network: str, lists: Mapping[str, ChangingList]):
        self._database = database
        self._store = store
        self._lists = lists
        self._scope = {"network": network, "lists": list(lists)}

    async def undated(self) -> list[UndatedVersion]:
        async with self._database.connection() as conn:
            return [UndatedVersion(*row) for row in await fetch_all(conn, SQL["undated"], self._scope)]

    async def record(self, starts: Sequence[ListStart]) -> None:
        async with self._store.fenced() as conn:
            await conn.execute(SQL["lock"])
            await conn.cursor().executemany(SQL["start"], [self._scope | start._asdict() for start in starts])
        async with self._database.connection() as conn:
            await refresh(conn, self._lists)

    async def lower(self, first_block: int) -> None:
        async with self._store.fenced() as conn:
            await conn.execute(SQL["lock"])
            await conn.execute(SQL["lower"], self._scope | {"first_block": first_block})
