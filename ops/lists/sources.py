"""Keeps each list the same as its file, URL or query. One supervisor of a project does this, the longest-running.

A source that fails, or comes back empty, changes nothing and is a problem until it is read again.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn
from urllib.parse import urlsplit

import aiohttp

from rflow.clients import lists
from rflow.clients.http import open_session
from rflow.clients.postgres import Database, DatabaseUnavailable
from rflow.clients.read_only import Limits, MissingTable, run_query
from rflow.errors import PermanentError, RflowError, TransientError, UserError
from rflow.expr import render
from rflow.runtime import health
from rflow.runtime.tasks import together, within
from rflow.schemas.project import Project
from rflow.schemas.project.list_files import MOST_BYTES, read_entries
from rflow.schemas.project.lists import MOST_ENTRIES, ChangingList, EntryForm, ListSource
from rflow.schemas.project.loader.lists import entries_in_file, is_table
from rflow.schemas.tables import table_for

READ_SECONDS = 60
STARTING_SECONDS = 20
RETRY_SECONDS = 15.0
SETTLE_SECONDS = 0.2  # a file that has stayed the same for this long is not in the middle of being written
TICK_SECONDS = 1.0

FileStamp = tuple[int, int, int]


@dataclass(frozen=True)
class SourceReading:
    """A reading of a source, after which the stored list was the same as the source."""

    stamp: FileStamp | None
    changed_at: datetime | None  # of the stored list, which a restore or another generation may change
    ended_at: float  # on the monotonic clock

    def is_current(self, changing: ChangingList, source: ListSource) -> bool:
        if self.changed_at != changing.history.changed_at:
            return False
        if source.file:
            return self.stamp is not None and self.stamp == _stamp(source)
        return time.monotonic() - self.ended_at < source.every_seconds


Readings = Mapping[str, SourceReading | None]  # by list


async def first_reading(project: Project, database: Database) -> None:
    """Gives each list its first version. Without one, `not in` would be true of everything, so a failure is raised."""
    for changing in project.lists.values():
        async with database.connection() as conn:
            if await lists.version_of(conn, changing.name):
                continue
        try:
            entries = await _first_entries(changing, project, database)
        except DatabaseUnavailable:
            raise
        except RflowError as error:
            raise PermanentError(f"{_named(changing)} has never been read, and fails: {error}") from None
        async with database.connection() as conn:
            await lists.change(conn, changing.name, entries, (), changing.source.kind if changing.source else "start")
    async with database.connection() as conn:
        await lists.refresh(conn, project.lists)  # so that the workers share this process's copy


async def _first_entries(changing: ChangingList, project: Project, database: Database) -> set[str]:
    try:
        entries = await _read(changing, changing.source, database) if changing.source else set()
    except MissingTable as error:
        sources = (source for subscription in project.subscriptions for source in subscription.sources)
        coming = (table_for(source.contract, source.event).qualified_name for source in sources)
        if not any(f'"{table}"' in str(error) for table in coming):
            raise
        return set()  # rflow has yet to create and fill that table
    if changing.source and changing.source.url and not entries:
        raise PermanentError("it is empty")
    return entries


async def read_sources(project: Project, database: Database) -> Readings:
    """Reads each source before the workers start, so that no queued run sees a list from before it was edited."""
    readings = {}

    async def read(changing: ChangingList, source: ListSource) -> None:
        with suppress(RflowError, TimeoutError):  # `keep_reading` tries again, and reports it
            readings[changing.name] = await within(STARTING_SECONDS, _store(changing, source, database))

    await together(read(each, each.source) for each in project.lists.values() if each.source)
    return readings


async def keep_reading(project: Project, database: Database, is_senior: Callable[[], bool], readings: Readings) -> None:
    """Goes on from the `readings` that `read_sources` made."""
    async with database.connection() as conn:
        await lists.refresh(conn, project.lists)  # to know whether those still hold
    followers = [
        _follow(each, each.source, database, is_senior, readings.get(name))
        for name, each in project.lists.items()
        if each.source
    ]
    await together([_keep_fresh(project, database), *followers])


async def _keep_fresh(project: Project, database: Database) -> NoReturn:
    """A worker that is forked later then has little to load."""
    while True:
        async with database.connection() as conn:
            await lists.refresh(conn, project.lists)
        health.healthy("lists")
        await asyncio.sleep(RETRY_SECONDS)


async def _follow(
    changing: ChangingList,
    source: ListSource,
    database: Database,
    is_senior: Callable[[], bool],
    last: SourceReading | None,
) -> NoReturn:
    component = f"list {changing.name}"
    while True:
        if not is_senior():
            health.problems.pop(component, None)
            await asyncio.sleep(TICK_SECONDS)
            continue
        began = time.monotonic()
        seconds = source.every_seconds
        try:
            if not (last and last.is_current(changing, source)):
                last = await _store(changing, source, database)
            elif not source.file:
                seconds -= began - last.ended_at
            health.healthy(component)
        except DatabaseUnavailable:
            raise
        except RflowError as error:
            health.unhealthy(component, f"{_named(changing)} keeps its last entries, because {error}")
            last = None
            seconds = max(min(seconds, RETRY_SECONDS), 5 * (time.monotonic() - began))
        await asyncio.sleep(seconds)


async def _store(changing: ChangingList, source: ListSource, database: Database) -> SourceReading | None:
    """Returns None, and stores nothing, if the file changed while it was being read."""
    stamp = _stamp(source)
    entries, _ = await together([_read(changing, source, database), asyncio.sleep(SETTLE_SECONDS, set[str]())])
    if stamp != _stamp(source):
        return None
    if not entries:
        raise PermanentError("it is empty")
    async with database.connection() as conn:
        await lists.refresh(conn, {changing.name: changing})
        current = changing.history.current.keys()
        added = entries.difference(current)
        removed = current - entries if len(current) + len(added) > len(entries) else set()
        if added or removed:
            await lists.change(conn, changing.name, added, removed, source.kind)
            await lists.refresh(conn, {changing.name: changing})
    return SourceReading(stamp, changing.history.changed_at, time.monotonic())


def _stamp(source: ListSource) -> FileStamp | None:
    """Changes when the file does. None for a URL, a query or a file that is missing."""
    try:
        status = source.file.stat() if source.file else None
    except OSError:
        return None
    return status and (status.st_ino, status.st_mtime_ns, status.st_size)


async def _read(changing: ChangingList, source: ListSource, database: Database) -> set[str]:
    if source.file:
        return await asyncio.to_thread(entries_in_file, changing)
    if source.url:
        content = await _download(source.url)
        table = is_table(urlsplit(source.url).path)
        return await asyncio.to_thread(read_entries, content, changing.form, source.column, is_table=table)
    assert source.sql
    rows = await run_query(database, source.sql, (), READ_SECONDS, Limits(MOST_ENTRIES, MOST_BYTES))
    names = list(rows[0]) if rows else []
    chosen = [name for name in names if source.column in (None, name, str(names.index(name) + 1))]
    if rows and len(chosen) != 1:
        raise UserError(f"`column` must name one of its columns: {', '.join(names)}")
    form = changing.form or EntryForm()
    return {form.entry(render(row[chosen[0]])) for row in rows if row[chosen[0]] is not None}


async def _download(url: str) -> bytes:
    async def get() -> bytes:
        async with open_session() as session, session.get(url) as reply:
            if reply.status != 200:
                raise TransientError(f"it is answered with status {reply.status}")
            content = bytearray()
            async for piece in reply.content.iter_any():
                content += piece
                if len(content) > MOST_BYTES:
                    break
            return bytes(content)

    try:
        return await within(READ_SECONDS, get())
    except TimeoutError:
        raise TransientError(f"it is not answered within {READ_SECONDS} s") from None
    except aiohttp.ClientError as error:
        raise TransientError(f"it cannot be fetched: {type(error).__name__}") from None


def _named(changing: ChangingList) -> str:
    source = changing.source
    origin = source and (
        source.file.name if source.file else urlsplit(source.url).hostname if source.url else "a query"
    )
    return f"the list {changing.name}" + (f", from {origin}," if origin else "")
