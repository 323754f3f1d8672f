"""Writes a final topic.

- Whole blocks go in one Kafka transaction, so a `read_committed` consumer sees all of them or none.
- The transactional id is the same for every writer of a topic and network. Opening one makes the broker finish the
  last one's transaction, and refuse that writer from then on.
- After that, the records beyond the checkpoint's `topic_ends` show what was committed and not checkpointed.
"""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from rflow.clients.kafka import REQUEST_SECONDS, TRANSACTION_SECONDS, Kafka, Message, Publisher, partition_for
from rflow.errors import PermanentError, TransientError
from rflow.runtime.tasks import within
from rflow.schemas.exact_json import dumps, numbers_as_text
from rflow.schemas.export_records import record_maker
from rflow.schemas.project.exports import FinalTopic, label_of
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Log
from rflow.sinks.exports.destination import LastRow
from rflow.sinks.exports.expressions import LogEvaluator

logger = logging.getLogger("rflow")

LONGEST_KEY_BYTES = 512  # a key can be a stranger's text, and must leave room for its record
_BY_ID = "the log's id is its key"  # what follows when the key's expression fails


class _Placed(msgspec.Struct):
    network: str
    contract: str
    signature: str
    block_number: int
    block_hash: str


_decode = msgspec.json.Decoder(_Placed).decode


class TopicWriter:
    is_due = True

    def __init__(
        self,
        kafka: Kafka,
        topic: FinalTopic,
        subscription: Subscription,
        publisher: Publisher,
        consumer: AIOKafkaConsumer,
        partitions: list[TopicPartition],
        checkpointed_ends: dict[int, int],
    ) -> None:
        self._kafka = kafka
        self._topic = topic
        self._subscription = subscription
        self._publisher = publisher
        self._consumer = consumer
        self._partitions = partitions
        self._checkpointed_ends = checkpointed_ends
        self._records = {(each.contract, each.event.signature): record_maker(each) for each in subscription.sources}
        self._key = topic.key if isinstance(topic.key, str) else LogEvaluator(subscription, "key", topic.key, _BY_ID)
        self._messages: dict[int, list[Message]] = defaultdict(list)

    @property
    def has_rows(self) -> bool:
        return bool(self._messages)

    async def last_rows(self) -> dict[str, LastRow]:
        """Has every event of the network, since one may be there under an earlier name of its contract."""
        last: dict[str, LastRow] = {}
        async for value in self._unaccounted_records():
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # another program's record
                record = _decode(value)
                if record.network == self._subscription.network:
                    label = label_of(record.contract, record.signature)
                    row = LastRow(record.block_number, record.block_hash)
                    last[label] = max(last.get(label, row), row)
        return last

    async def cut(self, block: int) -> None:
        """Records cannot be taken off a topic."""

    async def add(self, logs: list[Log]) -> None:
        settings = await self._publisher.settings(self._topic.name)
        encode = msgspec.json.Encoder().encode
        for log in logs:
            record = self._records[log.contract, log.signature](log)
            key = _as_key(record[self._key] if isinstance(self._key, str) else self._key.value(log, log.id))
            if not settings.fits(value := encode(record)):
                raise PermanentError(
                    f"the log {log.id} takes {len(value):,} bytes: raise `max.message.bytes` of {self._topic.name}"
                )
            self._messages[partition_for(key, len(self._partitions))].append((key.encode(), value, []))

    async def commit(self) -> dict[int, int]:
        if self._messages:
            await self._publisher.publish_together(self._topic.name, self._messages)
            self._messages.clear()
        return {partition.partition: end for partition, end in (await self._ends()).items()}

    async def _ends(self) -> dict[TopicPartition, int]:
        ends: dict[TopicPartition, int] = await self._consumer.end_offsets(self._partitions)
        return ends

    async def _unaccounted_records(self) -> AsyncIterator[bytes]:
        """Another network's open transaction holds this up, until it ends or times out."""
        ends = await self._ends()
        options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
        async with self._kafka.consumer(**options) as consumer:
            consumer.assign(self._partitions)
            for partition, end in ends.items():
                known = self._checkpointed_ends.get(partition.partition, 0)
                consumer.seek(partition, known if known <= end else 0)  # else the topic was recreated
            while records := await within(TRANSACTION_SECONDS + 3 * REQUEST_SECONDS, _next_records(consumer, ends)):
                for record in records:
                    yield record.value or b""


async def _next_records(consumer: AIOKafkaConsumer, ends: dict[TopicPartition, int]) -> list[Any]:
    """Empty once every partition has been read to its end."""
    while unread := [partition for partition, end in ends.items() if await consumer.position(partition) < end]:
        if fetched := await consumer.getmany(*unread, timeout_ms=200, max_records=5000):
            return [record for records in fetched.values() for record in records]
    return []


def _as_key(value: object) -> str:
    plain = value if isinstance(value, str) else numbers_as_text(value)
    encoded = plain.encode(errors="replace") if isinstance(plain, str) else dumps(plain)
    return encoded[:LONGEST_KEY_BYTES].decode(errors="ignore")


@asynccontextmanager
async def open_topic_writer(
    kafka: Kafka, topic: FinalTopic, subscription: Subscription, checkpointed_ends: dict[int, int]
) -> AsyncIterator[TopicWriter]:
    await kafka.create_final_topic(topic.name, topic.partitions or 1)
    if not (partitions := await kafka.partitions(topic.name)):
        raise TransientError(f"{kafka.name} does not have the topic {topic.name} yet")
    if topic.partitions not in (None, len(partitions)):
        message = "export %s: the topic %s keeps its %d partitions, since a change would break the order within keys"
        logger.warning(message, subscription.owner, topic.name, len(partitions))
    transactional_id = f"rflow.{kafka.topics.project}.export.{subscription.network}.{topic.name}"
    async with kafka.publisher(transactional_id) as publisher, kafka.consumer() as consumer:
        consumer.assign(partitions)
        consumer.pause(*partitions)  # it only asks where they end
        yield TopicWriter(kafka, topic, subscription, publisher, consumer, partitions, checkpointed_ends)
