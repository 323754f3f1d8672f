"""Stores one network's logs in the event tables.

- Everything happens in the caller's transaction, so rows commit with its checkpoint.
- A log is stored once, however often and by however many workers it is written.
- Nothing that a contract emits can make a write fail.
- Tables are taken in the order of their names, so that workers do not deadlock over them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from psycopg.errors import UniqueViolation
from psycopg.sql import SQL, Composed, Identifier

from rflow.abi import Event
from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.errors import PermanentError, UserError
from rflow.schemas.project.subscriptions import Source
from rflow.schemas.records import Log, RawLog, Undecoded
from rflow.schemas.tables import Table, table_for
from rflow.sinks.tables.layout import escaped_name, identifier, lay_out
from rflow.sinks.tables.rows import RowWriter, row_writer

QUERIES = named_sql(__file__)
ROWS_AT_ONCE = 200  # Postgres stores these while the next are turned into text


@dataclass(frozen=True)
class _TableTarget:
    contract: str
    event: Event
    table: Table
    copy: Composed
    rows: RowWriter


_Batches = list[tuple[_TableTarget, list[Log]]]


class EventTables:
    def __init__(self, sources: Iterable[Source]) -> None:
        targets = [_target(*pair) for pair in dict.fromkeys((source.contract, source.event) for source in sources)]
        targets.sort(key=lambda target: (target.table.schema, target.table.name))
        _refuse_shared_tables(targets)
        self._targets = {(target.contract, target.event.signature): target for target in targets}

    async def prepare(self, conn: Connection) -> None:
        await conn.execute(QUERIES["lock_layout"])
        for target in self._targets.values():
            await lay_out(conn, target.table)
            names = (target.table.schema, target.table.name)
            await conn.execute(QUERIES["register"], (*names, target.contract, target.event.declaration))

    async def write(self, conn: Connection, logs: Sequence[Log], *, fresh: bool) -> None:
        """Stores the logs that are not stored yet.

        `fresh` skips the check for existing rows, and a wrong `fresh` only costs a retry.
        """
        batches = self._batches(logs)
        pending = batches if fresh else await _unstored(conn, batches)
        while pending and (violation := await _attempt(conn, pending)):
            attempted = pending
            pending = await _unstored(conn, pending)
            if pending == attempted:
                raise PermanentError(f"drop the unique index that refuses logs in an event table: {violation}")
        await _keep_raw(conn, [_raw_row(log, log.raw) for _, batch in batches for log in batch if log.raw])

    async def set_aside(self, conn: Connection, undecoded: Sequence[Undecoded]) -> None:
        await _keep_raw(conn, [_raw_row(log, log.raw) for log in undecoded])

    async def roll_back(self, conn: Connection, network: str, fork_block: int) -> None:
        """`fork_block` is the last block that stays."""
        for schema, name in [*await registered_tables(conn), ("rflow", "raw_logs")]:
            params = {"network": network, "fork_block": fork_block, "schema": schema, "name": name}
            await conn.execute(QUERIES["delete_orphans"].format(table=escaped_name(schema, name)), params)

    def _batches(self, logs: Sequence[Log]) -> _Batches:
        grouped = defaultdict(list)
        for log in logs:
            grouped[log.contract, log.signature].append(log)
        return [(target, grouped[key]) for key, target in self._targets.items() if key in grouped]


async def registered_tables(conn: Connection) -> list[tuple[str, str]]:
    """The schema and name of every event table, also of contracts that have left the project."""
    return await fetch_all(conn, QUERIES["registered"])


def _target(contract: str, event: Event) -> _TableTarget:
    table = table_for(contract, event)
    columns = SQL(", ").join(Identifier(column.name) for column in table.columns)
    copy = SQL(QUERIES["copy_rows"]).format(table=identifier(table), columns=columns)
    return _TableTarget(contract, event, table, copy, row_writer(table))


def _refuse_shared_tables(in_order: list[_TableTarget]) -> None:
    for first, second in pairwise(in_order):
        if (shared := first.table.qualified_name) == second.table.qualified_name:
            raise UserError(
                f"contracts {first.contract} and {second.contract} would share the table {shared}: rename one"
            )


async def _attempt(conn: Connection, batches: _Batches) -> str | None:
    """Stores all the rows, or stores none and returns Postgres's message about the duplicate key."""
    # conn.transaction() would commit by itself if the caller's transaction had not run a statement yet.
    await conn.execute(QUERIES["begin_attempt"])
    violation = None
    try:
        for target, logs in batches:
            async with conn.cursor() as cursor, cursor.copy(target.copy) as copy:
                for first in range(0, len(logs), ROWS_AT_ONCE):
                    await copy.write(target.rows(logs[first : first + ROWS_AT_ONCE]))
    except UniqueViolation as error:
        violation = error.diag.message_primary or str(error)
        await conn.execute(QUERIES["undo_attempt"])
    await conn.execute(QUERIES["end_attempt"])
    return violation


async def _unstored(conn: Connection, batches: _Batches) -> _Batches:
    remaining = []
    for target, logs in batches:
        by_key = {(log.block_number, log.log_index, log.tx_hash): log for log in logs}
        table = target.table
        query = QUERIES["stored_keys"].format(table=escaped_name(table.schema, table.name), position=table.position)
        for key in await fetch_all(conn, query, (logs[0].network, list({log.block_number for log in logs}))):
            by_key.pop(key, None)
        if by_key:
            remaining.append((target, list(by_key.values())))
    return remaining


async def _keep_raw(conn: Connection, rows: list[tuple[object, ...]]) -> None:
    if rows:
        async with conn.cursor() as cursor:
            await cursor.executemany(QUERIES["keep_raw"], rows)


def _raw_row(log: Log | Undecoded, raw: RawLog) -> tuple[object, ...]:
    what = (log.network, log.block_number, log.id, log.contract, log.signature, log.address)
    how = (isinstance(log, Log), _storable(log.flaw or ""), list(map(_storable, raw.topics)), _storable(raw.data))
    return (*what, log.tx_hash, log.log_index, log.block_hash, *how)


def _storable(text: str) -> str:
    return text.replace("\0", "\ufffd")
