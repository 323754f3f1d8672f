"""Compares the database with Kafka, which a restore does not take back.

- Kafka is read before the database, so whatever Kafka shows was committed before the database is asked about it.
- Evidence, the payments that are put back and the hold on all payments are committed together.
- A topic that is shorter than the database expects was recreated. That is no evidence of a restore.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from psycopg.types.json import Jsonb

from rflow.clients.kafka import REQUEST_SECONDS, Kafka, end_offsets_of, partition_name
from rflow.clients.postgres import Connection, Database, DatabaseUnavailable, fetch_all, fetch_value, named_sql
from rflow.clients.restores import note_restore
from rflow.errors import TransientError
from rflow.schemas.project import Project
from rflow.schemas.records import RunCommand
from rflow.sinks.payments import holds
from rflow.sinks.recovery import payments_topic
from rflow.streams.runtime.checkpoints import note_if_read_further

SQL = named_sql(__file__)

CAUSE = "restore"
REASON = "the database has gone back, as after a restore. `rflow recover` lists what may have been paid"
BATCH_RECORDS = 500

_decode_command = msgspec.json.Decoder(RunCommand).decode


@dataclass
class Audit:
    project: Project
    database: Database
    kafka: Kafka
    consumer: AIOKafkaConsumer
    partitions: list[TopicPartition]
    breaks: int = 0  # how often the payments topic did not go on from where the database had it
    _verified: tuple[int, int] | None = field(default=None, init=False)

    async def compare(self) -> None:
        """When it returns, every payment broadcast before the call is stored, and a restore has its hold."""
        topic = TopicPartition(self.kafka.topics.payments, 0)
        while True:
            offset, timestamp, unheld = await self._marks()
            end = (await self.consumer.end_offsets([topic]))[topic]
            if offset is None or offset > end or not await self._goes_on(topic, offset, timestamp):
                await self._begin_again(topic, offset, end)
                continue
            while offset < end:
                records = await self._read(topic, offset)
                await self._take(records)
                offset = records[-1].offset + 1
            if unheld:
                async with self._locked():
                    pass
            return

    async def survey(self) -> None:
        """Looks for the signs that need no payments topic: the groups' offsets, and the runs topic."""
        topics = self.kafka.topics
        async with self.kafka.admin() as admin:
            groups = [*map(topics.logs, self.project.subscribed_networks), topics.matches]
            offsets = [await admin.list_consumer_group_offsets(group) for group in groups]
        mirrored = {partition_name(*place): offset for group in offsets for place, offset in group.items()}
        ends = await end_offsets_of(self.consumer, self.partitions)
        runs_ends = {place: end for place, end in ends.items() if place.topic == topics.runs}
        commands = await self._last_commands(runs_ends)
        async with self._locked() as (conn, _, checked):
            read = dict(await fetch_all(conn, SQL["high_offsets"]))
            for place, end in ends.items():
                name = partition_name(*place)
                await note_if_read_further(conn, name, mirrored.get(name), read.get(name, 0), end)
            new = [key for place, key in commands.items() if runs_ends[place] > checked.get(str(place.partition), 0)]
            for (key,) in (await fetch_all(conn, SQL["missing_runs"], {"keys": new}))[:1]:
                await note_restore(conn, topics.runs, f"{topics.runs} names the run {key}, which the database lacks")
            await conn.execute(SQL["mark_runs"], {"ends": Jsonb({str(at.partition): n for at, n in runs_ends.items()})})

    async def release(self) -> bool:
        """Lifts the hold on all payments. Returns whether there was one."""
        ends = {
            partition_name(*place): end for place, end in (await end_offsets_of(self.consumer, self.partitions)).items()
        }
        async with self._locked() as (conn, _, _):
            released = await fetch_value(conn, SQL["release"], {"ends": Jsonb(ends)})
            await holds.lift(conn, CAUSE, holds.HoldScope.ALL)
        return released is not None

    async def _marks(self) -> tuple[int | None, int, bool]:
        async with self.database.connection() as conn:
            for offset, timestamp, unheld in await fetch_all(conn, SQL["marks"]):
                return offset, timestamp, unheld
        raise self._half_restored

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[tuple[Connection, int | None, dict[str, int]]]:
        """A transaction with the marks, at whose end a restore that has been noted gets its hold."""
        async with self.database.transaction() as conn:
            if not (marks := await fetch_all(conn, SQL["lock"])):
                raise self._half_restored
            yield conn, marks[0][0], marks[0][1]
            await hold_if_restored(conn)

    @property
    def _half_restored(self) -> DatabaseUnavailable:
        return DatabaseUnavailable(f"{self.database.name} is being restored: rflow.kafka_marks is still empty")

    async def _goes_on(self, topic: TopicPartition, offset: int, timestamp: int) -> bool:
        """Whether this is the topic that the mark was made in, with every record after the mark still there."""
        if self._verified != (offset, timestamp):
            first = (await self.consumer.beginning_offsets([topic]))[topic]
            if offset < first or (offset > first and (await self._read(topic, offset - 1))[0].timestamp != timestamp):
                return False
            self._verified = (offset, timestamp)
        return True

    async def _begin_again(self, topic: TopicPartition, seen: int | None, end: int) -> None:
        """For a topic that is new to this database, or has lost records: it cannot say that nothing else was paid."""
        first = (await self.consumer.beginning_offsets([topic]))[topic]
        if first >= end:
            async with self.kafka.publisher() as publisher:
                await publisher.publish(topic.topic, [payments_topic.OPENING])
        await self.survey()
        offset = first
        records = list[ConsumerRecord]()
        while not records or offset < end:
            records = await self._read(topic, offset)
            async with self._locked() as (conn, _, _):
                await self._put_back(conn, records)
            offset = records[-1].offset + 1
        async with self._locked() as (conn, stored, _):
            if stored == seen:
                await conn.execute(SQL["incomplete"])
                await self._advance(conn, records[-1])
        self.breaks += 1

    async def _take(self, records: list[ConsumerRecord]) -> None:
        async with self._locked() as (conn, stored, _):
            if stored is None or stored < records[0].offset:
                raise DatabaseUnavailable(f"{self.database.name} went back while it was being compared with Kafka")
            if stored <= records[-1].offset:
                await self._put_back(conn, records[stored - records[0].offset :])
                await self._advance(conn, records[-1])

    async def _advance(self, conn: Connection, last: ConsumerRecord) -> None:
        await conn.execute(SQL["advance"], {"offset": last.offset + 1, "timestamp": last.timestamp})
        self._verified = (last.offset + 1, last.timestamp)

    async def _put_back(self, conn: Connection, records: list[ConsumerRecord]) -> None:
        broadcasts = [each for record in records if (each := payments_topic.parse(record.value))]
        if lost := await payments_topic.forgotten(conn, broadcasts, self.project.retention.runs_seconds):
            topic = self.kafka.topics.payments
            evidence = f"{topic} has transactions that the database lacks, such as {lost[-1].tx_hash}"
            restore = await note_restore(conn, topic, evidence)
            assert restore is not None, "evidence without an offset is never taken for old"
            for broadcast in lost:
                await payments_topic.put_back(conn, restore, broadcast)

    async def _last_commands(self, ends: dict[TopicPartition, int]) -> dict[TopicPartition, str]:
        """The key of each partition's last run, unless that is old enough for retention to have pruned it."""
        kept_seconds = self.project.retention.runs_seconds
        oldest_ms = 0 if kept_seconds is None else (time.time() - kept_seconds / 2) * 1000
        firsts = await self.consumer.beginning_offsets(list(ends))
        keys = dict[TopicPartition, str]()
        for place in (place for place, end in ends.items() if end > firsts[place]):
            record = (await self._read(place, ends[place] - 1))[0]
            try:
                keys |= {place: _decode_command(record.value or b"").key} if record.timestamp > oldest_ms else {}
            except msgspec.MsgspecError:
                continue
        return keys

    async def _read(self, place: TopicPartition, offset: int) -> list[ConsumerRecord]:
        if self.consumer.assignment() != {place}:
            self.consumer.assign([place])
        self.consumer.seek(place, offset)
        self.consumer.resume(place)
        fetched = await self.consumer.getmany(timeout_ms=REQUEST_SECONDS * 1000, max_records=BATCH_RECORDS)
        self.consumer.pause(place)  # or it would go on fetching between audits
        records: list[ConsumerRecord] = fetched.get(place, [])
        if not records or records[0].offset != offset:
            raise TransientError(f"{self.kafka.name} does not deliver {place.topic} from offset {offset}")
        return records


async def hold_if_restored(conn: Connection) -> None:
    """For the transaction that may have noted a restore."""
    if await fetch_value(conn, SQL["to_hold"]):
        await holds.place(conn, CAUSE, REASON, holds.HoldScope.ALL)


@asynccontextmanager
async def open_audit(project: Project, database: Database, kafka: Kafka) -> AsyncIterator[Audit]:
    topics = kafka.topics
    networks = project.subscribed_networks
    await kafka.create_topics(networks, payments=True)
    names = [*map(topics.logs, networks), *map(topics.catchup, networks)]
    partitions = [TopicPartition(name, 0) for name in names]
    partitions += [*await kafka.partitions(topics.matches), *await kafka.partitions(topics.runs)]
    async with kafka.consumer(fetch_max_wait_ms=20) as consumer:
        yield Audit(project, database, kafka, consumer, partitions)
