"""Makes the progress records that close segments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rflow.indexer.chain import Block
from rflow.indexer.fetch.headers import read_blocks
from rflow.indexer.fetch.reading import Reading
from rflow.indexer.follow.finality import Finality
from rflow.indexer.ports import NodePort
from rflow.indexer.publish.decoding import Decoder, Records
from rflow.schemas.project import Network
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import DepthWatermark, Progress

Depths = dict[str, DepthWatermark]


@dataclass(frozen=True)
class Closer:
    network: Network
    node: NodePort
    finality: Finality
    epoch: int
    depths: Sequence[int]

    async def marks(self, end: Block, at_hand: Callable[[int], Block | None]) -> Depths:
        """For each number of confirmations, the newest block that has that many once `end` is published."""
        numbers = {depth: end.number - depth for depth in self.depths if end.number >= depth}
        known = {number: block for number in numbers.values() if (block := at_hand(number))}
        known |= await read_blocks(self.node, self.network.name, set(numbers.values()) - known.keys())
        return {str(depth): DepthWatermark(number, known[number].timestamp) for depth, number in numbers.items()}

    def heartbeat(
        self, end: Block, head: int, reorg_generation: int, depths: Depths, backfill: str | None = None
    ) -> Progress:
        return Progress(
            network=self.network.name,
            chain_id=self.network.chain_id,
            epoch=self.epoch,
            reorg_generation=reorg_generation,
            from_block=end.number + 1,
            block_number=end.number,
            block_hash=end.hash,
            block_timestamp=end.timestamp,
            head=max(head, end.number),
            safe=self.finality.through("safe", end.number),
            finalized=self.finality.through("finalized", end.number),
            count=0,
            sources=[],
            depths=depths | self.finality.marks(end.number),
            backfill=backfill,
        )


def close_segments(decoder: Decoder, reading: Reading, at_end: Progress) -> Iterator[tuple[Records, Progress]]:
    """Each segment's records, and the progress record that closes it. `at_end` is that of the last block."""
    first = reading.chunk.span.first
    sources = list(dict.fromkeys(each for source in reading.sources for each in (source.plain_id, source.id)))
    for records, last in decoder.segments(reading):
        progress = at_end if last.number == at_end.block_number else _earlier(at_end, last)
        yield records, replace(progress, from_block=first, count=len(records), sources=sources)
        first = last.number + 1


def _earlier(progress: Progress, block: Block) -> Progress:
    return replace(
        progress,
        block_number=block.number,
        block_hash=block.hash,
        block_timestamp=block.timestamp,
        safe=None if progress.safe is None else min(progress.safe, block.number),
        finalized=None if progress.finalized is None else min(progress.finalized, block.number),
        depths={},
    )


def marked_depths(subscriptions: Iterable[Subscription]) -> list[int]:
    depths = {subscription.confirmations for subscription in subscriptions if subscription.needs_watermarks}
    return sorted(depth for depth in depths if isinstance(depth, int) and depth)
