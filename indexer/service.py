"""Runs one network's indexer against the real node, Postgres and Kafka.

A session is one epoch: a lease, a producer and a follower. Any error but a lagging node ends it, and the next begins
from what is stored.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import psycopg

from rflow.clients.kafka import Kafka
from rflow.clients.postgres import Database
from rflow.clients.rpc import Rpc
from rflow.clients.rpc.heads import wake_on_heads
from rflow.errors import PermanentError, RflowError, TransientError
from rflow.indexer.adapters.bodies import Header
from rflow.indexer.adapters.lease import Lease, leased
from rflow.indexer.adapters.lists import PostgresLists
from rflow.indexer.adapters.node import RpcNode
from rflow.indexer.adapters.output import TopicOutput
from rflow.indexer.adapters.restoring import catch_up_with_topic
from rflow.indexer.adapters.store import PostgresStore
from rflow.indexer.adapters.survey import survey
from rflow.indexer.follow.announcements import Announcements
from rflow.indexer.follow.follower import Follower
from rflow.indexer.follow.opening import open_follower
from rflow.indexer.follow.polling import PollSchedule
from rflow.indexer.follow.present import NoGoodHead, Present
from rflow.indexer.ports import NodePort, Unsettled
from rflow.runtime import health
from rflow.runtime.tasks import is_set_within, together
from rflow.schemas.project import Network, Project

TERMS_POLL_SECONDS = 3.0
SAVE_DELAY_SECONDS = 0.25  # the next step stores the cursor; if that is further off than this, it is stored by itself
FIRST_RETRY_SECONDS = 0.025
LONGEST_RETRY_SECONDS = 1.0
UNSETTLED_PATIENCE_SECONDS = 10.0


async def run_indexer(
    project: Project, network: str, database: Database, kafka: Kafka, *, allow_past_payments: bool
) -> None:
    """Runs until it is cancelled, or raises a `UserError`."""
    settings = project.networks[network]
    async with Rpc(settings) as rpc:
        node = RpcNode(rpc)
        present = Present(settings, node, partial(survey, settings))
        indexer = _Indexer(project, settings, node, present, database, kafka, allow_past_payments)
        await health.keep_running(indexer.component, indexer.session)


def _note_header(announcements: Announcements, header: bytes) -> None:
    """An announcement that is no whole header still causes a poll."""
    with suppress(msgspec.DecodeError, ValueError):
        announcements.add(msgspec.json.decode(header, type=Header).block)


@dataclass(frozen=True)
class _Indexer:
    project: Project
    network: Network
    node: NodePort
    present: Present
    database: Database
    kafka: Kafka
    allow_past_payments: bool

    @property
    def component(self) -> str:
        return f"indexer/{self.network.name}"

    async def session(self) -> None:
        async with leased(self.database, self.network, standing_by=lambda: health.healthy(self.component)) as lease:
            try:
                lease.check_chain()
                await together([lease.keep(), self._publish(lease)])
            except Exception as error:
                if isinstance(error, Unsettled):
                    self.node.rotate()
                await self._report(lease, error)
                raise

    async def _report(self, lease: Lease, error: Exception) -> None:
        explained = isinstance(error, RflowError)
        problem = self.project.redactor.text(str(error) if explained else f"the indexer hit a bug: {error!r}")
        with suppress(psycopg.Error):
            await lease.report(problem, halted=explained and not isinstance(error, TransientError))

    async def _publish(self, lease: Lease) -> None:
        name = self.network.name
        topics = self.kafka.topics
        store = PostgresStore(self.database, lease)
        await catch_up_with_topic(self.database, self.kafka, lease)
        async with self.kafka.publisher() as publisher:
            follower = await open_follower(
                self.project,
                name,
                self.node,
                store,
                TopicOutput(publisher, topics.logs(name)),
                TopicOutput(publisher, topics.catchup(name)),
                clock=time.monotonic,
                present=self.present,
                allow_past_payments=self.allow_past_payments,
                lists=PostgresLists(self.database, store, name, self.project.lists) if self.project.lists else None,
            )
            with closing(follower):
                woken = asyncio.Event()
                announcements = Announcements()
                on_header = partial(_note_header, announcements)
                heads = [wake_on_heads(self.network.ws, woken, on_header)] if self.network.ws else []
                streams = [self._follow(follower, lease, woken, announcements), self._catch_up(follower, lease)]
                await together([*streams, self._date_terms(follower, store), *heads])

    async def _date_terms(self, follower: Follower, store: PostgresStore) -> None:
        """Fixes the first block of payment terms that have none: those for which no head could be trusted at the
        start, and those that another process has recorded since."""
        component = f"{self.component}/payment terms"
        while True:
            try:
                if terms := await store.undated_terms():
                    seen = max(follower.canonical.head.number, follower.canonical.history.tip.number)
                    await store.date_terms(terms, await self.present.last_past_block(seen) + 1)
                health.problems.pop(component, None)
            except (NoGoodHead, Unsettled) as error:
                health.unhealthy(component, str(error))
            await asyncio.sleep(TERMS_POLL_SECONDS)

    async def _follow(
        self, follower: Follower, lease: Lease, woken: asyncio.Event, announcements: Announcements
    ) -> None:
        canonical = follower.canonical
        schedule = PollSchedule(self.network, self.project.subscriptions_on(self.network.name))

        async def step() -> bool:
            woken.clear()
            return await follower.step(announcements.take_after(canonical.history.tip))

        while True:
            began = time.monotonic()
            busy = await self._settled(step, lambda error: self._complain(follower, lease, error))
            health.healthy(self.component)
            if not busy:
                next_poll = schedule.next_poll(canonical.head, began, announced=announcements.has(canonical.head))
                await self._rest(follower, next_poll, woken)

    async def _rest(self, follower: Follower, until: float, woken: asyncio.Event) -> None:
        """Waits for the next poll or announcement. Stores the cursor and repeats the progress if the wait is long."""

        async def reaches(moment: float) -> bool:
            return moment < until and not await is_set_within(moment - time.monotonic(), woken)

        if await reaches(time.monotonic() + SAVE_DELAY_SECONDS):
            await follower.canonical.save_progress()
        while not self.network.fixed_poll and await reaches(follower.heartbeat_due_at):
            await follower.repeat_progress()
        await is_set_within(until - time.monotonic(), woken)

    async def _complain(self, follower: Follower, lease: Lease, error: Unsettled) -> None:
        health.unhealthy(self.component, str(error))
        await self._report(lease, error)
        follower.canonical.forget_saved()

    async def _catch_up(self, follower: Follower, lease: Lease) -> None:
        """Serves the backfill ranges. One that the node cannot serve is reported, and does not stop the head."""
        component = f"{self.component}/catchup"

        async def report() -> None:
            redacted = self.project.redactor.text
            await lease.report_backfills(
                [replace(one, problem=redacted(one.problem)) for one in follower.backfills.problems]
            )

        async def complain(error: RflowError) -> None:
            health.unhealthy(component, str(error))
            await report()

        while True:
            try:
                busy = await self._settled(follower.step_backfills, complain)
            except TransientError:
                raise
            except PermanentError as error:
                await complain(error)
                await asyncio.sleep(health.FAILURE_RETRY_SECONDS)
                continue
            await report()
            if component in health.problems and not follower.backfills.problems:
                health.healthy(component)
            await (asyncio.sleep(0) if busy else lease.wait_for_backfills())

    async def _settled(
        self, step: Callable[[], Awaitable[bool]], complain: Callable[[Unsettled], Awaitable[None]]
    ) -> bool:
        """Repeats the step while the node lags, and reports that as a problem only if it lasts."""
        began = time.monotonic()
        pause = FIRST_RETRY_SECONDS
        while True:
            try:
                return await step()
            except Unsettled as error:
                self.node.rotate()
                if time.monotonic() - began > UNSETTLED_PATIENCE_SECONDS:
                    await complain(error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_RETRY_SECONDS)
