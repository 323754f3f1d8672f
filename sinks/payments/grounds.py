"""Whether the events that a payment rests on are still on the chain."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rflow.schemas.abi import Abi, DecodeError
from rflow.schemas.errors import Unavailable
from rflow.schemas.keys import digest
from rflow.sinks.payments.chain import Chain, Log


async def block_of(event: Mapping[str, Any], chain: Chain, abi: Abi) -> int:
    """The canonical block that holds the event now. Raises `Unavailable` if none does, since it may yet return."""
    if await chain.is_canonical(event["block_number"], event["block_hash"]):
        return int(event["block_number"])
    number, logs = await chain.canonical_logs(event["tx_hash"])
    topic0, ordinal = event["id"].split(":")[3:5]
    alike = [log for log in logs if log.address.lower() == event["address"] and log.topic0 == topic0]
    if int(ordinal) < len(alike) and _has_args(alike[int(ordinal)], event["args"], abi):
        return number
    raise Unavailable(f"nothing was sent: a reorg has removed or changed the {event['name']} in {event['tx_hash']}")


def _has_args(log: Log, args: Mapping[str, Any], abi: Abi) -> bool:
    for entry in abi.events:
        if (entry.topic0, entry.topic_count) == (log.topic0, len(log.topics)):
            with suppress(DecodeError):
                return digest(entry.typed(entry.decode(log.topics, log.data)[0])) == digest(args)
    return False
