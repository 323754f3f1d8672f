"""When `rflow run` ends by itself: a bounded job is done, or only halted networks are left.

The stages are checked from the first to the last, so that nothing can move from an unchecked one into a checked one.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from datetime import datetime

from rflow.clients.postgres import Connection, fetch_dicts, named_sql
from rflow.errors import PermanentError, TransientError
from rflow.ops.inspect.history.topics import open_topic
from rflow.ops.inspect.status.exports import ExportStatus, read_exports
from rflow.ops.inspect.status.networks import NetworkStatus, read_networks
from rflow.ops.inspect.status.topics import end_offsets, read_checkpoints
from rflow.ops.monitoring.reports import WorkerReports
from rflow.ops.services import Services
from rflow.ops.supervisor.worker_spec import Role, WorkerSpec
from rflow.schemas.project.subscriptions import Purpose

log = logging.getLogger("rflow")
SQL = named_sql(__file__)

BOUNDED_POLL_SECONDS = 0.1
SLOW_POLL_SECONDS = 1.0
POLLING_SHARE = 0.01  # of a core, since a check grows with the number of workflows
REMINDER_SECONDS = 15
QUICK_POLLS_SECONDS = 30  # after the last sign that the end is near
NEAR_END_SHARE = 0.2


@dataclass
class StopCondition:
    services: Services
    spec: WorkerSpec
    reports: WorkerReports
    began: datetime
    _targets: dict[str, int] = field(default_factory=dict)  # the topics' ends, once every cursor had finished
    _awaited: str | None = None
    _awaited_since: float = field(default_factory=time.monotonic)
    _reminded: bool = False
    _lag_blocks: int = 0
    _longest_lag_blocks: int = 0
    _neared_at: float = 0.0

    async def reached(self) -> list[str]:
        """Returns when nothing more can be done, with the reason of each network or export that has halted."""
        while True:
            used_seconds = time.process_time()
            try:
                if (halted := await self._check()) is not None:
                    return halted
            except (PermanentError, TransientError) as error:  # the workers report an outage
                log.debug("%s", error)
            quiet_seconds = time.monotonic() - max(self._awaited_since, self._neared_at)
            lively = self.services.project.bounded and quiet_seconds < QUICK_POLLS_SECONDS
            affordable_seconds = min((time.process_time() - used_seconds) / POLLING_SHARE, SLOW_POLL_SECONDS)
            await asyncio.sleep(max(BOUNDED_POLL_SECONDS, affordable_seconds) if lively else SLOW_POLL_SECONDS)

    async def _check(self) -> list[str] | None:
        """Returns None while work remains, and after that the reasons for what has halted."""
        async with self.services.database.connection() as conn:
            networks = await read_networks(conn, self.services.project, self.spec.networks)
            halted = [network for network in networks if network.halted_since(self.began)]
            reasons = [f"{network.name} has halted: {network.problem}" for network in halted]
            if halted and len(halted) == len(networks):
                return reasons
            if not self.services.project.bounded or not (halted or self.reports.all_started.is_set()):
                return None
            working = [network for network in networks if network not in halted]
            exports = await self._exports(conn, working)
            awaited = await self._outstanding(conn, working, exports)
        self._note(awaited)
        self._note_lag(sum(network.lag_blocks or 0 for network in networks))
        return None if awaited else [*reasons, *(export.stopped for export in exports if export.stopped)]

    async def _exports(self, conn: Connection, networks: list[NetworkStatus]) -> list[ExportStatus]:
        """Those that need this process. An export waits for confirmations after the sink has reached its end."""
        needed = not self.spec.roles.isdisjoint({Role.INDEXER, Role.SINKS})
        return await read_exports(conn, self.services.project, networks) if needed else []

    async def _outstanding(
        self, conn: Connection, networks: list[NetworkStatus], exports: list[ExportStatus]
    ) -> str | None:
        if self.spec.roles == {Role.INDEXER} and all(map(_published, networks)):
            return await self._backlog(conn, networks, ["backfills"])
        if behind := [network.name for network in networks if not network.through_its_ends]:
            self._targets.clear()
            return f"the last blocks of {', '.join(behind)}, and their confirmations"
        if writing := dict.fromkeys(each.export.name for each in exports if not (each.finished or each.stopped)):
            self._targets.clear()
            return f"the last blocks of the export {', '.join(writing)}, and their confirmations"
        return await self._unread_topic(conn, networks) or await self._backlog(conn, networks, self._queues())

    def _queues(self) -> list[str]:
        waits = any(subscription.purpose is Purpose.WAIT for subscription in self.services.project.subscriptions)
        if Role.RUNNER in self.spec.roles or waits:  # a run in `wait_for` needs every role
            return ["matches", "outbox", "runs", *(["returns"] if Role.INDEXER in self.spec.roles else [])]
        return ["matches", "outbox"] if Role.STREAMS in self.spec.roles else ["outbox"]

    async def _unread_topic(self, conn: Connection, networks: list[NetworkStatus]) -> str | None:
        kafka = self.services.kafka
        topics = [name(network.name) for network in networks for name in (kafka.topics.logs, kafka.topics.catchup)]
        if not self._targets:
            async with kafka.consumer() as consumer:
                self._targets = await end_offsets(consumer, topics)
        read = await read_checkpoints(conn)
        if time.monotonic() - self._awaited_since > SLOW_POLL_SECONDS:
            for topic in (kafka.topics.catchup(network.name) for network in networks):
                await self._forgo_unclosed(topic, read.get(topic, 0))
        unread = (topic for topic in topics if read.get(topic, 0) < self._targets.get(topic, 0))
        return next((f"the rest of the topic {topic}" for topic in unread), None)

    async def _forgo_unclosed(self, catchup: str, offset: int) -> None:
        """Stops waiting for an unfinished segment on the catch-up topic.

        No subscription needs its backfill range any more, so nothing will finish it.
        """
        if offset < self._targets.get(catchup, 0):
            async with open_topic(self.services.kafka, catchup) as topic:
                if await topic.segment_at(max(offset, topic.first)) is None:
                    self._targets[catchup] = offset

    async def _backlog(self, conn: Connection, networks: list[NetworkStatus], queues: list[str]) -> str | None:
        names = [network.name for network in networks]
        workflows = self.services.project.workflows.values()
        elsewhere = [
            flow.name
            for flow in workflows
            if not any(subscription.network in names for subscription in flow.subscriptions)
        ]
        subscriptions = [
            subscription
            for flow in workflows
            for subscription in flow.trigger_subscriptions
            if subscription.network in names
        ]
        current = {  # a workflow that has left the project holds nothing up
            "correlating": [
                subscription.owner for subscription in subscriptions if subscription.purpose is Purpose.OPERATOR
            ],
            "watching": [f"{subscription.owner}:{subscription.network}" for subscription in subscriptions],
        }
        (left,) = await fetch_dicts(conn, SQL["backlog"], {"networks": names, "elsewhere": elsewhere, **current})
        return next((_QUEUES[queue] for queue in queues if left[queue]), None)

    def _note_lag(self, blocks: int) -> None:
        if blocks != self._lag_blocks and blocks <= self._longest_lag_blocks * NEAR_END_SHARE:
            self._neared_at = time.monotonic()
        self._lag_blocks, self._longest_lag_blocks = blocks, max(blocks, self._longest_lag_blocks)

    def _note(self, awaited: str | None) -> None:
        """Says once why a job that has been at one stage for a while is not ending."""
        if awaited != self._awaited:
            self._awaited = awaited
            self._awaited_since = time.monotonic()
            self._reminded = False
        elif awaited and not self._reminded and time.monotonic() - self._awaited_since > REMINDER_SECONDS:
            self._reminded = True
            log.info("waiting for %s", awaited)


_QUEUES = {
    "backfills": "past blocks that a workflow has asked for",
    "matches": "the correlator",
    "returns": "the `reorg_grace` of events that a reorg took back",
    "outbox": "the outbox to empty",
    "runs": "runs that have not ended: `rflow runs` lists them",
}


def _published(network: NetworkStatus) -> bool:
    """Whether the indexer has published all that is needed.

    Only the matcher knows when a finality tag has passed an end block, or how long a run waits for events.
    """
    subscriptions = [cursor.subscription for cursor in network.cursors]
    return network.published is not None and all(
        subscription.end is not None
        and isinstance(subscription.confirmations, int)
        and subscription.end + subscription.confirmations <= network.published
        for subscription in subscriptions
    )
