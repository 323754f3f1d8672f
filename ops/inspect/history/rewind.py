"""Sends a network's sink or an export back. A running one is fenced by the new epoch, and loads its position again."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata

from rflow.clients.kafka import Kafka
from rflow.clients.postgres import fetch_all, fetch_value, named_sql
from rflow.errors import PermanentError, UserError
from rflow.ops.inspect.history.topics import open_topic
from rflow.ops.services import Services
from rflow.schemas.project.exports import Export, FinalTopic
from rflow.sinks.exports.checkpoint import checkpoint_of
from rflow.sinks.exports.mending import rewind_command
from rflow.sinks.exports.store import row_key
from rflow.streams.runtime.checkpoints import NOTE

SQL = named_sql(__file__)


@dataclass(frozen=True)
class Rewound:
    offsets: dict[str, int]
    lost: tuple[int, int] | None  # blocks that were asked for and are no longer on the topic


async def rewind(services: Services, network: str, block: int | None) -> Rewound:
    """Moves the network's offset back to `block`, or to the start of the topic if that is None."""
    kafka, start, clock = services.kafka, *await _extent(services, network)
    live = kafka.topics.logs(network)
    catchup = kafka.topics.catchup(network)
    wanted = max(start, block or 0)
    async with open_topic(kafka, live) as topic:
        window = services.project.networks[network].reorg_window
        offsets = {live: topic.first if block is None else await topic.scan(block, await topic.bisect(block - window))}
        found = await topic.segment_at(topic.first)
        oldest = clock + 1 if found is None else found[1].from_block
        if found and found[0] < topic.first:
            oldest = found[1].block_number + 1
    async with open_topic(kafka, catchup) as topic:
        offsets[catchup] = topic.first if block is None else await topic.scan(block, topic.first)
        if (found := await topic.segment_at(topic.first)) and topic.first == 0:
            oldest = min(oldest, found[1].from_block)
    lost = (wanted, min(oldest - 1, clock)) if wanted < oldest and wanted <= clock else None
    if lost and block is not None:
        raise PermanentError(describe_loss(network, lost))
    await kafka.create_topics([network])
    await _move(services, live, offsets)
    return Rewound(offsets, lost)


async def refill(services: Services, network: str, block: int | None) -> None:
    """Sends every subscription back, so that backfill ranges fetch those blocks from the node again."""
    await _extent(services, network)
    async with services.database.transaction() as conn:
        await conn.execute(SQL["fence"], {"group": services.kafka.topics.logs(network)})
        await conn.execute(SQL["send_back"], {"network": network, "block": block or 0})


async def redo_export(services: Services, export: Export, network: str, block: int | None) -> None:
    """Has the export's worker take back what it wrote from `block` on, and write it again."""
    async with services.database.transaction() as conn:
        row = row_key(export, network)
        if (stored := await fetch_value(conn, SQL["export_checkpoint"], row)) is None:
            raise UserError(f"export {export.name} has written nothing of {network} yet, so there is nothing to rewind")
        _check_redo(export, network, checkpoint_of(stored).wrong_from, block or 0)
        await conn.execute(SQL["redo_export"], row | {"block": block or 0})


def _check_redo(export: Export, network: str, wrong_from: int | None, block: int) -> None:
    is_topic = isinstance(export.destination, FinalTopic)
    if is_topic and wrong_from is None:
        raise UserError(
            f"{export.destination} would get its records twice. To write export {export.name} again, give it a new "
            "`topic`"
        )
    if wrong_from is not None and (block > wrong_from or (is_topic and block < wrong_from)):
        command = rewind_command(export, network, wrong_from)
        raise UserError(f"the reorg replaced the blocks of {network} from {wrong_from}, so run {command}")


def describe_loss(network: str, lost: tuple[int, int]) -> str:
    return (
        f"blocks {lost[0]} to {lost[1]} of {network} are no longer on the topic (retention, or it was recreated); "
        f"to refill them from the node: rflow rewind --network {network} --to-block {lost[0]} --from-node"
    )


async def _extent(services: Services, network: str) -> tuple[Any, ...]:
    async with services.database.connection() as conn:
        [(start, clock)] = await fetch_all(conn, SQL["extent"], {"network": network})
    if start is None or clock is None:
        raise UserError(f"nothing of {network} has been read yet, so there is nothing to rewind")
    return start, clock


async def _move(services: Services, group: str, offsets: dict[str, int]) -> None:
    moved: dict[str, int] = {}  # a mirror that was ahead of its checkpoint would be taken for a restore
    async with services.database.transaction() as conn:
        for topic, offset in offsets.items():
            moved.update(await fetch_all(conn, SQL["move"], {"group": group, "topic": topic, "offset": offset}))
    if moved:
        await _mirror(services.kafka, group, moved)


async def _mirror(kafka: Kafka, group: str, offsets: dict[str, int]) -> None:
    """Copies the offsets to Kafka, for its lag tools.

    The broker refuses this while the sink runs, and the sink then copies them itself.
    """
    noted = {TopicPartition(topic, 0): OffsetAndMetadata(offset, NOTE) for topic, offset in offsets.items()}
    async with kafka.consumer(group_id=group) as consumer:
        consumer.assign(list(noted))
        with suppress(KafkaError):
            await consumer.commit(noted)
