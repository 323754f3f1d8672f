"""What a runner asks before it signs and before it broadcasts, so that a database that went back pays nothing twice.

- Each payment waits for an audit that began after it asked, so a restore under a running rflow is noticed in time too.
- While Kafka is away payments wait. That uses up none of their attempts, and shows as this component's problem.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import NoReturn

from rflow.clients.kafka import REQUEST_SECONDS, Kafka, Publisher
from rflow.clients.postgres import Database, DatabaseUnavailable
from rflow.clients.rpc import Rpc
from rflow.errors import PermanentError, TransientError
from rflow.runtime import health
from rflow.runtime.tasks import is_set_within, together
from rflow.schemas.project import Project
from rflow.sinks.payments.errors import Deferred
from rflow.sinks.payments.orders import Order
from rflow.sinks.recovery import doubts, nonces, payments_topic
from rflow.sinks.recovery.audit import open_audit

COMPONENT = "runner.restores"
IDLE_SECONDS = 2.0
REMEMBERED_HASHES = 10_000


class RestoreGuard:
    def __init__(self, project: Project, database: Database, kafka: Kafka) -> None:
        self._project = project
        self._database = database
        self._kafka = kafka
        self._asked = asyncio.Event()
        self._next_audit = asyncio.Event()  # set when an audit that has not begun yet has passed
        self._compared: set[tuple[int, str]] = set()  # senders whose nonce has been compared with the chain
        self._publisher: Publisher | None = None
        self._publishing = asyncio.Event()
        self._published: OrderedDict[str, None] = OrderedDict()
        self._broken: asyncio.Queue[TransientError] = asyncio.Queue()

    async def serve(self, rpcs: Mapping[str, Rpc]) -> None:
        """Until it is cancelled."""
        await health.keep_running(COMPONENT, partial(self._serve, rpcs))

    async def admit(self, order: Order, rpc: Rpc, sender: str) -> bool:
        """False: ask again. True: the checks are made, and any hold that they call for stands."""
        if not await self._audited(order.queue_seconds):
            return False
        async with self._database.connection() as conn:
            uncounted = await nonces.uncounted(conn, rpc.network.chain_id, sender)
        if uncounted or (rpc.network.chain_id, sender) not in self._compared:
            await self._compare_nonce(rpc, sender)
        async with self._database.connection() as conn:
            await doubts.hold_if_doubtful(conn, order, rpc.network.chain_id, sender)
        return True

    async def record(self, chain_id: int, sender: str, nonce: int, tx_hash: str) -> None:
        """Returns once Kafka has the stored attempt, which may then be broadcast."""
        if tx_hash in self._published:
            return
        async with self._database.connection() as conn:
            message = await payments_topic.message_of(conn, chain_id, sender, nonce, tx_hash)
        if message is None:
            raise DatabaseUnavailable(f"{self._database.name} has gone back, and no longer has {tx_hash}")
        publisher = await self._await_publisher()
        try:
            await publisher.publish(self._kafka.topics.payments, [message])
        except TransientError as error:
            self._broken.put_nowait(error)
            raise
        self._published[tx_hash] = None
        if len(self._published) > REMEMBERED_HASHES:
            self._published.popitem(last=False)

    async def forgotten_steps(self, run_key: str) -> set[str]:
        if not await self._audited(REQUEST_SECONDS):
            raise Deferred(f"it waits for {self._kafka.topics.payments}, to check that the database has not gone back")
        async with self._database.connection() as conn:
            return await doubts.forgotten_steps(conn, run_key)

    async def _serve(self, rpcs: Mapping[str, Rpc]) -> None:
        await together([self._keep_auditing(), self._compare_every_nonce(rpcs)])

    async def _keep_auditing(self) -> NoReturn:
        async with open_audit(self._project, self._database, self._kafka) as audit, self._kafka.publisher() as sending:
            await audit.survey()
            self._broken = asyncio.Queue()
            breaks = 0
            try:
                while self._broken.empty():
                    self._asked.clear()
                    passed = self._next_audit
                    self._next_audit = asyncio.Event()
                    await audit.compare()
                    if audit.breaks != breaks:
                        breaks = audit.breaks
                        self._compared = set()
                    self._publisher = sending
                    self._publishing.set()
                    passed.set()
                    health.healthy(COMPONENT)
                    await is_set_within(IDLE_SECONDS, self._asked)
                raise self._broken.get_nowait()
            finally:
                self._publishing.clear()

    async def _compare_every_nonce(self, rpcs: Mapping[str, Rpc]) -> None:
        """Only so that a restore is reported before the next payment is due, which would compare its own sender's."""
        while not await self._audited(REQUEST_SECONDS):
            pass
        for rpc, sender in await nonces.senders(self._database, rpcs):
            if (rpc.network.chain_id, sender) not in self._compared:
                with suppress(PermanentError, TransientError):
                    await self._compare_nonce(rpc, sender)

    async def _compare_nonce(self, rpc: Rpc, sender: str) -> None:
        await nonces.compare(self._database, rpc, sender)
        self._compared.add((rpc.network.chain_id, sender))

    async def _audited(self, seconds: float) -> bool:
        passed = self._next_audit
        self._asked.set()
        return await is_set_within(seconds, passed)

    async def _await_publisher(self) -> Publisher:
        if not await is_set_within(REQUEST_SECONDS, self._publishing):
            raise TransientError(f"a transaction waits to be recorded on {self._kafka.topics.payments}")
        assert self._publisher is not None
        return self._publisher
