"""Kafka: topics, an idempotent producer with a deadline on its acks, and plain consumers."""

import asyncio
import logging
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.codec import zstd_encode
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidPartitionsError,
    InvalidTimestampError,
    KafkaError,
    MessageSizeTooLargeError,
    PolicyViolationError,
    ProducerFenced,
    RecordListTooLargeError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailed,
    UnknownError,
    for_code,
)
from aiokafka.record._crecords import default_records

from rflow.clients.kafka_diagnosis import diagnose
from rflow.clients.topic_settings import LARGEST_RECORD_BYTES, SMALLEST_LIMIT, WANTED_LIMITS, TopicSettings
from rflow.errors import PermanentError, TransientError, UserError
from rflow.runtime.tasks import StrayCancellation, within
from rflow.schemas.project import KafkaSettings
from rflow.schemas.records import Topics

log = logging.getLogger("rflow")

# Key, value and headers.
Message = tuple[bytes | None, bytes, list[tuple[str, bytes]]]

T = TypeVar("T")

REQUEST_SECONDS = 10
TRANSACTION_SECONDS = 30  # after this the broker aborts the transaction of a writer that has died
BATCH_BYTES = 1024 * 1024
# The broker stamps each heartbeat with its own time. They are of no use after a few minutes.
HEARTBEATS_CONFIG = {"message.timestamp.type": "LogAppendTime", "retention.ms": "3600000"}

# aiokafka has no setting for the level. On logs, its level 3 takes three times as long as 1, and saves no space.
default_records.zstd_encode = partial(zstd_encode, level=1)


class Kafka:
    """A project's view of its broker. Errors leave it as `TransientError` or `PermanentError`."""

    def __init__(self, settings: KafkaSettings, project: str) -> None:
        assert settings.bootstrap is not None, "the embedded broker's address is filled in before this"
        self.settings = settings
        self.servers = [server.strip() for server in settings.bootstrap.split(",")]
        self.name = f"the Kafka broker at {settings.bootstrap}"
        self.topics = Topics(project)
        # For topics whose settings rflow may not read. It falls each time that the broker refuses a batch's size.
        self._assumed_limit_bytes = LARGEST_RECORD_BYTES

    @cached_property
    def ssl_context(self) -> ssl.SSLContext | None:
        if (tls := self.settings.tls) is None:
            return None
        try:
            return tls.context()
        except OSError as error:
            raise UserError(f"kafka.tls: a certificate or key cannot be read: {error}") from None

    @cached_property
    def security(self) -> dict[str, Any]:
        tls = self.ssl_context
        sasl = self.settings.sasl
        options = {"ssl_context": tls, "security_protocol": ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT")}
        if sasl is None:
            return options
        login = {"sasl_plain_username": sasl.username, "sasl_plain_password": sasl.password}
        return options | login | {"sasl_mechanism": sasl.mechanism}

    @property
    def _options(self) -> dict[str, Any]:
        timing = {"request_timeout_ms": REQUEST_SECONDS * 1000}
        return {"bootstrap_servers": self.servers, "client_id": "rflow", **timing, **self.security}

    async def create_topics(self, networks: Iterable[str], *, payments: bool = False) -> None:
        """Creates whichever of the project's topics are missing."""
        ordered = [name(network) for network in networks for name in (self.topics.logs, self.topics.catchup)]
        wanted = dict.fromkeys(ordered, 1)
        wanted |= dict.fromkeys([self.topics.matches, self.topics.runs], self.settings.partitions)
        wanted |= {self.topics.payments: 1} if payments else {}
        await self._create(wanted, {})

    async def create_heartbeats_topic(self) -> None:
        await self._create({self.topics.heartbeats: 1}, HEARTBEATS_CONFIG)

    async def create_final_topic(self, name: str, partitions: int) -> None:
        await self._create({name: partitions}, {})

    async def _create(self, partitions: dict[str, int], config: dict[str, str]) -> None:
        """Asks for the largest records first. If the broker's policy refuses each size, its own default is used."""
        async with self.admin() as admin:
            existing = set(await admin.list_topics())
            if not (missing := [name for name in partitions if name not in existing]):
                return
            copies = self.settings.replication or min(3, len((await admin.describe_cluster())["brokers"]))
            for size in [*({"max.message.bytes": str(limit)} for limit in WANTED_LIMITS), {}]:
                configs = self._config(copies) | config | size
                topics = [NewTopic(name, partitions[name], copies, topic_configs=configs) for name in missing]
                reply = await admin.create_topics(topics)
                codes = {code for _, code, *_ in reply.topic_errors}
                if codes.isdisjoint([PolicyViolationError.errno, InvalidConfigurationError.errno]):
                    break
            self._check_created(reply)

    async def check_topics(self, networks: Iterable[str], clock_ahead_seconds: float) -> None:
        """Refuses topics that would lose or reject rflow's records."""
        topics = self.topics
        names = [name(network) for network in networks for name in (topics.logs, topics.catchup)]
        found = await self.topic_settings([*names, topics.runs, topics.matches, topics.payments])
        faults = [fault for name, settings in found.items() if (fault := settings.fault(name))]
        clock_faults = (settings.clock_fault(name, clock_ahead_seconds) for name, settings in found.items())
        faults += [fault for fault in clock_faults if fault][:1]
        if faults:
            raise PermanentError("\n".join(f"{self.name} {fault}" for fault in faults))

    async def topic_settings(self, topics: Sequence[str]) -> dict[str, TopicSettings]:
        """A topic that does not exist, or whose settings rflow may not read, gets the defaults."""
        found = dict.fromkeys(topics, TopicSettings(self._assumed_limit_bytes))
        async with self.admin() as admin:
            [reply] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in topics])
        for code, _, _, topic, entries in reply.resources:
            if not code:
                found[topic] = TopicSettings.of({name: value for name, value, *_ in entries if value is not None})
        return found

    async def partitions(self, topic: str) -> list[TopicPartition]:
        async with self.admin() as admin:
            [described] = await admin.describe_topics([topic])
        return sorted(TopicPartition(topic, each["partition"]) for each in described["partitions"])

    async def widen_matches(self) -> None:
        """Adds partitions to the matches topic until it has as many as the project asks for.

        Its records only wake the correlators, so it does no harm that a workflow's records change partition.
        """
        topic = self.topics.matches
        wanted = self.settings.partitions
        if 0 < (count := len(await self.partitions(topic))) < wanted:
            async with self.admin() as admin:
                try:
                    with suppress(InvalidPartitionsError):  # another process has just added them
                        await admin.create_partitions({topic: NewPartitions(wanted)})
                except (TopicAuthorizationFailedError, PolicyViolationError):
                    log.warning(
                        f"{self.name} does not let rflow add partitions to {topic}, so at most {count} of its workers "
                        f"can correlate: give the topic {wanted} partitions with Kafka's tools"
                    )

    def _config(self, copies: int) -> dict[str, str]:
        return {
            "retention.ms": str(self.settings.retention_seconds * 1000),
            "cleanup.policy": "delete",
            "min.insync.replicas": str(max(1, copies - 1)),
        }

    def _check_created(self, reply: Any) -> None:
        for topic, code, *detail in reply.topic_errors:
            if code not in (0, TopicAlreadyExistsError.errno):
                kind = TransientError if for_code(code).retriable else PermanentError
                raise kind(f"{self.name} refuses to create {topic}: {detail[0] if detail else for_code(code).message}")

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self._options)
        async with self._started(admin.start(), admin.close):
            yield admin

    @asynccontextmanager
    async def publisher(self, transactional_id: str | None = None) -> AsyncIterator["Publisher"]:
        """After any error leave this block: a producer that has failed cannot be trusted with order again.

        With a `transactional_id` it fences off every earlier publisher of that id, and only `publish_together` works.
        """
        sizes = {"max_batch_size": BATCH_BYTES, "max_request_size": LARGEST_RECORD_BYTES}
        once = {"transactional_id": transactional_id, "transaction_timeout_ms": TRANSACTION_SECONDS * 1000}
        producer = AIOKafkaProducer(**self._options, **sizes, **once, enable_idempotence=True, compression_type="zstd")
        async with self._started(producer.start(), lambda: _abandon(producer)):
            yield Publisher(producer, self)

    @asynccontextmanager
    async def consumer(self, *topics: str, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
        consumer = AIOKafkaConsumer(*topics, **self._options | {"enable_auto_commit": False} | options)
        async with self._started(consumer.start(), lambda: _leave(consumer)):
            yield consumer

    @asynccontextmanager
    async def _started(self, start: Awaitable[None], stop: Any) -> AsyncIterator[None]:
        try:
            try:
                await within(2 * REQUEST_SECONDS, start)
            except TransactionalIdAuthorizationFailed:
                raise PermanentError(
                    f"{self.name} does not let rflow use transactions: allow its account to write with the "
                    f"transactional ids that start with `rflow.{self.topics.project}.`"
                ) from None
            except (KafkaError, OSError):
                raise await diagnose(self.name, self.servers, self.security) from None
            with self.naming_outages():
                yield
        finally:
            with suppress(KafkaError, TimeoutError, StrayCancellation):
                await within(2, stop())

    @contextmanager
    def naming_outages(self) -> Iterator[None]:
        try:
            yield
        except InvalidTimestampError:
            raise TransientError(
                f"{self.name} refuses the time of rflow's records: this machine's clock and the broker's differ"
            ) from None
        except (MessageSizeTooLargeError, RecordListTooLargeError):
            self._assumed_limit_bytes = max(SMALLEST_LIMIT, self._assumed_limit_bytes // 8)
            raise TransientError(f"{self.name} refuses records above a topic's `max.message.bytes`") from None
        except ProducerFenced:
            raise TransientError(f"{self.name} has given the topic to another writer") from None
        except TopicAuthorizationFailedError as error:
            raise TransientError(f"{self.name} does not let rflow's account use a topic: {error}") from None
        except UnknownError:  # aiokafka has no name for INVALID_RECORD
            raise TransientError(
                f"{self.name} refuses a request; check that the `cleanup.policy` of rflow's topics is `delete`"
            ) from None
        except KafkaError as error:
            raise TransientError(f"{self.name} is unavailable: {type(error).__name__}") from None


def partition_for(key: str, partitions: int) -> int:
    return zlib.crc32(key.encode()) % partitions


def partition_name(topic: str, partition: int) -> str:
    """The name under which a partition's checkpoint is stored. A topic's name cannot hold a colon."""
    return f"{topic}:{partition}" if partition else topic


def named_partition(name: str) -> TopicPartition:
    topic, _, partition = name.partition(":")
    return TopicPartition(topic, int(partition or 0))


async def end_offsets_of(consumer: AIOKafkaConsumer, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
    """Asks about all the topics at once. Left to itself, aiokafka discovers one each 100 ms."""
    for partition in partitions:
        consumer._client.add_topic(partition.topic)
    ends: dict[TopicPartition, int] = await consumer.end_offsets(partitions)
    return ends


class Publisher:
    def __init__(self, producer: AIOKafkaProducer, kafka: Kafka) -> None:
        self._producer = producer
        self._kafka = kafka
        self._settings: dict[str, TopicSettings] = {}

    async def settings(self, topic: str) -> TopicSettings:
        """Read once by each publisher. A refused record ends the publisher, so the next sees a changed setting."""
        if topic not in self._settings:
            found = (await self._in_time(self._kafka.topic_settings([topic])))[topic]
            if fault := found.fault(topic):
                raise TransientError(f"{self._kafka.name} {fault}")
            self._settings[topic] = found
        return self._settings[topic]

    async def partitions(self, topic: str) -> int:
        await self.settings(topic)  # so that the first record does not wait for them
        return len(await self._in_time(self._producer.partitions_for(topic)))

    async def send(self, topic: str, messages: Iterable[Message], partition: int = 0) -> list[asyncio.Future[Any]]:
        """Queues the messages in order. They are safe once `acknowledged` has returned for the result."""
        batch_bytes = min(BATCH_BYTES, (await self.settings(topic)).room_bytes)

        async def queue() -> list[asyncio.Future[Any]]:
            await self._producer.partitions_for(topic)
            batches = self._pack(messages, batch_bytes)
            return [await self._producer.send_batch(batch, topic, partition=partition) for batch in batches]

        return await self._in_time(queue())

    async def acknowledged(self, acks: Iterable[asyncio.Future[Any]]) -> None:
        async def wait_for_each() -> None:
            for ack in acks:
                await asyncio.shield(ack)

        await self._in_time(wait_for_each())

    async def publish(self, topic: str, messages: Iterable[Message], partition: int = 0) -> None:
        await self.acknowledged(await self.send(topic, messages, partition))

    async def publish_together(self, topic: str, by_partition: Mapping[int, Iterable[Message]]) -> None:
        """One transaction. After an error it may have been committed or not."""
        await self._in_time(self._producer.begin_transaction())
        acks = [ack for number, messages in by_partition.items() for ack in await self.send(topic, messages, number)]
        await self.acknowledged(acks)
        await self._in_time(self._producer.commit_transaction())

    def _pack(self, messages: Iterable[Message], batch_bytes: int) -> Iterator[Any]:
        batch = self._new_batch(batch_bytes)
        now_ms = int(time.time() * 1000)
        for key, value, headers in messages:
            if batch.append(key=key, value=value, timestamp=now_ms, headers=headers) is None:
                yield batch
                batch = self._new_batch(batch_bytes)
                batch.append(key=key, value=value, timestamp=now_ms, headers=headers)
        if batch.record_count():
            yield batch

    def _new_batch(self, size_bytes: int) -> Any:
        self._producer._message_accumulator._batch_size = size_bytes  # aiokafka has one size for all topics
        return self._producer.create_batch()

    async def _in_time(self, request: Awaitable[T]) -> T:
        """Gives the request a deadline, since aiokafka retries an idempotent send for ever."""
        try:
            with self._kafka.naming_outages():
                return await within(REQUEST_SECONDS, request)
        except TimeoutError:
            raise TransientError(f"{self._kafka.name} is unavailable: it does not answer") from None


async def _abandon(producer: AIOKafkaProducer) -> None:
    """`stop` waits to flush, and what was never acknowledged must not be sent after its successor has started."""
    try:
        if (sender := producer._sender.sender_task) and not sender.done():
            sender.cancel()
            await asyncio.wait([sender])
    finally:
        producer._closed = True
        await producer.client.close()


async def _leave(consumer: AIOKafkaConsumer) -> None:
    """A `stop` that is cut short, as by a frozen broker, would leave the sockets open."""
    try:
        await consumer.stop()
    finally:
        await consumer._client.close()
