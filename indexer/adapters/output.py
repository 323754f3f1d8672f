"""`OutputPort` over Kafka."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec

from rflow.clients.kafka import Message, Publisher
from rflow.clients.topic_settings import TopicSettings
from rflow.schemas.parts import split
from rflow.schemas.records import Log, LogRecord, Part, Progress, Reorg, Transaction, Undecoded

_HEADERS = {
    kind: [("type", str(kind.__struct_config__.tag).encode())]
    for kind in (Log, Transaction, Undecoded, Part, Progress, Reorg)
}


class TopicOutput:
    def __init__(self, publisher: Publisher, topic: str) -> None:
        self._publisher = publisher
        self._topic = topic
        self._acks: list[asyncio.Future[Any]] = []
        self._added_records = 0  # how many more records the open segment has than logs, since some were split

    async def send(self, records: Sequence[LogRecord]) -> None:
        settings = await self._publisher.settings(self._topic)
        self._acks += await self._publisher.send(self._topic, self._messages(records, settings))

    async def flush(self) -> None:
        acks = self._acks
        self._acks = []
        await self._publisher.acknowledged(acks)

    def _messages(self, records: Sequence[LogRecord], settings: TopicSettings) -> Iterator[Message]:
        encode = msgspec.json.Encoder().encode
        log_headers = _HEADERS[Log]
        room_bytes = settings.room_bytes
        for record in records:
            value = encode(self._counted(record) if type(record) is Progress else record)
            if len(value) > room_bytes and isinstance(record, Log | Undecoded) and not settings.fits(value):
                parts = list(split(record, value, room_bytes))
                self._added_records += len(parts) - 1
                yield from ((None, encode(part), _HEADERS[Part]) for part in parts)
            elif type(record) is Log:
                yield _key(record.contract, record.name), value, log_headers
            else:
                yield None, value, _HEADERS[type(record)]

    def _counted(self, progress: Progress) -> Progress:
        added = self._added_records
        self._added_records = 0
        return msgspec.structs.replace(progress, count=progress.count + added)


@cache
def _key(contract: str, event: str) -> bytes:
    return f"{contract}.{event}".encode()
