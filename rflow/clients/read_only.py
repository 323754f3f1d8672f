"""Runs a user's SQL so that it changes nothing, and turns its rows into the values of expressions."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar

import psycopg
from psycopg.errors import InsufficientPrivilege, InvalidSchemaName, QueryCanceled, UndefinedTable
from psycopg.types.json import Jsonb
from psycopg.types.numeric import Int4

from rflow.clients.postgres import Connection, Database, DatabaseUnavailable, named_sql
from rflow.clients.reader import QueryLogin, forget_if_refused, grant_missing, reader_of
from rflow.errors import PermanentError, TransientError
from rflow.schemas.exact_json import DEEPEST, MOST_DIGITS

SQL = named_sql(__file__)

TIMEOUT_SECONDS = 5
_ADDRESS_OR_HASH = re.compile("0x(?:[0-9a-fA-F]{40}|[0-9a-fA-F]{64})")
# SQLSTATEs that tell of the server and not of the statement: a recovery conflict or deadlock, a full disk, no memory or
# connection to spare, a busy lock, a shutdown, an I/O error, a snapshot that is too old, and an internal error.
_PASSING_STATES = ("080", "40", "53000", "531", "532", "533", "55006", "55P03", "57", "58", "72", "XX")

Row = dict[str, Any]
T = TypeVar("T")


class QueryFailed(PermanentError):
    """Postgres refused the statement, or its result is too large."""


class QueryTimedOut(QueryFailed):
    """The statement ran past its timeout."""


class Denied(QueryFailed):
    """The statement needs a right that the reader role lacks."""


class MissingTable(QueryFailed):
    """The statement names a table that does not exist, which rflow may be about to create."""


@dataclass(frozen=True)
class Limits:
    rows: int
    size_bytes: int


STEP_LIMITS = Limits(rows=10_000, size_bytes=8 * 2**20)  # the output is stored in the run's journal


async def run_query(
    database: Database,
    sql: str,
    args: Sequence[Any] = (),
    timeout_seconds: float = TIMEOUT_SECONDS,
    limits: Limits = STEP_LIMITS,
) -> list[Row]:
    return await in_snapshot(database, lambda conn: fetch_rows(conn, sql, args, limits), timeout_seconds)


def shape(rows: list[Row]) -> Any:
    """Returns a scalar for one cell, an object for one row, an array for several rows, and None for no rows."""
    if len(rows) != 1:
        return rows or None
    return next(iter(rows[0].values())) if len(rows[0]) == 1 else rows[0]


async def in_snapshot(
    database: Database, read: Callable[[Connection], Awaitable[T]], timeout_seconds: float = TIMEOUT_SECONDS
) -> T:
    """Runs `read` as the reader role, in a transaction that cannot write and whose statements all see the same data.

    It runs a second time if the role lacked a right or its login had to be renewed.
    """
    reader = await reader_of(database)
    try:
        async with _snapshot(reader, timeout_seconds) as conn:
            return await read(conn)
    except (Denied, MissingTable):
        await grant_missing(database, reader.role)
    except DatabaseUnavailable as error:
        if not forget_if_refused(database, reader, error):
            raise
    async with _snapshot(await reader_of(database), timeout_seconds) as conn:
        return await read(conn)


@asynccontextmanager
async def _snapshot(reader: QueryLogin, timeout_seconds: float) -> AsyncIterator[Connection]:
    settings = {"timeout": f"{max(1, round(timeout_seconds * 1000))}ms", "search_path": reader.search_path}
    async with reader.database.connection() as conn:
        try:
            async with conn.transaction(force_rollback=True):
                await conn.execute(SQL["forbid_writes"])
                await conn.execute(SQL["configure"], settings)
                yield conn
        except RecursionError:
            raise _too_deep() from None
        except psycopg.Error as error:
            if conn.broken:
                raise
            raise _refusal(error, timeout_seconds) from None
        finally:
            if not conn.closed:
                await conn.execute(SQL["release_locks"])
                await reader.database.join_generation(conn)


async def fetch_rows(conn: Connection, sql: str, args: Sequence[Any], limits: Limits = STEP_LIMITS) -> list[Row]:
    """Runs a query inside `in_snapshot`, and gives up as soon as its result is over the limits."""
    rows: list[Row] = []
    size_bytes = 0
    async with aclosing(stream_rows(conn, sql, args)) as stream:
        async for row, row_bytes in stream:
            size_bytes += row_bytes
            _check_size(len(rows) + 1, size_bytes, limits)
            rows.append(row)
    return rows


async def stream_rows(conn: Connection, sql: str, args: Sequence[Any]) -> AsyncGenerator[tuple[Row, int], None]:
    """Yields each row with its size in bytes. Streaming also makes Postgres refuse a second statement."""
    names: list[str] = []
    cursor = psycopg.AsyncRawCursor(conn)
    stream: Any = cursor.stream(sql, [_argument(arg) for arg in args])
    async with cursor, aclosing(stream):
        async for cells in stream:
            names = names or _distinct([column.name for column in cursor.description or ()])
            yield dict(zip(names, map(_value, cells), strict=True)), _size_bytes(cursor.pgresult)


async def allow_slow_reading(conn: Connection) -> None:
    """For rows that go to a pipe, whose reader may pause. It lasts for the transaction."""
    await conn.execute(SQL["wait_for_reader"])


def last_column_names(conn: Connection) -> list[str]:
    """The columns of the query that was just streamed. psycopg gives none for a stream without rows."""
    result = conn.pgconn.describe_prepared(b"")
    return _distinct([(result.fname(column) or b"").decode() for column in range(result.nfields)])


def _refusal(error: psycopg.Error, timeout_seconds: float) -> QueryFailed | TransientError:
    reason = error.diag.message_primary or str(error)
    match error:
        case UndefinedTable() | InvalidSchemaName() if "does not exist" in reason:
            return MissingTable(f"{reason}; `rflow tables` lists the tables that rflow has created so far")
        case InsufficientPrivilege():
            return Denied(f"the query failed: {reason}. Queries may only read data, and not `rflow.payments.signed`")
        case QueryCanceled():
            return QueryTimedOut(f"the query did not finish within {timeout_seconds:g}s: {reason}")
    if (error.sqlstate or "").startswith(_PASSING_STATES):
        return TransientError(f"the database could not run the query just now: {reason}")
    hint = error.diag.message_hint
    return QueryFailed(f"the query failed: {reason}" + (f". {hint}" if hint else ""))


def _too_deep() -> QueryFailed:
    return QueryFailed(f"the query's result is nested more than {DEEPEST} levels deep: cast the column to text")


def _size_bytes(result: Any) -> int:
    return sum(len(result.get_value(0, column) or b"") for column in range(result.nfields))


def _check_size(rows: int, size_bytes: int, limits: Limits) -> None:
    if rows > limits.rows:
        raise QueryFailed(f"the query returns more than {limits.rows:,} rows: add a LIMIT, or aggregate them")
    if size_bytes > limits.size_bytes:
        raise QueryFailed(f"the query returns more than {limits.size_bytes:,} bytes: select fewer rows or columns")


def _distinct(wanted: list[str]) -> list[str]:
    """A second `sum` becomes `sum_2`, so that no cell is lost."""
    names: list[str] = []
    for own in wanted:
        name = own
        number = 1
        while name in names or (name != own and name in wanted):
            number += 1
            name = f"{own}_{number}"
        names.append(name)
    return names


def _argument(value: Any) -> Any:
    """Gives a value the type that Postgres would give it as a literal."""
    match value:
        case bool():
            return value
        case int() if abs(value) < 2**31:
            return Int4(value)
        case str() if _ADDRESS_OR_HASH.fullmatch(value):
            return value.lower()  # as the event tables hold it
        case str():
            return value.replace("\0", "\ufffd")
        case dict():
            return Jsonb(value)
        case list():
            return _array(value)
    return value


def _array(items: list[Any]) -> Any:
    kinds = {type(item) for item in items if item is not None}
    if kinds == {int, Decimal}:
        return [None if item is None else Decimal(item) for item in items]
    if kinds == {str}:
        return [_argument(item) for item in items]
    return Jsonb(items) if len(kinds) > 1 or kinds & {dict, list} else items


def _value(cell: Any, depth: int = 0) -> Any:
    match cell:
        case None | bool() | int() | str():
            return cell
        case float() | Decimal():
            return _number(Decimal(str(cell)))
        case timedelta():
            return _number(Decimal(cell // timedelta(microseconds=1)) / 10**6)
        case date() | time():
            return cell.isoformat()
        case bytes():
            return "0x" + cell.hex()
        case list() | tuple() | dict() if depth >= DEEPEST - 2:  # the rows and the row are two more levels
            raise _too_deep()
        case list() | tuple():
            return [_value(item, depth + 1) for item in cell]
        case dict():
            return {key: _value(item, depth + 1) for key, item in cell.items()}
    return str(cell)


def _number(number: Decimal) -> int | Decimal | str:
    if not number.is_finite():
        return str(number)
    if abs(number.adjusted()) >= MOST_DIGITS and number:
        raise QueryFailed(f"the query returns a number of more than {MOST_DIGITS:,} digits")
    return int(number) if number == number.to_integral_value() else number
