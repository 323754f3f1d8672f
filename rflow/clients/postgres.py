"""Postgres: pooled connections whose loss is a `TransientError`, named SQL, and migrations."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import set_json_dumps, set_json_loads
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from rflow import schemas
from rflow.clients.poolers import pooling_mode
from rflow.errors import PermanentError, TransientError, UserError
from rflow.runtime.tasks import within
from rflow.schemas import exact_json

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

CONNECT_SECONDS = 5
# A worker frozen inside a transaction would otherwise keep its row locks from its successor.
IDLE_TRANSACTION_SECONDS = 10
_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "application_name": "rflow",
    "client_encoding": "utf8",
    "connect_timeout": CONNECT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


# SQLSTATEs, beyond psycopg's OperationalError, that tell of the server's state and not of a statement: read-only or a
# standby, a transaction that timed out, rights revoked (as by providers past a quota), and internal errors.
_SERVER_STATES = ("25006", "25P03", "25P04", "42501", "XX")


class DatabaseUnavailable(TransientError):
    """rflow's own database is away or refuses writes. That says nothing about the work that met it."""


def named_sql(module_file: str) -> dict[str, str]:
    """The statements of the `.sql` file beside a module, each headed `-- name: NAME`."""
    sections = Path(module_file).with_suffix(".sql").read_text(encoding="utf-8").split("-- name: ")[1:]
    return {name.strip(): body for name, _, body in (section.partition("\n") for section in sections)}


SQL = named_sql(__file__)
MIGRATIONS = Path(schemas.__file__).with_name("migrations")


class Database:
    """Use it as `async with Database(url) as database`. Connections autocommit outside `transaction()`."""

    def __init__(self, url: str, size: int = 10, fence: tuple[str, str] | None = None) -> None:
        """`fence` is for a worker: the digest of its generation, and the lock that marks its connections."""
        self.url = url
        self.fence = fence
        self.name = _name(url)
        self.size = size
        self.companions = AsyncExitStack()  # whatever is to be closed with the pool
        self._options = _options(url)
        self._lent = 0
        self._probe: asyncio.Task[None] | None = None
        self._pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            url,
            kwargs=self._options,
            min_size=0,
            max_size=size,
            open=False,
            configure=self._configure,
            timeout=30,
            reconnect_timeout=2,  # the pool's own backoff would grow to minutes; callers retry sooner
        )

    async def __aenter__(self) -> Self:
        await self._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._probe:
            self._probe.cancel()
        await self.companions.aclose()
        await self._pool.close(timeout=1)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        with self.naming_outages():
            conn = await self._borrow()
            self._lent += 1
            try:
                yield conn
            except psycopg.errors.ReadOnlySqlTransaction:
                await conn.close()  # it would stay read-only, or on the standby, after the database has recovered
                raise
            finally:
                self._lent -= 1
                lost = conn.closed
                await self._pool.putconn(conn)
                if lost:
                    await self._pool.drain()  # its siblings are probably in the same state

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as conn, conn.transaction():
            yield conn

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """A connection outside the pool, closed afterwards. It needs no `async with Database`."""
        with self.naming_outages():
            conn = await psycopg.AsyncConnection.connect(self.url, **self._options)
            try:
                await self._configure(conn)
                yield conn
            finally:
                await conn.close()

    async def migrate(self, project: str) -> None:
        """Brings the schema up to date, and checks that it is this project's."""
        async with self.session() as conn:
            try:
                async with conn.transaction():
                    await _apply_migrations(conn, self.name)
                    owner = await fetch_value(conn, SQL["owner"])
                    owner = owner or await fetch_value(conn, SQL["claim_database"], {"name": project})
            except psycopg.errors.InsufficientPrivilege as error:
                raise PermanentError(f"{self.name} refuses rflow's schema: {error.diag.message_primary}") from None
        if owner != project:
            raise UserError(
                f"{self.name} holds the runs of the project '{owner}', not '{project}': "
                f"set `name: {owner}`, or give this project a database of its own"
            )

    async def check_settings(self) -> None:
        """Refuses a server on which the guarantees cannot hold."""
        await self._check_pooler()
        async with self.session() as conn:
            [settings] = await fetch_dicts(conn, SQL["server_settings"])
        if faults := list(_faults(**settings)):
            raise PermanentError("\n".join(f"{self.name} has {fault}" for fault in faults))

    async def join_generation(self, conn: Connection) -> None:
        """Refuses a worker whose project has been replaced. Call it again after releasing all advisory locks."""
        if self.fence and not await fetch_value(conn, SQL["join_generation"], self.fence):
            raise DatabaseUnavailable("a newer generation of the project has taken over from this process")

    async def _configure(self, conn: Connection) -> None:
        set_json_dumps(exact_json.dumps, conn)
        set_json_loads(exact_json.loads, conn)
        await conn.execute(SQL["configure"], {"idle": f"{IDLE_TRANSACTION_SECONDS}s"})
        await self.join_generation(conn)

    async def _check_pooler(self) -> None:
        try:
            with self.naming_outages():
                mode = await within(4 * CONNECT_SECONDS, pooling_mode(self.url, self._options))
        except TimeoutError:
            raise DatabaseUnavailable(
                f"{self.name} does not serve two connections at once; if it is a pooler, raise its pool size"
            ) from None
        if mode:
            raise PermanentError(
                f"{self.name} is a pooler, such as PgBouncer, in {mode} mode. rflow's locks do not hold there, so "
                "steps would run twice: connect to Postgres directly, or set `pool_mode = session` for this database"
            )

    async def _borrow(self) -> Connection:
        """Waits for as long as the pool is only busy. The pool hides why it cannot connect, so a probe finds out."""
        while True:
            try:
                return await self._pool.getconn(timeout=1)
            except PoolTimeout:
                if not self._lent:
                    await asyncio.shield(self._shared_probe())

    def _shared_probe(self) -> asyncio.Task[None]:
        """One attempt to connect answers everyone who waits, so fifty waiters do not open fifty connections."""

        async def connect() -> None:
            async with self.session():
                pass

        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(connect())
            self._probe.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._probe

    @contextmanager
    def naming_outages(self) -> Iterator[None]:
        """Turns errors that are about the server, and not about a statement, into `DatabaseUnavailable`."""
        try:
            yield
        except psycopg.Error as error:
            if not _is_outage(error):
                raise
            reason = str(error).splitlines()[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                reason = "it is read-only"
            raise DatabaseUnavailable(f"{self.name} is unavailable: {reason}") from None


async def fetch_all(conn: Connection, sql: str, params: Any = None) -> list[tuple[Any, ...]]:
    return await (await conn.execute(sql, params)).fetchall()


async def fetch_dicts(conn: Connection, sql: str, params: Any = None) -> list[dict[str, Any]]:
    return await (await conn.cursor(row_factory=psycopg.rows.dict_row).execute(sql, params)).fetchall()


async def fetch_value(conn: Connection, sql: str, params: Any = None) -> Any:
    """The first cell, or None if there is no row."""
    row = await (await conn.execute(sql, params)).fetchone()
    return row[0] if row else None


def _is_outage(error: psycopg.Error) -> bool:
    message = error.diag.message_primary or ""
    if isinstance(error, psycopg.errors.UndefinedTable):  # a restore drops rflow's own schema for a while
        return '"rflow.' in message
    if isinstance(error, psycopg.errors.UndefinedFunction | psycopg.errors.InvalidSchemaName):
        return " rflow." in message or '"rflow"' in message
    return isinstance(error, psycopg.OperationalError) or (error.sqlstate or "").startswith(_SERVER_STATES)


def _faults(fsync: str, standbys: str, encoding: str, replication_role: str) -> Iterator[str]:
    if fsync == "off" and not standbys:  # a service that commits to synchronous storage nodes needs no fsync
        yield "`fsync = off`, so a power cut could make it forget runs and payments: set `fsync = on`"
    if encoding not in ("UTF8", "SQL_ASCII"):
        yield f"the encoding {encoding}, which cannot hold every text on a chain: create it with `ENCODING 'UTF8'`"
    if replication_role == "replica":
        yield "`session_replication_role = replica`, which turns off rflow's triggers: set it to `origin`"


def _options(url: str) -> dict[str, Any]:
    """Of several hosts, libpq would take the first that answers, even once it has become a standby."""
    parts = conninfo_to_dict(url)
    chooses = "," in str(parts.get("host", "")) and "target_session_attrs" not in parts
    return _OPTIONS | ({"target_session_attrs": "read-write"} if chooses else {})


def _name(url: str) -> str:
    try:
        parts = conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # its message may quote the password
        raise UserError(
            "the database setting is not a Postgres URL, such as postgresql://user:password@host/db"
        ) from None
    host, port, name = str(parts.get("host", "localhost")), str(parts.get("port", 5432)), str(parts.get("dbname", ""))
    # libpq ends a password at its first `@` or `/`, and takes the rest for the address, which messages quote.
    if re.match("[^/]+@", host) or re.search("[^0-9, ]", port) or re.search("@.*/", name):
        raise UserError("the database's URL is malformed: in a user name or password, write @ as %40 and / as %2F")
    return f"the database at {host}:{port}"


async def _apply_migrations(conn: Connection, name: str) -> None:
    await conn.execute(SQL["lock_migrations"])
    if not await fetch_value(conn, SQL["has_migrations"]):
        await conn.execute(SQL["create_migrations"])
    applied = {row[0] for row in await fetch_all(conn, SQL["applied_migrations"])}
    files = {path.stem: path for path in sorted(MIGRATIONS.glob("*.sql"))}
    if unknown := applied - files.keys():
        raise PermanentError(f"{name} was written by a newer rflow (migration {max(unknown)}): upgrade this one")
    for migration, path in files.items():
        if migration not in applied:
            await conn.execute(path.read_bytes())
            await conn.execute(SQL["record_migration"], {"name": migration})
