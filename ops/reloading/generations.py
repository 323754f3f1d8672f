"""The generations of a project in Postgres, and the fence that keeps an older one from working.

- Only a connection of the newest generation can be opened for a worker, or lease a run.
- A generation starts no worker until the older ones' connections are gone. Those that linger are ended.
- A runner is given longer, to finish its steps in flight. It takes no new run meanwhile.
"""

import asyncio
import socket
import time
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_dicts, fetch_value, named_sql
from rflow.ops.reloading.outline import Outline

SQL = named_sql(__file__)

CHANNEL = "rflow_generations"
# The names of the advisory locks that connections hold, each together with the digest of its generation.
SUPERVISORS = "rflow.supervisor"
WORKERS = "rflow.worker"
RUNNERS = "rflow.draining"
GRACE_SECONDS = {WORKERS: 1.0, RUNNERS: 8.0}
FENCE_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Generation:
    number: int
    digest: str
    host: str
    created_at: datetime

    def was_withdrawn_for(self, newest: "Generation") -> bool:
        """`withdraw` dates the generation before this one a microsecond after it."""
        return newest.number < self.number and newest.created_at == self.created_at + timedelta(microseconds=1)


async def newest(conn: Connection) -> Generation | None:
    return next((Generation(**row) for row in await fetch_dicts(conn, SQL["newest"])), None)


async def newest_outline(conn: Connection) -> Outline | None:
    stored = await fetch_value(conn, SQL["newest_outline"])
    return stored and msgspec.convert(stored, Outline)


async def enter(conn: Connection, outline: Outline) -> Generation:
    """For a process that starts. Returns the newest generation, which is another's if this process must stand by.

    A file that was at work earlier is taken for a leftover of a rolling deploy while a newer one has a process.
    """
    if (found := await newest(conn)) and found.digest != outline.digest:
        is_older = await fetch_value(conn, SQL["is_known"], {"digest": outline.digest})
        if is_older and (await count_supervisors(conn, found.digest) or await fetch_value(conn, SQL["any_at_work"])):
            return found
    return await promote(conn, outline)


async def promote(conn: Connection, outline: Outline) -> Generation:
    """Makes the outline the newest generation, unless it is already."""
    async with conn.transaction():
        await conn.execute(SQL["lock"])
        if (found := await newest(conn)) and found.digest == outline.digest:
            return found
        stored = Jsonb(msgspec.to_builtins(outline))
        params = {"digest": outline.digest, "outline": stored, "host": socket.gethostname()}
        [row] = await fetch_dicts(conn, SQL["add"], params)
        await conn.execute(SQL["notify"], {"channel": CHANNEL})
        return Generation(**row)


async def withdraw(conn: Connection, generation: Generation) -> None:
    await conn.execute(SQL["withdraw"], {"created_at": generation.created_at})
    await conn.execute(SQL["notify"], {"channel": CHANNEL})


async def announce(conn: Connection, digest: str) -> None:
    """Counts this connection as a process with that digest, and lets it hear of generations and reloads."""
    await conn.execute(SQL["hold"], {"lock": SUPERVISORS, "digest": digest})
    await conn.execute(SQL["listen"])


async def count_supervisors(conn: Connection, digest: str | None = None) -> int:
    return int(await fetch_value(conn, SQL["count_holders"], {"lock": SUPERVISORS, "digest": digest}))


async def fence(conn: Connection, lock: str) -> None:
    """Returns once no connection of an older generation holds the lock."""
    deadline = time.monotonic() + GRACE_SECONDS[lock]
    while await fetch_value(conn, SQL["fence"], {"lock": lock, "end": time.monotonic() > deadline}):
        await asyncio.sleep(FENCE_POLL_SECONDS)
