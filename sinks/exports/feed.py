"""Reads one of a network's topics as segments, at the export's own pace and outside any consumer group."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from rflow.clients.kafka import Kafka
from rflow.streams.matching.segments import Framer, Segment, parse_record
from rflow.streams.runtime.fetches import STAY_PACKED, unpacked

FETCH_BATCHES = 8
FETCH_BYTES = 512 * 1024
WAIT_MS = 200


class SegmentFeed:
    """It holds one fetch at a time. Blocks that are not deep enough wait on the topic, and not in memory."""

    def __init__(self, consumer: AIOKafkaConsumer, partition: TopicPartition, offset: int, first_epoch: int) -> None:
        self.topic: str = partition.topic
        self.segments: deque[Segment] = deque()
        self._consumer = consumer
        self._partition = partition
        self._first_epoch = first_epoch
        self._position = offset
        self._fetch_began = offset
        self._at_end = False
        self._framer = self._new_framer()

    @property
    def resume_offset(self) -> int:
        """An offset before every segment that is still in `segments` or unfinished."""
        return self._fetch_began if self.segments else self._position - self._framer.open_records

    async def fetch(self) -> bool:
        """Call it when `segments` is empty. Returns False if the topic has no more records."""
        fetched = await self._consumer.getmany(timeout_ms=0 if self._at_end else WAIT_MS, max_records=FETCH_BATCHES)
        if not (records := list(unpacked(fetched.get(self._partition, ())))):
            end = (await self._consumer.end_offsets([self._partition]))[self._partition]
            self._at_end = await self._consumer.position(self._partition) == end
            return not self._at_end
        self._at_end = False
        if records[0].offset != self._position:  # retention has passed it, or the topic was recreated
            self._position = records[0].offset
            self._framer = self._new_framer()
        self._fetch_began = self.resume_offset
        self._position = records[-1].offset + 1
        items = self._framer.feed([parse_record(record.value or b"") for record in records])
        self.segments.extend(item for item in items if isinstance(item, Segment))  # reorgs come from Postgres
        return True

    def _new_framer(self) -> Framer:
        framer = Framer()
        framer.ignore_before(self._first_epoch)
        return framer


@asynccontextmanager
async def open_feed(kafka: Kafka, topic: str, offset: int, first_epoch: int) -> AsyncIterator[SegmentFeed]:
    partition = TopicPartition(topic, 0)
    async with kafka.consumer(
        auto_offset_reset="earliest", max_partition_fetch_bytes=FETCH_BYTES, value_deserializer=STAY_PACKED
    ) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, offset)
        yield SegmentFeed(consumer, partition, offset, first_epoch)
