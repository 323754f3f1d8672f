"""Reads the next blocks from the node as one consistent `Chunk`.

Near the head, where nodes lag and forks are common, blocks are linked by their parents and their logs are asked for by
hash: a node that lacks one says so. Further back, `FarReader` has many ranges in flight at once.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise

from rflow.indexer.chain import Block, Chunk, NodeLog, Span
from rflow.indexer.fetch.children import Children, Finds, factories_of
from rflow.indexer.fetch.chunks import by_block, checked, listed_factories, mixed, plan_for
from rflow.indexer.fetch.coverage import Coverage
from rflow.indexer.fetch.far import FarReader
from rflow.indexer.fetch.fetching import Fetcher
from rflow.indexer.fetch.headers import read_blocks
from rflow.indexer.fetch.log_counts import LogCounts
from rflow.indexer.fetch.queries import Plan
from rflow.indexer.fetch.ranges import Pace
from rflow.indexer.fetch.transactions import BlockCalls, TransactionReader
from rflow.indexer.ports import NodePort, TooWide, Vet
from rflow.runtime.tasks import together
from rflow.schemas.project import Network
from rflow.schemas.project.subscriptions import Factory, Source

NEAR_BLOCKS = 64
BLOCKS_AT_ONCE = 8


@dataclass(frozen=True)
class Reading:
    chunk: Chunk
    sources: Sequence[Source]  # empty while children are sought in blocks before the ones asked for
    finds: Mapping[str, Finds]
    wanted: bool  # whether it begins the range that was asked for
    calls: Mapping[int, BlockCalls] = field(default_factory=dict)  # by block number


class Reader:
    def __init__(
        self, node: NodePort, network: Network, children: Children, log_counts: LogCounts | None = None
    ) -> None:
        """Blocks in `log_counts` are read by hash however old they are, and get the logs of their earlier readings."""
        self._log_counts = log_counts or LogCounts(())
        self._node = node
        self._network = network
        self._children = children
        self._fetcher = Fetcher(node, network, self._vet_for)
        self.far = FarReader(node, network, children, self._vet_for)
        self._transactions = TransactionReader(node, network.name)
        self._near_blocks = min(NEAR_BLOCKS, network.reorg_window)
        self._coverage = Coverage(network.name, self._near_blocks)
        self._head: Block | None = None  # of the latest `read`; a second reading can only add logs, and is not vetted
        self._pace = Pace(network.max_range)
        self._seeking_pace = Pace(network.max_range)

    async def read(self, span: Span, sources: Sequence[Source], head: Block) -> Reading:
        """Reads the first blocks of the span. If a factory has not been searched up to there, searches on instead."""
        self._head = head
        factories = factories_of(sources)
        if late := self._children.behind(factories, span.first - 1):
            first = min(self._children.by_factory[factory.id].sought for factory in late) + 1
            chunk, finds = await self._chunk(Span(first, span.first - 1), (), late, head, self._seeking_pace)
            return Reading(chunk, (), finds, wanted=False)
        span = self._transactions.narrowed(span, sources)
        return await self._with_calls(*await self._chunk(span, sources, factories, head, self._pace), sources)

    async def _with_calls(self, chunk: Chunk, finds: Mapping[str, Finds], sources: Sequence[Source]) -> Reading:
        chunk, calls = await self._transactions.read(chunk, sources, partial(self._children.includes, finds))
        return Reading(chunk, sources, finds, wanted=True, calls=calls)

    async def logs_again(
        self, span: Span, sources: Iterable[Source], factories: Iterable[Factory]
    ) -> dict[int, list[NodeLog]]:
        """By range, on whichever branch the node is, and for the children that are known."""
        plan = plan_for(self._children, sources, factories)
        logs = list[NodeLog]()
        first = span.first
        while first <= span.last:
            asked = Span(first, min(span.last, first + self._pace.width - 1))
            try:
                found = await self._fetch(plan, [asked])
            except TooWide as refusal:
                self._pace.refused(asked, refusal.suggested, refusal.most_blocks)
                continue
            self._pace.answered(asked, len(found), self._fetcher.cap)
            logs += found
            first = asked.last + 1
        return by_block(logs, span)

    async def _chunk(
        self, span: Span, sources: Sequence[Source], factories: Sequence[Factory], head: Block, pace: Pace
    ) -> tuple[Chunk, dict[str, Finds]]:
        first_near = head.number - self._near_blocks + 1
        if span.first >= first_near or (sources and self._log_counts.reach(span.first)):
            self.far.cancel()
            return await self._near(
                Span(span.first, min(span.last, span.first + BLOCKS_AT_ONCE - 1)), sources, factories, head
            )
        span = Span(span.first, min(span.last, first_near - 1))
        return await self.far.read(span, sources, factories, head, pace)

    async def _near(
        self, span: Span, sources: Sequence[Source], factories: Sequence[Factory], head: Block
    ) -> tuple[Chunk, dict[str, Finds]]:
        blocks = await self._blocks(number for number in span.numbers if number != head.number)
        blocks |= {head.number: head} if head.number == span.last else {}
        if not all(blocks[after].follows(blocks[before]) for before, after in pairwise(span.numbers)):
            raise mixed(self._network.name, span)
        places = [block for block in blocks.values() if not block.skipped]
        logs, finds = await self._logs(places, span, sources, factories)
        return checked(self._network.name, Chunk(span, blocks, logs, linked=True)), finds

    async def _logs(
        self, places: Sequence[Span | Block], span: Span, sources: Sequence[Source], factories: Sequence[Factory]
    ) -> tuple[dict[int, list[NodeLog]], dict[str, Finds]]:
        """Children that these very blocks created are asked for in a second round."""
        seeking = self._children.behind(factories, span.last)
        listed = listed_factories(self._children, sources, seeking)
        plan = plan_for(self._children, sources, seeking)
        blocks = [place for place in places if isinstance(place, Block)]
        logs = await self._fetch(plan, places)
        grouped = self._log_counts.filled(by_block(logs, span), blocks)
        finds = self._children.found_in(self._network.name, grouped, seeking, span.last)
        if listed:
            # A backfill range and the main stream share the children, so the other one may have found some meanwhile.
            known = [self._children.of(factory) for factory in listed]
            newcomers = plan.for_newcomers(chain(*known, *(finds[factory.id].created for factory in listed)))
            if late := await self._fetch(newcomers, places):
                grouped = self._log_counts.filled(by_block(logs + late, span), blocks)
        return grouped, finds

    async def _fetch(self, plan: Plan, places: Sequence[Span | Block]) -> list[NodeLog]:
        if not (plan.open_topics or plan.addresses):
            return []
        if len(places) == 1:
            return await self._fetcher.logs(plan, places[0])
        return list(chain.from_iterable(await together(self._fetcher.logs(plan, place) for place in places)))

    def _vet_for(self, where: Span | Block) -> Vet | None:
        return self._coverage.vet(where, self._head) if self._head else None

    async def _blocks(self, numbers: Iterable[int]) -> dict[int, Block]:
        return await read_blocks(self._node, self._network.name, numbers)
