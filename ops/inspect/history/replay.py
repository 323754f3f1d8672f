"""Runs one workflow over past blocks in a pipeline of its own. It reads the topics first, and the node for the rest."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec

from rflow.clients.lists import refresh
from rflow.clients.postgres import fetch_all, fetch_value
from rflow.clients.rpc import Rpc
from rflow.clients.tokens import recall
from rflow.errors import PermanentError, TransientError, UserError
from rflow.indexer.replay import read_range
from rflow.ops.inspect.history.topics import LogTopic, open_topic
from rflow.ops.services import Services
from rflow.runtime.tasks import within
from rflow.schemas.project import Project
from rflow.schemas.project.steps import Step
from rflow.schemas.project.subscriptions import Purpose, Subscription
from rflow.schemas.project.waits import waits_of
from rflow.schemas.project.workflows import Handler, Workflow
from rflow.schemas.records import BackfillRange, DepthWatermark, Log, Progress, Reorg, Undecoded
from rflow.sinks.claims.sink import SQL as SINK_SQL
from rflow.streams.matching.segments import Framer, Segment
from rflow.streams.operators.triggers import StreamTrigger
from rflow.streams.pipeline import Memory, Pipeline

log = logging.getLogger("rflow")
HEADER_SECONDS = 5

Ranges = Mapping[str, tuple[int, int]]  # first and last block, by network


def replayed_waits(workflow: Workflow, ranges: Ranges) -> list[str]:
    """The subscriptions of the `wait_for` steps whose networks all have a range."""
    return [
        key
        for key, wait in waits_of(workflow).items()
        if all(subscription.network in ranges for subscription in wait.subscriptions)
    ]


def confined(project: Project, workflow: Workflow, ranges: Ranges, waits: Collection[str] = ()) -> Project:
    """The project with this workflow alone, watching just these blocks: for its trigger, and for these waits."""

    def confine(subscriptions: tuple[Subscription, ...]) -> tuple[Subscription, ...]:
        return tuple(
            replace(subscription, start=ranges[subscription.network][0], end=ranges[subscription.network][1])
            for subscription in subscriptions
        )

    def confine_step(step: Step) -> Step:
        if (wait := step.action.wait) and wait.subscriptions[0].id in waits:
            return replace(step, action=step.action.with_subscriptions(confine(wait.subscriptions)))
        return step

    handlers = {handler: tuple(map(confine_step, steps)) for handler, steps in workflow.handlers.items()}
    if not isinstance(workflow.trigger, StreamTrigger):
        raise UserError(f"{workflow.name} polls or keeps a schedule, so it has no blocks to replay")
    trigger = workflow.trigger.with_subscriptions(confine)
    return replace(
        project,
        workflows={workflow.name: replace(workflow, trigger=trigger, handlers=handlers)},
        indexes=(),
        exports={},
    )


async def replay(services: Services, workflow: Workflow, ranges: Ranges, waits: Collection[str] = ()) -> Memory:
    project = confined(services.project, workflow, ranges, waits)
    async with services.database.connection() as conn:
        await refresh(conn, project.lists)
        await recall(conn, project.address_book)
    pipeline = Pipeline(project)
    for network, (first, last) in ranges.items():
        await _Network(services, project, pipeline, network, first, last).feed()
    return pipeline.memory


class _Network:
    def __init__(self, services: Services, project: Project, pipeline: Pipeline, name: str, first: int, last: int):
        self._services = services
        self._project = project
        self._pipeline = pipeline
        self._name = name
        self._first = first
        self._last = last
        self._matcher = pipeline.matchers[name]
        self._window = project.networks[name].reorg_window
        self._subscriptions = [
            subscription for subscription in project.subscriptions_on(name) if subscription.end is not None
        ]

    async def feed(self) -> None:
        scope = {"network": self._name}
        kafka = self._services.kafka
        async with self._services.database.connection() as conn:
            reorgs = [msgspec.convert(row[0], Reorg) for row in await fetch_all(conn, SINK_SQL["reorgs"], scope)]
            first_epoch = await fetch_value(conn, SINK_SQL["first_epoch"], scope)
        self._pipeline.start(self._name, {subscription.id: self._first for subscription in self._subscriptions}, reorgs)
        if first_epoch is not None:
            async with open_topic(kafka, kafka.topics.logs(self._name)) as topic:
                found = await topic.segment_at(await topic.bisect(self._first - self._window))
                if found and found[1].from_block > self._first:  # first, or the topic's matches would be held back
                    async with Rpc(self._project.networks[self._name]) as rpc:
                        await self._fetch(rpc, self._first, min(self._last, found[1].from_block - 1), backfill=None)
                await self._read(topic, max(topic.first, found[0]) if found else topic.end, first_epoch)
            async with open_topic(kafka, kafka.topics.catchup(self._name)) as topic:
                await self._read(topic, topic.first if self._backfills else topic.end, first_epoch)
        if self._backfills or self._matcher.clock.block_number < self._last:
            async with Rpc(self._project.networks[self._name]) as rpc:
                await self._fetch_the_rest(rpc)

    @property
    def _backfills(self) -> list[BackfillRange]:
        return msgspec.convert(list(self._pipeline.memory.matchers[self._name].backfills.values()), list[BackfillRange])

    @property
    def _beyond_doubt(self) -> bool:
        """Whether no later record on the topic can affect the range."""
        clock = self._matcher.clock
        deep = all(
            clock.last_block_at(subscription.confirmations) >= self._last for subscription in self._subscriptions
        )
        return deep and clock.block_number >= self._last + self._window and not self._backfills

    async def _read(self, topic: LogTopic, offset: int, first_epoch: int) -> None:
        framer = Framer()
        framer.ignore_before(first_epoch)
        async for batch in topic.read(offset):
            for item in framer.feed(record for _, record in batch):
                if isinstance(item, Segment) and self._hides_the_end(item.progress):
                    self._pipeline.feed(item.through(DepthWatermark(self._last, await self._time_of_the_end(item))))
                self._pipeline.feed(item)
            if self._beyond_doubt:
                return

    def _hides_the_end(self, progress: Progress) -> bool:
        """Whether the segment runs past the range's last block, whose time is needed for timeouts.

        A segment gives only the time of its own last block.
        """
        times_out = any(Handler.ON_TIMEOUT in workflow.handlers for workflow in self._project.workflows.values())
        waits = any(subscription.purpose is Purpose.WAIT for subscription in self._subscriptions)
        return (times_out or waits) and progress.from_block <= self._last < progress.block_number

    async def _time_of_the_end(self, segment: Segment) -> int:
        times = {log.block_number: log.block_timestamp for log in segment.logs if log.block_number <= self._last}
        if self._last in times:
            return times[self._last]
        with suppress(PermanentError, TransientError, TimeoutError):
            async with Rpc(self._project.networks[self._name]) as rpc:
                if block := await within(HEADER_SECONDS, rpc.call("eth_getBlockByNumber", hex(self._last), False)):
                    return int(block["timestamp"], 16)
        log.warning("%s: the node gave no time for block %d, so a timeout may be missing", self._name, self._last)
        clock = self._matcher.clock
        return max(times.values(), default=clock.block_timestamp if clock.block_number <= self._last else 0)

    async def _fetch_the_rest(self, rpc: Rpc) -> None:
        while backfills := self._backfills:
            await self._fetch(rpc, backfills[0].from_block, backfills[0].to_block, backfill="replay")
        if (reached := self._matcher.clock.block_number) < self._last:
            await self._fetch(rpc, max(reached + 1, self._first), self._last, backfill=None)
        if not all(self._matcher.cursors[subscription.id].finished for subscription in self._subscriptions):
            head = int(await rpc.call("eth_blockNumber"), 16)
            await self._fetch(rpc, self._matcher.clock.block_number + 1, head, backfill=None, logs=False)

    async def _fetch(self, rpc: Rpc, first: int, last: int, *, backfill: str | None, logs: bool = True) -> None:
        sources = list(
            {
                source.id: source for subscription in self._subscriptions for source in subscription.sources if logs
            }.values()
        )
        if logs:
            log.info("%s: the topic lacks blocks %d to %d; reading them from the node", self._name, first, last)
        async for records, progress in read_range(self._project, self._name, rpc, sources, first, last):
            self._pipeline.feed(self._segment(records, progress, backfill))

    def _segment(self, records: list[Log | Undecoded], progress: Progress, backfill: str | None) -> Segment:
        placed = msgspec.structs.replace(
            progress, reorg_generation=self._matcher.clock.reorg_generation, backfill=backfill
        )
        return Segment(placed, [record for record in records if isinstance(record, Log)])
