"""Inside a worker process.

A worker is a fork of the supervisor. It closes every descriptor that it inherited, the stack's locks among them, and
never returns into the supervisor's frames, so none of the supervisor's objects is used or finalized here.
"""

import asyncio
import ctypes
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import msgspec

from rflow.errors import UserError
from rflow.ops.monitoring.reports import WorkerReport
from rflow.ops.services import Services, database_of
from rflow.ops.supervisor.components import Components
from rflow.ops.supervisor.worker_spec import WorkerSpec
from rflow.runtime import health, metrics
from rflow.runtime.tasks import LateTasks, together
from rflow.schemas.project import Project

log = logging.getLogger("rflow")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
REPORT_SECONDS = 0.5
LARGEST_ASSIGNMENT_BYTES = 1024 * 1024
PR_SET_PDEATHSIG = 1


def become_worker(project: Project, spec: WorkerSpec, line: socket.socket) -> NoReturn:
    status = 1
    try:
        _leave_supervisor(line.fileno())
        import uvloop

        uvloop.new_event_loop().run_until_complete(_work(project, spec, line))
        status = 0
    except BaseException:
        log.exception("the %s worker hit a bug", spec.name)
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


def _leave_supervisor(line: int) -> None:
    if sys.platform == "linux":  # elsewhere, and if the supervisor is gone already, the next report fails
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    gc.freeze()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor too, which stops its workers
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.closerange(3, line)
    os.closerange(line + 1, os.sysconf("SC_OPEN_MAX"))
    for inherited in (metrics.counters, health.problems, health.started):
        inherited.clear()


async def _work(project: Project, spec: WorkerSpec, line: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=line, limit=LARGEST_ASSIGNMENT_BYTES)
    working = asyncio.create_task(_run_components(project, spec, reader, writer))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: working.cancelling() or working.cancel())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        with suppress(asyncio.CancelledError):
            await working
    except UserError as error:
        writer.write(replace(WorkerReport.of_this_process(), mistake=str(error)).encode())
        writer.close()
        await writer.wait_closed()


async def _run_components(
    project: Project, spec: WorkerSpec, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async with database_of(project, spec.pool_size, spec.fence) as database:
        components = Components(spec, Services(project, database))
        networks = LateTasks()
        health.started[f"{spec.name} worker"] = False
        beside = [*components.lasting(), networks.run(), _follow_assignments(reader, spec, components, networks)]
        # Clean-up needs no limit here, since the supervisor kills a worker that takes too long to stop.
        await together([_keep_reporting(writer)], clean_up_seconds=None, beside=beside)


async def _follow_assignments(
    reader: asyncio.StreamReader, spec: WorkerSpec, components: Components, tasks: LateTasks
) -> None:
    """Starts and stops networks as the supervisor says. Each line lists all the networks that this worker is to run."""
    running: dict[str, tuple[str, asyncio.Task[None]]] = {}
    while line := await reader.readline():
        networks = msgspec.json.decode(line, type=list[str])
        await together([_stop(*running.pop(name)) for name in list(running) if name not in networks])
        for network in networks:
            if network not in running:
                name, component = components.of_network(network)
                health.started[name] = False
                running[network] = name, tasks.start(component)
        health.started[f"{spec.name} worker"] = True


async def _stop(component: str, task: asyncio.Task[None]) -> None:
    """Stops a network's component, and forgets its health and that of its parts."""
    task.cancel()
    await asyncio.wait([task])
    for known in (health.problems, health.started):
        for name in [name for name in known if f"{name}/".startswith(f"{component}/")]:
            del known[name]


async def _keep_reporting(writer: asyncio.StreamWriter) -> NoReturn:
    """Reports come from the event loop, so their absence shows that it is blocked."""
    pause = 0.05  # quick at first, so that being ready is known at once
    while True:
        await asyncio.sleep(pause)
        pause = min(pause * 1.1, REPORT_SECONDS)
        try:
            writer.write(WorkerReport.of_this_process().encode())
            await writer.drain()
        except (OSError, RuntimeError):
            os._exit(1)
