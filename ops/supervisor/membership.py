"""Shares the networks with the project's other `rflow run` processes, and tells each worker which are its own.

Each supervisor is a member: once a second it stores what it offers in `rflow.members`, and reads the others' offers.
While the database is away, every worker keeps the networks that it has.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NoReturn

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, Database, fetch_all, named_sql
from rflow.errors import TransientError
from rflow.ops.monitoring.reports import WorkerReports
from rflow.ops.supervisor.shares import Offer, share_out, spread
from rflow.ops.supervisor.worker_spec import NETWORK_COMPONENTS, Role, WorkerSpec
from rflow.runtime import health

log = logging.getLogger("rflow")
SQL = named_sql(__file__)

HEARTBEAT_SECONDS = 1.0
ALIVE_SECONDS = 6.0
PATIENCE_SECONDS = 10.0  # a network that has had a problem here for this long is left to other members
AVOID_SECONDS = 60.0

Offers = Mapping[str, Mapping[str, list[str]]]  # by role: `networks`, and those of them that are `failing`


class Assignment:
    """The networks that one worker is to run now."""

    def __init__(self) -> None:
        self.networks: list[str] = []
        self._known = False
        self._changed = asyncio.Event()

    def set(self, networks: list[str]) -> None:
        if networks != self.networks or not self._known:
            self.networks = networks
            self._known = True
            self._changed.set()

    async def updates(self) -> AsyncIterator[list[str]]:
        """Yields the networks as soon as they are known, and then after each change. It serves one reader at a time."""
        while True:
            self._changed.clear()
            if self._known:
                yield self.networks
            await self._changed.wait()


class Failures:
    """Tracks the components that keep failing here, as on a machine that cannot reach the node or the broker."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}
        self._avoid_until: dict[str, float] = {}

    def note(self, unhealthy: Sequence[str], now: float) -> set[str]:
        """Returns the components that another member should get if it can."""
        self._since = {component: self._since.get(component, now) for component in unhealthy}
        lasting = (component for component, since in self._since.items() if now - since >= PATIENCE_SECONDS)
        self._avoid_until |= dict.fromkeys(lasting, now + AVOID_SECONDS)
        return {component for component, until in self._avoid_until.items() if until > now}


class Membership:
    def __init__(self, database: Database, workers: Sequence[WorkerSpec], reports: WorkerReports) -> None:
        self._database = database
        self._reports = reports
        self._member = secrets.randbits(31)
        self._failures = Failures()
        self._exporters = [worker for worker in workers if worker.exporting]
        others = [worker for worker in workers if not worker.exporting]
        by_role = {role: [worker for worker in others if role in worker.roles] for role in NETWORK_COMPONENTS}
        self._workers = {role: specs for role, specs in by_role.items() if specs}
        self._view: Mapping[int, Offers] | None = None
        self.assignments = {worker.name: Assignment() for worker in workers}
        for worker in workers:
            if worker.roles.isdisjoint(NETWORK_COMPONENTS):
                self.assignments[worker.name].set([])

    async def run(self) -> None:
        if self._workers:
            await health.keep_running("membership", self._take_part)

    async def _take_part(self) -> NoReturn:
        try:
            async with self._database.session() as conn:
                await conn.execute(SQL["lock"], {"member": self._member})
                while True:
                    await self._heartbeat(conn)
                    health.healthy("membership")
                    await asyncio.sleep(HEARTBEAT_SECONDS)
        except TransientError:
            if self._view is None:
                self._assign({self._member: self._offers()})
            raise

    async def _heartbeat(self, conn: Connection) -> None:
        offers = self._offers()
        await conn.execute(SQL["offer"], {"member": self._member, "offers": Jsonb(offers), "seconds": ALIVE_SECONDS})
        view = dict(await fetch_all(conn, SQL["others"], {"member": self._member})) | {self._member: offers}
        if view != self._view:
            self._assign(view)

    def _offers(self) -> Offers:
        failing = self._failures.note(list(self._reports.problems), time.monotonic())
        return {
            role.value: {
                "networks": list(worker.networks),
                "failing": [name for name in worker.networks if f"{NETWORK_COMPONENTS[role]}/{name}" in failing],
            }
            for role, (worker, *_) in self._workers.items()
        }

    def _assign(self, view: Mapping[int, Offers]) -> None:
        for role, workers in self._workers.items():
            owners = share_out([Offer(member, **offers[role]) for member, offers in view.items() if role in offers])
            ours = [network for network in workers[0].networks if owners[network] == self._member]
            self._hand_out(role, ours, workers)
            for worker in self._exporters if role is Role.SINKS else ():  # exports go where their network's sink goes
                self.assignments[worker.name].set([network for network in ours if network in worker.exported])
        self._view = view

    def _hand_out(self, role: Role, networks: list[str], workers: Sequence[WorkerSpec]) -> None:
        assignments = [self.assignments[worker.name] for worker in workers]
        before = [assignment.networks for assignment in assignments]
        had = {name for share in before for name in share} if self._view else set(workers[0].networks)
        if set(networks) != had:
            log.info("this machine's share for the %s role is now: %s", role, ", ".join(networks) or "no network")
        for worker, assignment, share in zip(workers, assignments, spread(networks, before), strict=True):
            assignment.set(share)
            self._reports.assigned[worker.name] = share
