"""Reads a range of blocks from the node as the indexer would publish it, with no database and no broker."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from rflow.clients.rpc import Rpc
from rflow.errors import PermanentError, UserError
from rflow.indexer.adapters.node import RpcNode
from rflow.indexer.chain import Block, Span
from rflow.indexer.fetch.headers import read_block, read_head
from rflow.indexer.fetch.ranges import Interest, stretch
from rflow.indexer.fetch.reading import Reader
from rflow.indexer.follow.finality import Finality
from rflow.indexer.follow.history import History
from rflow.indexer.follow.starts import Deployments, known_children
from rflow.indexer.ports import NodePort, Unsettled
from rflow.indexer.publish.decoding import Decoder, Records
from rflow.indexer.publish.progress import Closer, close_segments, marked_depths
from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import Source
from rflow.schemas.records import Progress

T = TypeVar("T")

PAUSES_SECONDS = (0.05, 0.1, 0.2, 0.5, 1, 2, 4)


def read_range(
    project: Project, network: str, rpc: Rpc, sources: Sequence[Source], from_block: int, to_block: int
) -> AsyncIterator[tuple[Records, Progress]]:
    """Segments of epoch 0 and reorg generation 0. A reorg of the range while it is read is a `PermanentError`."""
    return read_from(project, network, RpcNode(rpc), sources, Span(from_block, to_block))


async def read_from(
    project: Project, name: str, node: NodePort, sources: Sequence[Source], span: Span
) -> AsyncIterator[tuple[Records, Progress]]:
    network = project.networks[name]
    subscriptions = project.subscriptions_on(name)
    head = await read_head(node, name)
    if span.last > head.number:
        raise UserError(f"block {span.last} does not exist yet: the head of network {name} is {head.number}")
    finality = Finality(node, name, subscriptions)
    await finality.refresh(head, time.monotonic())
    end = await _patiently(node, partial(read_block, node, name, span.last))
    finality.believe(History([end], 0), end.number, deep=True)
    children = await known_children(sources, {}, Deployments(node, head.number))
    reader = Reader(node, network, children)
    decoder = Decoder(network, children, 0)
    closer = Closer(network, node, finality, 0, marked_depths(subscriptions))
    cuts = [
        Interest((), subscription.start if isinstance(subscription.start, int) else 0, subscription.end)
        for subscription in subscriptions
    ]
    try:
        while span.width > 0:
            reading = await _patiently(node, partial(reader.read, stretch(cuts, span)[0], sources, head))
            chunk = reading.chunk
            children.add(reading.finds)
            await _check_unchanged(node, name, end)
            if reading.wanted:
                depths = await _patiently(node, partial(closer.marks, chunk.end, chunk.blocks.get))
                for segment in close_segments(decoder, reading, closer.heartbeat(chunk.end, head.number, 0, depths)):
                    yield segment
                span = Span(chunk.span.last + 1, span.last)
    finally:
        reader.far.cancel()


async def _check_unchanged(node: NodePort, network: str, end: Block) -> None:
    if (await _patiently(node, partial(read_block, node, network, end.number))).hash != end.hash:
        raise PermanentError(f"a reorg replaced block {end.number} of network {network} while it was read: try again")


async def _patiently(node: NodePort, work: Callable[[], Awaitable[T]]) -> T:
    for pause in PAUSES_SECONDS:
        try:
            return await work()
        except Unsettled:
            node.rotate()
            await asyncio.sleep(pause)
    return await work()
