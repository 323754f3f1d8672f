"""`rflow run`: starts the servers and the workers, watches over them, and decides when to stop.

Nothing here is needed for correctness: any process may be killed at any moment.
"""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn

from rflow.ops.monitoring.address import Address
from rflow.ops.services import addressed
from rflow.ops.stack import Stack
from rflow.ops.supervisor.lifetime import run_supervisor
from rflow.ops.supervisor.session import CLEAN_UP_SECONDS
from rflow.ops.supervisor.worker import STOP_SIGNALS
from rflow.ops.supervisor.worker_spec import RunOptions
from rflow.runtime.tasks import together
from rflow.schemas.project import Project

log = logging.getLogger("rflow")

EXIT_SECONDS = 25  # within the 30 that Kubernetes allows


def supervise(project: Project, options: RunOptions, address: Address | None) -> None:
    for warning in project.warnings:
        log.warning("%s", warning)
    _interrupt_on_signals()
    stack = Stack(project.state_folder)
    with suppress(KeyboardInterrupt), ThreadPoolExecutor(1) as background:
        importing = background.submit(options.import_components)
        with addressed(project, kafka=True, stack=stack) as complete:
            importing.result()
            background.shutdown()
            gc.freeze()
            try:
                asyncio.run(_supervise(run_supervisor(project, complete, options, address, stack)))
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
    """Handles the signals that come while the embedded servers are stopping."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: _set_deadline())


def _set_deadline() -> None:
    """Limits how long stopping may take.

    Exiting early is safe: workers die with this process, and the next command adopts any server left running.
    """
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    if not signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.alarm(EXIT_SECONDS)


async def _supervise(work: Awaitable[None]) -> None:
    working = asyncio.create_task(together([work], CLEAN_UP_SECONDS))

    def stop() -> None:
        _set_deadline()
        if not working.cancelling():
            log.info("stopping")
            working.cancel()

    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await working
