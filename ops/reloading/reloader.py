"""Decides when one `rflow run` moves on to another edition of the project, and when it stands by.

- A file that cannot be loaded or prepared changes nothing.
- A process that a newer generation has replaced never takes over by itself, since that would undo an edit.
- One that was started with an older file does, once the newest has had no process for a while. That is a rollback.
"""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import datetime

from rflow.clients.postgres import Connection, Database
from rflow.errors import RflowError, TransientError, UserError
from rflow.ops.lists.sources import read_sources
from rflow.ops.logs import harmless
from rflow.ops.reloading import generations, requests
from rflow.ops.reloading.diff import refuse_past_payments
from rflow.ops.reloading.edition import Edition, load_again, prepare
from rflow.ops.reloading.generations import Generation
from rflow.ops.reloading.outline import outline_of
from rflow.ops.reloading.requests import ReloadRequest
from rflow.ops.reloading.watching import FileWatch
from rflow.ops.services import Services
from rflow.schemas.project import Project

log = logging.getLogger("rflow")

TICK_SECONDS = 0.25
CHECK_SECONDS = 2.0  # a notification usually comes first
RETRY_SECONDS = 1.0
ROLLBACK_SECONDS = 10.0


class Reloader:
    def __init__(self, as_loaded: Project, database: Database, started_at: datetime, *, watch: bool) -> None:
        """`started_at` is on the database's clock."""
        self._as_loaded = as_loaded
        self._database = database
        self._last_request_at = started_at
        self._files = FileWatch(as_loaded)
        self._watches = watch
        self._wanted = False
        self._has_worked = False

    def want_reload(self) -> None:
        """For SIGHUP."""
        self._wanted = True

    async def next_edition(self, edition: Edition) -> Edition:
        """Returns when this process is to run something else than `edition`."""
        self._has_worked = self._has_worked or not edition.stands_by
        while True:
            with suppress(TransientError):  # the monitor reports the database
                async with self._database.session() as conn:
                    await generations.announce(conn, edition.outline.digest)
                    return await self._await_change(conn, edition)
            await asyncio.sleep(RETRY_SECONDS)

    async def answer(self, request: ReloadRequest | None, detail: str, *, reloaded: bool) -> None:
        if request:
            with suppress(TransientError):  # the command then says that no answer came
                async with self._database.connection() as conn:
                    await requests.answer(conn, request, detail, reloaded=reloaded)

    async def go_back(self, edition: Edition, mistake: UserError) -> Edition:
        """Returns to the edition before one that a worker has refused."""
        assert edition.previous
        await self._refuse(edition.request, mistake)
        async with self._database.connection() as conn:
            if edition.outline.digest != edition.previous.outline.digest:
                await generations.withdraw(conn, edition.newest)
            return edition.previous.under(await generations.promote(conn, edition.previous.outline))

    async def _await_change(self, conn: Connection, edition: Edition) -> Edition:
        check_at = 0.0
        newest_lived_at = time.monotonic()
        may_have_newest = edition.stands_by  # its files may have been replaced since it read them
        while True:
            saved = (self._watches or edition.stands_by) and self._files.was_saved()
            if self._wanted or (saved and self._watches):
                self._wanted = False
                if changed := await self._reload(conn, edition, None):
                    return changed
            elif (saved or may_have_newest) and (changed := await self._adopt(edition, edition.newest)):
                return changed
            may_have_newest = False
            if time.monotonic() >= check_at:
                check_at = time.monotonic() + CHECK_SECONDS
                if changed := await self._obey(conn, edition) or await self._follow(conn, edition):
                    return changed
                if self._has_worked or await generations.count_supervisors(conn, edition.newest.digest):
                    newest_lived_at = time.monotonic()
                elif time.monotonic() - newest_lived_at > ROLLBACK_SECONDS:
                    log.warning("generation %d has no process left, so this one takes over", edition.newest.number)
                    return edition.under(await generations.promote(conn, edition.outline))
            async for _ in conn.notifies(timeout=TICK_SECONDS, stop_after=1):
                check_at = 0.0

    async def _obey(self, conn: Connection, edition: Edition) -> Edition | None:
        while request := await requests.next_after(conn, self._last_request_at):
            self._last_request_at = request.requested_at
            if changed := await self._reload(conn, edition, request):
                return changed
        return None

    async def _follow(self, conn: Connection, edition: Edition) -> Edition | None:
        """Acts on a generation that another process has added or withdrawn, or that a restore has taken away."""
        newest = await generations.newest(conn)
        if newest == edition.newest:
            return None
        if newest and newest.digest == edition.outline.digest:
            return edition.under(newest)
        if newest is None or newest.created_at < edition.newest.created_at:
            return None if edition.stands_by else edition.under(await generations.promote(conn, edition.outline))
        if edition.previous and newest.digest == edition.previous.outline.digest:
            return edition.previous.under(newest)  # another process has gone back
        if not edition.stands_by and edition.newest.was_withdrawn_for(newest):
            raise UserError("another `rflow run` has refused this project file as it started, and its log says why")
        return await self._adopt(edition, newest) or edition.under(newest)

    async def _adopt(self, edition: Edition, newest: Generation) -> Edition | None:
        """Joins the newest generation if this machine's files are that one by now."""
        with suppress(RflowError):
            project = await load_again(self._as_loaded, edition.project)
            if (outline := outline_of(project)).digest == newest.digest:
                previous = None if edition.stands_by else edition.under(edition.newest)
                return Edition(project, outline, await self._prepare(project), newest, previous=previous)
        return None

    async def _reload(self, conn: Connection, edition: Edition, request: ReloadRequest | None) -> Edition | None:
        allowed = request is not None and request.allow_past_payments
        try:
            project = await load_again(self._as_loaded, edition.project)
            outline = outline_of(project)
            if request and request.digest != outline.digest:
                raise UserError(f"{project.path}, or a variable that it reads, is not the same as for the command")
            if not allowed:
                await refuse_past_payments(conn, project)
            worked = await self._prepare(project)
            readings = await read_sources(project, self._database)
        except RflowError as error:
            await self._refuse(request, error)
            return None
        try:
            newest = await generations.promote(conn, outline)
        except BaseException:
            self._wanted = request is None  # it is tried again once the database is back
            raise
        previous = None if edition.stands_by else edition.under(edition.newest)
        return Edition(project, outline, worked, newest, allowed, request, previous, readings)

    async def _prepare(self, project: Project) -> Project:
        worked = await prepare(Services(project, self._database), clock_ahead_seconds=0)
        self._files.follow(project)
        return worked

    async def _refuse(self, request: ReloadRequest | None, error: RflowError) -> None:
        for line in str(error).splitlines():
            log.error("not reloaded: %s", line)
        await self.answer(request, harmless(str(error)), reloaded=False)
