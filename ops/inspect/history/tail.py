"""Follows topics as any other reader would, with no consumer group."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec

from rflow.clients.kafka import Kafka
from rflow.schemas.parts import Joiner
from rflow.schemas.records import Part

SHOWN = (b"log", b"transaction", b"undecoded", b"reorg", b"run")


async def follow(kafka: Kafka, topics: Sequence[str], *, from_start: bool) -> AsyncGenerator[dict[str, Any], None]:
    joiners: defaultdict[tuple[str, int], Joiner] = defaultdict(Joiner)
    async with kafka.consumer(*topics, auto_offset_reset="earliest" if from_start else "latest") as consumer:
        async for record in consumer:
            kind = dict(record.headers).get("type")
            if kind in SHOWN:
                yield msgspec.json.decode(record.value)
            elif kind == b"part":
                part = msgspec.json.decode(record.value, type=Part)
                if whole := joiners[record.topic, part.epoch].add(part):
                    yield msgspec.json.decode(whole)
