"""Reads the newest blocks of a fast chain as one range, where reading each by hash would take two calls a block.

What reading by hash shows at once is shown in other ways:

- That the node has the blocks: the endpoint that answered must also answer for the head by its hash.
- That they are on our branch: our newest block and the head are read again before the range is admitted.
- That each log is of that branch, and that none is missing: the second reading compares hashes and counts.
"""

from collections.abc import Sequence

from rflow.indexer.chain import Block, Chunk, NodeLog, Span
from rflow.indexer.fetch.children import Children, Finds, factories_of
from rflow.indexer.fetch.chunks import block_of_log, checked
from rflow.indexer.fetch.coverage import Coverage
from rflow.indexer.fetch.reading import Reader, Reading
from rflow.indexer.ports import NodePort, TooWide
from rflow.schemas.project import Network
from rflow.schemas.project.chains import FEWEST_BLOCKS_BY_RANGE, chain_of
from rflow.schemas.project.subscriptions import Source


class RecentReader(Reader):
    def __init__(self, node: NodePort, network: Network, children: Children) -> None:
        super().__init__(node, network, children)
        self._coverage = Coverage(network.name, near_blocks=0)  # these ranges end at the head itself

    def suits(self, span: Span, sources: Sequence[Source], head: Block) -> bool:
        """Whether the span is the newest blocks of a fast chain, and the children before it are known."""
        return (
            chain_of(self._network.chain_id).fast
            and span.first > 0  # block 0 must be stored, or a reorg of the first range would find no fork
            and span.last == head.number
            and FEWEST_BLOCKS_BY_RANGE <= span.width <= self._near_blocks
            and not self._children.behind(factories_of(sources), span.first - 1)
        )

    async def read_to_head(self, span: Span, sources: Sequence[Source], head: Block) -> Reading:
        self._head = head
        logs, finds = await self._in_pieces(span, sources)
        blocks = {number: block for number in logs if (block := block_of_log(number, logs[number][0]))}
        blocks[head.number] = head
        blocks |= await self._blocks(logs.keys() - blocks.keys())
        return await self._with_calls(
            checked(self._network.name, Chunk(span, blocks, logs, linked=False)), finds, sources
        )

    async def _in_pieces(
        self, span: Span, sources: Sequence[Source]
    ) -> tuple[dict[int, list[NodeLog]], dict[str, Finds]]:
        """One piece, unless the node refuses a range this wide."""
        while True:
            width = self._pace.width
            pieces = [Span(first, min(first + width - 1, span.last)) for first in span.numbers[::width]]
            try:
                logs, finds = await self._logs(pieces, span, sources, factories_of(sources))
            except TooWide as refusal:
                self._pace.refused(pieces[0], refusal.suggested, refusal.most_blocks)
                continue
            self._pace.answered(pieces[0], sum(map(len, logs.values())) // len(pieces), self._fetcher.cap)
            return logs, finds
