"""`StorePort` over Postgres. Every write is fenced by the lease's epoch."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict

import msgspec

from rflow.clients.postgres import Connection, Database, fetch_all, fetch_value, named_sql
from rflow.indexer.adapters.lease import Lease
from rflow.indexer.chain import Block
from rflow.indexer.fetch.children import Finds
from rflow.indexer.fetch.log_counts import LogCount
from rflow.indexer.ports import Change, Pin, PinKind, StoredNetwork
from rflow.schemas.records import BackfillRange, Reorg

SQL = named_sql(__file__)


class PostgresStore:
    def __init__(self, database: Database, lease: Lease) -> None:
        self._database = database
        self._lease = lease
        self._fence = lease.fence
        self.epoch = lease.epoch

    async def load(self) -> StoredNetwork:
        async with self._database.connection() as conn:
            names = ("position", "history", "unpublished", "pins", "factories", "children", "log_counts")
            rows = {name: await fetch_all(conn, SQL[name], self._fence) for name in names}
        [(number, block_hash, timestamp, genesis_hash, head, reorg_generation)] = rows["position"]
        children = {factory: Finds(sought, {}) for factory, sought in rows["factories"]}
        for factory, address, created in rows["children"]:
            children[factory].created[address] = created
        return StoredNetwork(
            cursor=None if number is None else Block(number, block_hash, timestamp),
            genesis_hash=genesis_hash,
            history=[Block(*row) for row in rows["history"]],
            reorg_generation=reorg_generation,
            unpublished=[msgspec.json.decode(record, type=Reorg) for (record,) in rows["unpublished"]],
            pins={row[0]: Pin(row[1], row[2], PinKind(row[3]), row[4]) for row in rows["pins"]},
            children=children,
            log_counts=[LogCount(*row) for row in rows["log_counts"]],
            head=head,
            undated_terms=await self.undated_terms(),
        )

    async def pin(self, pins: Mapping[str, Pin]) -> None:
        rows = [
            self._fence | asdict(pin) | {"watch": subscription, "kind": pin.kind.value}
            for subscription, pin in pins.items()
        ]
        async with self.fenced() as conn:
            await conn.cursor().executemany(SQL["pin"], rows)

    async def undated_terms(self) -> list[int]:
        async with self._database.connection() as conn:
            return [terms for (terms,) in await fetch_all(conn, SQL["undated_terms"], self._fence)]

    async def date_terms(self, terms: Sequence[int], first_block: int) -> None:
        async with self.fenced() as conn:
            await conn.execute(SQL["date_terms"], self._fence | {"terms": list(terms), "first_block": first_block})

    async def lower_terms(self, first_block: int) -> None:
        async with self.fenced() as conn:
            await conn.execute(SQL["lower_terms"], self._fence | {"first_block": first_block})

    async def begin(self, change: Change, genesis_hash: str | None, reorg: Reorg | None = None) -> None:
        async with self.fenced() as conn:
            await conn.execute(SQL["forget_history"], self._fence | {"genesis_hash": genesis_hash})
            if reorg:
                await self._take_back(conn, reorg)
            await self._save(conn, change)

    async def save(self, change: Change) -> None:
        async with self._database.transaction() if change.finds else self._database.connection() as conn:
            await self._save(conn, change)

    async def take_back(self, reorg: Reorg, change: Change) -> None:
        async with self.fenced() as conn:
            await self._take_back(conn, reorg)
            await self._save(conn, change)

    async def published(self, reorg: Reorg) -> None:
        async with self.fenced() as conn:
            await conn.execute(SQL["published"], self._fence | {"branch": reorg.reorg_generation})

    async def backfills(self) -> Mapping[str, BackfillRange]:
        async with self._database.connection() as conn:
            rows = await fetch_all(conn, SQL["backfills"], self._fence)
        return {key: msgspec.json.decode(value, type=BackfillRange) for key, value in rows}

    def polled(self) -> None:
        self._lease.polled = True

    @asynccontextmanager
    async def fenced(self) -> AsyncIterator[Connection]:
        async with self._database.transaction() as conn:
            if not await fetch_value(conn, SQL["fence"], self._fence):
                raise self._lease.lost
            yield conn

    async def _save(self, conn: Connection, change: Change) -> None:
        cursor = change.cursor
        blocks = change.blocks
        params = {
            "number": cursor.number,
            "hash": cursor.hash,
            "timestamp": cursor.timestamp,
            "head": change.head,
            "oldest": change.oldest,
            "numbers": [block.number for block in blocks],
            "hashes": [block.hash for block in blocks],
            "timestamps": [block.timestamp for block in blocks],
            "log_counts": msgspec.json.encode(change.log_counts).decode(),
            "oldest_log_count": change.oldest_log_count,
        }
        if not await fetch_value(conn, SQL["save"], self._fence | params):
            raise self._lease.lost
        for factory, finds in change.finds.items():
            found = {"addresses": list(finds.created), "numbers": list(finds.created.values()), "sought": finds.sought}
            await conn.execute(SQL["save_children"], self._fence | found | {"factory": factory})

    async def _take_back(self, conn: Connection, reorg: Reorg) -> None:
        params = {
            "fork": reorg.fork_block,
            "branch": reorg.reorg_generation,
            "record": msgspec.json.encode(reorg).decode(),
        }
        await conn.execute(SQL["take_back"], self._fence | params)
