"""Runs one edition of the project: its workers, its monitor and its HTTP server. Or stands by, with no workers."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from rflow.clients.postgres import Database
from rflow.errors import PermanentError
from rflow.ops.inspect.status.problems import Account
from rflow.ops.lists.sources import keep_reading
from rflow.ops.monitoring.address import Address
from rflow.ops.monitoring.alerts import Alerts
from rflow.ops.monitoring.heartbeat import keep_pinging
from rflow.ops.monitoring.monitor import Monitor, sign_off
from rflow.ops.monitoring.progress import ProgressDisplay
from rflow.ops.monitoring.reports import WorkerReports
from rflow.ops.monitoring.server import serving
from rflow.ops.reloading import generations
from rflow.ops.reloading.edition import Edition
from rflow.ops.reloading.reloader import Reloader
from rflow.ops.services import Services
from rflow.ops.supervisor.components import Component
from rflow.ops.supervisor.earlier import keep_workers
from rflow.ops.supervisor.ending import StopCondition
from rflow.ops.supervisor.worker_spec import RunOptions
from rflow.ops.supervisor.workers import STOP_SECONDS
from rflow.runtime import health
from rflow.runtime.tasks import LateTasks, first_of, is_set_within
from rflow.sinks.payments.past.record import record_terms
from rflow.sinks.runner.edits import start_new_waits

log = logging.getLogger("rflow")

CLEAN_UP_SECONDS = STOP_SECONDS + 2
STARTING_SECONDS = 20  # how long `rflow reload` waits to see every part at work
STANDBY = "standby"
TAKEOVER = "takeover"


@dataclass
class Lasting:
    """What outlives a reload."""

    options: RunOptions
    database: Database
    reloader: Reloader
    began: datetime
    address: Address | None
    reports: WorkerReports = field(default_factory=lambda: WorkerReports(()))
    leaving: LateTasks = field(default_factory=LateTasks)  # runners, which finish their steps beside their successors
    reporter: str = field(default_factory=lambda: secrets.token_hex(8))

    async def sign_off(self) -> None:
        await sign_off(self.database, self.reporter)


class Session:
    def __init__(self, edition: Edition, lasting: Lasting) -> None:
        self.edition = edition
        self.was_ready = False
        self._lasting = lasting
        self._services = Services(edition.project, lasting.database)
        self._spec = lasting.options.spec_for(edition.worked, edition.outline.digest, edition.allow_past_payments)
        if edition.stands_by:
            self._spec = replace(self._spec, roles=frozenset(), networks=())
        roles = [role.value for role in self._spec.roles]
        read = self._spec.topics_read(self._services.kafka.topics)
        self._monitor = Monitor(self._services, lasting.reports, roles, self._spec.networks, read, lasting.reporter)
        self._alerts = Alerts(self._monitor, lasting.began)

    async def run(self) -> Edition | None:
        """Returns the edition to run next, or None if the project's work is done."""
        lasting = self._lasting
        lasting.reports.expect(process.name for process in self._spec.by_process())
        async with AsyncExitStack() as held:
            progress = ProgressDisplay()
            held.callback(progress.clear)
            held.callback(health.forget_all_but, ("stack", "deployment"))
            if lasting.address:
                lasting.address = await held.enter_async_context(serving(self._monitor, lasting.address))
            ends = [
                lasting.reloader.next_edition(self.edition),
                *([] if self.edition.stands_by else [self._conclude()]),
            ]
            own = [self._report_standby()] if self.edition.stands_by else [self._work(), self._announce()]
            return await first_of(ends, CLEAN_UP_SECONDS, beside=[*own, *self._subscribers(progress)])

    async def _work(self) -> None:
        await health.keep_running(TAKEOVER, self._take_over)
        await keep_workers(
            self._services, self.edition.worked, self._spec, self._lasting.reports, self._lasting.leaving
        )

    async def _take_over(self) -> None:
        """Nothing of an older generation matches an event once this one's payment terms are recorded."""
        project = self.edition.project
        fenced = Database(self._lasting.database.url, fence=(self.edition.outline.digest, generations.WORKERS))
        async with fenced.session() as conn:
            await generations.fence(conn, generations.WORKERS)
            await record_terms(conn, project, allow_past_payments=self.edition.allow_past_payments)
            await start_new_waits(conn, self.edition.worked)
        health.healthy(TAKEOVER)

    async def _end_old_runners(self) -> None:
        async with self._lasting.database.connection() as conn:
            await generations.fence(conn, generations.RUNNERS)
        health.healthy("old runners")

    async def _announce(self) -> None:
        edition = self.edition
        started = self._lasting.reports.all_started
        detail = f"generation {edition.newest.number} is at work"
        if not await is_set_within(STARTING_SECONDS, started):
            detail += f", but not all of it has started: {'; '.join(self._monitor.problems)}"
        await self._lasting.reloader.answer(edition.request, detail, reloaded=True)
        await started.wait()
        self.was_ready = True
        await self._monitor.renew()  # so that `/readyz` and `ls` no longer say that it is starting
        networks = f" on {', '.join(self._spec.networks)}" if self._spec.networks else ""
        count = len(edition.project.workflows)
        workflows = f"{count} workflow{'s' * (count != 1)}"
        log.info(
            "ready: %s has %s%s, as generation %d", edition.project.name, workflows, networks, edition.newest.number
        )

    async def _report_standby(self) -> None:
        newest = self.edition.newest
        problem = (
            f"a process on {socket.gethostname()} stands by, because its project file is older than generation "
            f"{newest.number}, which {newest.host} put to work at {newest.created_at:%Y-%m-%d %H:%M:%S} UTC. "
            "Give it that file or stop it. To go back to its file, run `rflow reload` there"
        )
        health.unhealthy(STANDBY, problem)

    async def _judge(self, account: Account) -> None:
        """An older file would name problems that the project no longer has, so it speaks only if nothing else does."""
        if not (self.edition.stands_by and any(each.is_alive and each.roles for each in account.reporters)):
            await self._alerts.judge(account)

    def _subscribers(self, progress: ProgressDisplay) -> Iterator[Component]:
        monitor = self._monitor
        project = self.edition.project
        listeners = (lambda _: progress.show(monitor.networks), self._judge)
        yield health.keep_running("monitor", partial(monitor.follow_account, *listeners))
        if self._alerts.channels:
            yield health.keep_running("alerts", self._alerts.run)
        if self.edition.stands_by:
            return
        yield health.keep_running("old runners", self._end_old_runners)
        if self._lasting.address:
            yield health.keep_running("topic monitor", monitor.follow_topics)
        if url := project.health.heartbeat_url:
            yield health.keep_running("heartbeat", partial(keep_pinging, monitor, url))
        if project.lists:
            database = self._lasting.database
            reading = partial(keep_reading, project, database, lambda: monitor.is_senior, self.edition.readings)
            yield health.keep_running("lists", reading)

    async def _conclude(self) -> None:
        began = max(self._lasting.began, self.edition.newest.created_at)
        ending = StopCondition(self._services, self._spec, self._lasting.reports, began)
        if self._lasting.options.watch:
            await asyncio.Event().wait()  # the next save may give it more to do
        if halted := await ending.reached():
            await self._alerts.drain()
            raise PermanentError("\n".join(halted))
