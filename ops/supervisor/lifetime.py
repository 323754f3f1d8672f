"""The supervisor's life between the servers' start and its own end: one session for each edition of the project."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import NoReturn, TypeVar

from rflow.clients.postgres import fetch_value
from rflow.errors import TransientError, UserError
from rflow.ops.lists.sources import read_sources
from rflow.ops.monitoring.address import Address
from rflow.ops.reloading import generations
from rflow.ops.reloading.diff import refuse_past_payments
from rflow.ops.reloading.edition import Edition, prepare
from rflow.ops.reloading.outline import outline_of
from rflow.ops.reloading.reloader import Reloader
from rflow.ops.services import Services, database_of
from rflow.ops.stack import Stack
from rflow.ops.supervisor.deployment import Deployment
from rflow.ops.supervisor.ending import SQL as ENDING_SQL
from rflow.ops.supervisor.session import CLEAN_UP_SECONDS, Lasting, Session
from rflow.ops.supervisor.worker_spec import SUPERVISOR_CONNECTIONS, RunOptions
from rflow.runtime import health
from rflow.runtime.tasks import together
from rflow.schemas.project import Project

log = logging.getLogger("rflow")
T = TypeVar("T")

CONNECT_SECONDS = 4
REVIVE_SECONDS = 3


async def run_supervisor(
    as_loaded: Project, project: Project, options: RunOptions, address: Address | None, stack: Stack
) -> None:
    """`project` is `as_loaded` with the addresses of its embedded servers."""
    services = Services(project, database_of(project, SUPERVISOR_CONNECTIONS))
    database = services.database
    deployment = Deployment(database, services.kafka)

    async def join() -> float:
        await database.check_settings()
        await database.migrate(project.name)
        return await deployment.join()

    async def enter() -> tuple[Edition, Lasting]:
        worked = await prepare(services, clock_ahead_seconds)
        async with database.connection() as conn:
            began = await fetch_value(conn, ENDING_SQL["now"])
            if not options.allow_past_payments and await generations.count_supervisors(conn):
                await refuse_past_payments(conn, project)
            newest = await generations.enter(conn, outline := outline_of(project))
        readings = await read_sources(project, database) if newest.digest == outline.digest else {}
        reloader = Reloader(as_loaded, database, began, watch=options.watch)
        edition = Edition(project, outline, worked, newest, options.allow_past_payments, readings=readings)
        return edition, Lasting(options, database, reloader, began, address)

    clock_ahead_seconds = await _soon(join)
    async with database, AsyncExitStack() as held:
        edition, lasting = await _soon(enter)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lasting.reloader.want_reload)
        held.push_async_callback(lasting.sign_off)
        beside = [lasting.leaving.run(), deployment.keep(), health.keep_running("stack", lambda: _revive(stack))]
        await together([_run_sessions(edition, lasting)], CLEAN_UP_SECONDS, beside=beside)
    log.info("done: every end_block has been reached")


async def _run_sessions(edition: Edition | None, lasting: Lasting) -> None:
    while edition:
        session = Session(edition, lasting)
        gc.collect()  # the collector seldom runs here, and an earlier edition may hold a long list
        try:
            edition = await session.run()
        except UserError as mistake:
            if session.was_ready:
                raise
            if session.edition.previous is None:
                await _withdraw(session.edition, lasting)
                raise
            edition = await lasting.reloader.go_back(session.edition, mistake)


async def _withdraw(edition: Edition, lasting: Lasting) -> None:
    """Lets the processes that this one replaced as it started go back to work."""
    if edition.newest.created_at > lasting.began:
        with suppress(TransientError):
            async with lasting.database.connection() as conn:
                await generations.withdraw(conn, edition.newest)


async def _soon(work: Callable[[], Awaitable[T]]) -> T:
    """A server that is away at the start is more likely a wrong address than an outage, so patience is short."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            return await work()
        except TransientError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.5)


async def _revive(stack: Stack) -> NoReturn:
    while True:
        for name in await asyncio.to_thread(stack.revive):
            log.warning("the embedded %s had died, and has been started again", name)
        health.healthy("stack")
        await asyncio.sleep(REVIVE_SECONDS)
