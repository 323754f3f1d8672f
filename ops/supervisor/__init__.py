"""`rflow run`: starts the servers and the workers, watches over them, and decides when to stop.

Nothing here is needed for correctness: any process may be killed at any moment.
"""

import asyncio
import gc
import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn

from rflow.clients import vitals
from rflow.ops.monitoring.address import Address
from rflow.ops.monitoring.reports import Reports
from rflow.ops.services import Services, addressed, database_of
from rflow.ops.stack import Stack
from rflow.ops.supervisor.duties import Duties
from rflow.ops.supervisor.ending import Ending
from rflow.ops.supervisor.worker import STOP_SIGNALS
from rflow.ops.supervisor.workers import keep_alive
from rflow.schemas.errors import Unavailable
from rflow.schemas.project import Project

log = logging.getLogger("rflow")

CONNECT_SECONDS = 4
REVIVE_SECONDS = 3
EXIT_SECONDS = 25  # within the 30 that Kubernetes allows


def supervise(project: Project, duties: Duties, address: Address | None) -> None:
    for warning in project.warnings:
        log.warning("%s", warning)
    _interrupt_on_signals()
    stack = Stack(project.state_folder)
    with suppress(KeyboardInterrupt), ThreadPoolExecutor(1) as background:
        import aiokafka  # noqa: F401  (the stack imports it too, and two threads must not do so at once)

        importing = background.submit(duties.import_components)
        with addressed(project, kafka=True, stack=stack) as complete:
            importing.result()
            background.shutdown()
            gc.freeze()
            gc.enable()
            try:
                asyncio.run(_supervise(complete, duties, address, stack))
            finally:
                _hurry_on_signals()
    log.info("stopped")


def _interrupt_on_signals() -> None:
    def interrupt(*_: object) -> NoReturn:
        _set_deadline()
        _hurry_on_signals()
        raise KeyboardInterrupt

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)


def _hurry_on_signals() -> None:
    """For the time in which the embedded servers are stopping."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: _set_deadline())


def _set_deadline() -> None:
    """Workers die with this process, and the next command adopts a server that is left."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    if not signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.alarm(EXIT_SECONDS)


async def _supervise(project: Project, duties: Duties, address: Address | None, stack: Stack) -> None:
    working = asyncio.create_task(_work(project, duties, address, stack))

    def stop() -> None:
        _set_deadline()
        if not working.cancelling():
            log.info("stopping")
            working.cancel()

    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    try:
        with suppress(asyncio.CancelledError):
            await working
    except ExceptionGroup as errors:
        raise vitals.first_cause(errors) from None


async def _work(project: Project, duties: Duties, address: Address | None, stack: Stack) -> None:
    services = Services(project, database_of(project, size=6))
    await _prepare(services)
    processes = duties.by_process()
    reports = Reports(process.name for process in processes)
    async with services.database:
        ending = await Ending.from_now(services, duties, reports)
        async with asyncio.TaskGroup() as group:
            jobs = [keep_alive(project, process, reports) for process in processes]
            jobs += [_announce(project, duties, reports), vitals.keep_running("stack", lambda: _revive(stack))]
            tasks = [group.create_task(job) for job in jobs]
            await ending.reached()
            for task in tasks:
                task.cancel()


async def _prepare(services: Services) -> None:
    """A server that is away at the start is more likely a wrong address than an outage, so patience is short."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            await services.database.migrate(services.project.name)
            return await services.kafka.create_topics(services.project.watched_networks)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.5)


async def _announce(project: Project, duties: Duties, reports: Reports) -> None:
    await reports.all_started.wait()
    networks = f" on {', '.join(duties.networks)}" if duties.networks else ""
    count = len(project.workflows)
    log.info("ready: %s has %d workflow%s%s", project.name, count, "" if count == 1 else "s", networks)


async def _revive(stack: Stack) -> NoReturn:
    while True:
        vitals.well("stack")
        await asyncio.sleep(REVIVE_SECONDS)
        for name in await asyncio.to_thread(stack.revive):
            log.warning("the embedded %s had died, and has been started again", name)
