"""After a database restore, copies the reorgs and block hashes that the database has lost back from the topic.

Readers of the topic have seen those. An indexer that went on from an older reorg generation would have its segments cut
at forks long past and its next reorgs ignored, and it would miss a reorg of the blocks it had forgotten. Afterwards
the store is as after a crash: its history is ahead of its cursor, and those blocks are published again.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from rflow.clients.kafka import REQUEST_SECONDS, Kafka
from rflow.clients.postgres import Connection, Database, fetch_all, fetch_value, named_sql
from rflow.clients.restores import note_restore
from rflow.errors import TransientError
from rflow.indexer.adapters import store
from rflow.indexer.adapters.lease import Lease
from rflow.indexer.chain import Block
from rflow.schemas.records import LogRecord, Progress, Reorg

SQL = named_sql(__file__)

FIRST_STRIDE = 8
LONGEST_STRIDE = 4096  # records; an ordinary start needs only the last few

_decode = msgspec.json.Decoder(LogRecord).decode


@dataclass
class Forgotten:
    """Collects, from the newest record backwards, the reorgs and blocks of the topic that a store lacks. No I/O."""

    reorg_generation: int
    tip: int
    window: int
    reorgs: dict[int, Reorg] = field(default_factory=dict)
    blocks: dict[int, Block] = field(default_factory=dict)
    oldest: Progress | None = None  # of the forgotten segments
    _fork: float = float("inf")  # the lowest of the reorgs that follow the record in hand
    _newest: int | None = None
    _counts: bool = False  # whether the segment in hand has blocks that the store lacks

    def take(self, record: LogRecord) -> bool:
        """Returns whether older records may hold more."""
        if isinstance(record, Reorg):
            if record.reorg_generation > self.reorg_generation:
                self.reorgs[record.reorg_generation] = record
                self._fork = min(self._fork, record.fork_block)
            return record.reorg_generation > self.reorg_generation
        number = record.block_number
        if isinstance(record, Progress):
            if record.reorg_generation < self.reorg_generation or (
                record.reorg_generation == self.reorg_generation and number <= self.tip
            ):
                return False
            self._counts = True
            self.oldest = record
        recent = self._newest is None or min(self.blocks) > self._newest - self.window
        if self._counts and number <= self._fork and recent:
            self.blocks.setdefault(number, Block(number, record.block_hash, record.block_timestamp))
            self._newest = max(number, self._newest or 0)
        return recent or not isinstance(record, Progress) or record.reorg_generation > self.reorg_generation

    def every_reorg(self) -> dict[int, Reorg]:
        """Where the topic's retention has removed a reorg, one that takes nothing back keeps its number in use."""
        first = self.oldest
        if first is None or first.reorg_generation <= self.reorg_generation or first.reorg_generation in self.reorgs:
            return self.reorgs
        fork = (first.block_number, first.block_timestamp)
        blank = Reorg(first.network, first.chain_id, first.epoch, first.reorg_generation, *fork, 0, first.head, [])
        return self.reorgs | {first.reorg_generation: blank}


async def catch_up_with_topic(database: Database, kafka: Kafka, lease: Lease) -> None:
    """Call it with a new lease, before anything is loaded or published."""
    name = lease.network.name
    topic = kafka.topics.logs(lease.network.name)
    async with database.connection() as conn:
        [(first_epoch, begun, reorg_generation, tip)] = await fetch_all(conn, SQL["position"], lease.fence)
    forgotten = Forgotten(reorg_generation, -1 if tip is None else tip, lease.network.reorg_window)
    epoch = end = 0
    async with kafka.consumer(fetch_max_wait_ms=20) as consumer, aclosing(_backwards(consumer, topic)) as records:
        async for offset, record in records:
            epoch = max(epoch, record.epoch)
            end = max(end, offset + 1)
            if not begun or record.epoch < first_epoch or not forgotten.take(record):
                break
    async with database.transaction() as conn:
        if not await fetch_value(conn, store.SQL["fence"], lease.fence):
            raise lease.lost
        if end and not begun:
            await note_restore(conn, topic, f"{topic} has records of epoch {epoch}, and {name} is new here", end)
        elif forgotten.reorgs or forgotten.blocks:
            await _remember(conn, name, forgotten)
            evidence = f"{topic} has blocks of epoch {epoch} that the database lacks: its last is {tip}"
            await note_restore(conn, topic, evidence, end)
        if epoch >= lease.epoch:
            await conn.execute(SQL["outbid"], lease.fence | {"seen": epoch})
    if epoch >= lease.epoch:
        raise TransientError(
            f"{topic} has epoch {epoch}, which is ahead of the database's clock; beginning a later one"
        )


async def _remember(conn: Connection, network: str, forgotten: Forgotten) -> None:
    for reorg_generation, reorg in sorted(forgotten.every_reorg().items()):
        params = {"network": network, "branch": reorg_generation, "fork": reorg.fork_block}
        shared = await fetch_all(conn, SQL["last_below"], params)
        await conn.execute(store.SQL["take_back"], params | {"record": msgspec.json.encode(reorg).decode()})
        await conn.execute(store.SQL["published"], params)
        for number, block_hash, timestamp in shared:
            below = {"fork": number, "hash": block_hash, "timestamp": timestamp}
            await conn.execute(SQL["fall_back"], {"network": network} | below)
    blocks = forgotten.blocks.values()
    columns = {
        "numbers": [block.number for block in blocks],
        "hashes": [block.hash for block in blocks],
        "timestamps": [block.timestamp for block in blocks],
    }
    await conn.execute(SQL["add_blocks"], {"network": network, **columns})


async def _backwards(consumer: AIOKafkaConsumer, topic: str) -> AsyncGenerator[tuple[int, LogRecord], None]:
    """The topic's records with their offsets, newest first."""
    if topic not in await consumer.topics():
        return
    place = TopicPartition(topic, 0)
    stride = FIRST_STRIDE
    consumer.assign([place])
    first = (await consumer.beginning_offsets([place]))[place]
    end = (await consumer.end_offsets([place]))[place]
    while end > first:
        start = max(first, end - stride)
        values = dict[int, bytes]()
        consumer.seek(place, start)
        while await consumer.position(place) < end:
            if not (fetched := (await consumer.getmany(timeout_ms=REQUEST_SECONDS * 1000)).get(place)):
                raise TransientError(f"the Kafka broker does not deliver {topic}")
            values |= {record.offset: record.value or b"" for record in fetched if record.offset < end}
        for offset in reversed(values):
            try:
                yield offset, _decode(values[offset])
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue
        end = start
        stride = min(stride * 4, LONGEST_STRIDE)
