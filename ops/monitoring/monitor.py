"""What the supervisor knows about the whole project, sampled so that a probe never waits for a server.

A sample that could not be renewed is dropped: an outage shows as a problem, never as old numbers.
"""

import asyncio
import math
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import NoReturn

import msgspec

from rflow.clients.kafka import named_partition, partition_name
from rflow.clients.postgres import Connection, Database, named_sql
from rflow.errors import TransientError
from rflow.ops.inspect.status.exports import ExportStatus
from rflow.ops.inspect.status.networks import NetworkStatus
from rflow.ops.inspect.status.problems import (
    ALIVE_SECONDS,
    DATABASE,
    Account,
    Problem,
    merged,
    read_account,
    read_workflow_problems,
)
from rflow.ops.inspect.status.runs import Counts, count_runs
from rflow.ops.inspect.status.topics import end_offsets, read_checkpoints
from rflow.ops.monitoring.own_problems import LagTrends, OwnProblems
from rflow.ops.monitoring.reports import WorkerReports
from rflow.ops.services import Services
from rflow.runtime import health
from rflow.runtime.tasks import within
from rflow.sinks.payments.pauses import Pause

SQL = named_sql(__file__)

NETWORKS_SECONDS = 1
TOPICS_SECONDS = 2
SILENCE_SECONDS = 10
STUCK_SECONDS = 60
SIGN_OFF_SECONDS = 1
OLDEST_SECONDS = 15  # the workflows' problems are read at least this often
COUNTING_SHARE = 0.02  # of the database's time, however many runs there are and however often they are asked for

Listener = Callable[[Account], Awaitable[None]]


class Standstills:
    """Finds checkpoints that do not move although their topic has unread records."""

    def __init__(self) -> None:
        self._since: dict[tuple[str, int], float] = {}

    def note(self, lagging: dict[str, int], now: float) -> None:
        """`lagging` has the checkpoint of each topic that has lag."""
        self._since = {place: self._since.get(place, now) for place in lagging.items()}

    def stuck(self, now: float) -> list[str]:
        return [topic for (topic, _), since in self._since.items() if now - since > STUCK_SECONDS]


class Monitor:
    def __init__(
        self,
        services: Services,
        reports: WorkerReports,
        roles: Collection[str],
        networks: Collection[str],
        read: Collection[str],
        reporter: str | None = None,
    ) -> None:
        """`read` names the topics for whose consumers this supervisor answers. `reporter` is its id across reloads."""
        self.services = services
        self.reports = reports
        self.networks: list[NetworkStatus] = []
        self.exports: list[ExportStatus] = []
        self.pauses: list[Pause] = []
        self.consumer_lag: dict[str, int] = {}
        self.is_senior = False  # of the supervisors at work when the database last answered, this had run longest
        self._id = reporter or secrets.token_hex(8)
        self._roles = sorted(roles)
        self._own = OwnProblems(services.project, services.database.name, services.kafka.name)
        self._shared: list[Problem] = []  # the rest of the account, as last read
        self._of_workflows: list[Problem] = []
        self._of_workflows_expire = -math.inf
        self._lags = LagTrends()
        self._sampling = asyncio.Lock()
        self._network_names = networks
        self._read = read
        self._standstills = Standstills()
        self._counting = asyncio.Lock()
        self._counts: Counts = {}
        self._counts_expire = -math.inf
        self.counted_at = -math.inf  # on the monotonic clock

    @property
    def faults(self) -> list[str]:
        """Returns the problems that a restart might fix."""
        return list(self._stuck_topics().values())

    @property
    def account(self) -> list[Problem]:
        """Every problem of the project. While the database is away, only those of this supervisor are known."""
        return merged([*self._shared, *self._own_problems()])

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem.cause for problem in self.account))

    @property
    def outage(self) -> str:
        """What is wrong with the database, for a caller that knows that something is."""
        known = (problem.cause for problem in self._own_problems() if problem.name == DATABASE)
        return next(known, f"{self.services.database.name} is unavailable: it does not answer")

    def _own_problems(self) -> list[Problem]:
        causes = self.reports.problems | self._stuck_topics() | self._lags.growing
        return self._own.name(causes, self.reports.starting, datetime.now(UTC))

    def _stuck_topics(self) -> dict[str, str]:
        return {
            f"topic {name}": f"{name} has unread records, and its checkpoint has not moved for {STUCK_SECONDS} s"
            for name in self._standstills.stuck(time.monotonic())
            if named_partition(name).topic in self._read
        }

    async def run_counts(self) -> Counts:
        async with self._counting:
            if (began := time.monotonic()) >= self._counts_expire:
                async with self.services.database.connection() as conn:
                    self._counts = await count_runs(conn)
                self.counted_at = began
                self._counts_expire = began + (time.monotonic() - began) / COUNTING_SHARE
        return self._counts

    async def follow_account(self, *listeners: Listener) -> NoReturn:
        while True:
            await self.renew(listeners)
            await asyncio.sleep(NETWORKS_SECONDS)

    async def renew(self, listeners: Iterable[Listener] = ()) -> None:
        """Has a deadline, because a frozen database keeps its connections open and gives no error."""

        async def sample_and_tell() -> None:
            account = await self.sample()
            for listener in listeners:
                await listener(account)

        try:
            await within(SILENCE_SECONDS, sample_and_tell())
            health.problems.pop("monitor", None)
        except (TransientError, TimeoutError) as error:  # not logged, since the workers do that
            self.networks = []
            self.exports = []
            self.pauses = []
            self._shared = []
            silence = f"{self.services.database.name} is unavailable: it does not answer"
            health.problems["monitor"] = str(error) if isinstance(error, TransientError) else silence

    async def sample(self) -> Account:
        """Stores this supervisor's problems for the others, and reads the whole account."""
        async with self._sampling, self.services.database.connection() as conn:
            problems = msgspec.json.encode(self._own_problems()).decode()
            report = {"id": self._id, "roles": self._roles, "problems": problems, "alive_seconds": ALIVE_SECONDS}
            await conn.execute(SQL["report"], report)
            of_workflows = await self._workflow_problems(conn)
            account = await read_account(conn, self.services.project, without=self._id, of_workflows=of_workflows)
            self._shared = account.problems
            self.pauses = account.pauses
            self.exports = account.exports
            self.networks = [status for status in account.networks if status.name in self._network_names]
            present = [each for each in account.reporters if each.is_current or each.id == self._id]
            at_work = [each for each in present if each.roles] or present  # one that stands by has no role
            self.is_senior = bool(at_work) and at_work[0].id == self._id
            for status in self.networks:
                self._lags.note(status.name, status.lag_blocks, time.monotonic())
                await _note_tag(conn, status)
            for each in self.exports:
                lag_blocks = None if each.stopped else each.lag_blocks
                self._lags.note(each.network.name, lag_blocks, time.monotonic(), each.export.name)
        return replace(account, problems=self.account)

    async def _workflow_problems(self, conn: Connection) -> list[Problem]:
        """These cost more with each workflow, so a large project has them read less often."""
        if (began := time.monotonic()) >= self._of_workflows_expire:
            self._of_workflows = await read_workflow_problems(conn, self.services.project)
            self._of_workflows_expire = began + min((time.monotonic() - began) / COUNTING_SHARE, OLDEST_SECONDS)
        return self._of_workflows

    async def follow_topics(self) -> NoReturn:
        while True:
            try:
                await self._sample_topics()
            except TransientError as error:
                self.consumer_lag = {}
                health.problems["topic monitor"] = str(error)
                self._standstills.note({}, time.monotonic())
            await asyncio.sleep(TOPICS_SECONDS)

    async def _sample_topics(self) -> NoReturn:
        kafka = self.services.kafka
        topics = [
            name(network) for network in self._network_names for name in (kafka.topics.logs, kafka.topics.catchup)
        ]
        matches = [partition_name(*partition) for partition in await kafka.partitions(kafka.topics.matches)]
        async with kafka.consumer() as consumer:
            while True:
                ends = await end_offsets(consumer, [*topics, *matches])
                async with self.services.database.connection() as conn:
                    read = dict.fromkeys(topics, 0) | await read_checkpoints(conn)
                lags = {name: max(0, end - read[name]) for name, end in ends.items() if name in read}
                self._standstills.note({name: read[name] for name, lag in lags.items() if lag}, time.monotonic())
                self.consumer_lag = _by_topic(lags)
                health.problems.pop("topic monitor", None)
                await asyncio.sleep(TOPICS_SECONDS)


async def sign_off(database: Database, reporter: str) -> None:
    """Withdraws a supervisor's problems. If that fails, they lapse by themselves."""

    async def stop() -> None:
        async with database.connection() as conn:
            await conn.execute(SQL["stop"], {"id": reporter})

    with suppress(TransientError, TimeoutError):
        await within(SIGN_OFF_SECONDS, stop())


async def _note_tag(conn: Connection, status: NetworkStatus) -> None:
    if status.tag and status.head is not None and status.tagged_block not in (None, status.tag_block):
        await conn.execute(SQL["note_tag"], {"network": status.name, "block": status.tagged_block, "head": status.head})


def _by_topic(lags: dict[str, int]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for name, lag in lags.items():
        totals[named_partition(name).topic] += lag
    return dict(totals)
