"""Reads blocks far from the head, with many ranges in flight. A chunk is made of those that have arrived in order.

- The last block of the whole stretch is read before any of its logs, as the anchor of all its chunks. A later look at
  that one block shows whether the branch changed in between, so a range needs no header of its own.
- A factory's children may be found while later ranges are in flight. Those ranges get a second call for them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from rflow.indexer.chain import Block, Chunk, NodeLog, Span
from rflow.indexer.fetch.children import Children, Finds
from rflow.indexer.fetch.chunks import block_of_log, by_block, checked, listed_factories, mixed, of_logs, plan_for
from rflow.indexer.fetch.fetching import Fetcher
from rflow.indexer.fetch.headers import read_block, read_blocks
from rflow.indexer.fetch.prefetch import MOST_WAITING, Prefetch, RangeAnswer
from rflow.indexer.fetch.queries import MOST_ADDRESSES, Plan
from rflow.indexer.fetch.ranges import Pace
from rflow.indexer.ports import NodePort, TooWide, Unsettled, Vet
from rflow.runtime.tasks import together
from rflow.schemas.project import Network
from rflow.schemas.project.subscriptions import Factory, Source

RANGES_WITH_NEWCOMERS = 32  # in one chunk, where each may need a second call for a factory's new children


@dataclass(frozen=True)
class _Stretch:
    """Blocks far from the head that are being read for some sources and factories."""

    ids: Sequence[str]
    anchor: Block
    prefetch: Prefetch

    def continues_with(self, span: Span, ids: Sequence[str]) -> bool:
        rest = self.prefetch.rest
        return ids == self.ids and span.first == rest.first <= rest.last <= span.last


class FarReader:
    def __init__(
        self, node: NodePort, network: Network, children: Children, vet_for: Callable[[Span | Block], Vet | None]
    ) -> None:
        self.sharers = 1  # how many readers share one allowance of memory
        self._node = node
        self._network = network
        self._children = children
        self._background = node.in_background(spread=False)
        self._recent_fetcher = Fetcher(self._background, network, vet_for)
        self._settled_fetcher = Fetcher(node.in_background(spread=True), network, vet_for)
        self._stretch: _Stretch | None = None

    def cancel(self) -> None:
        """Drops the ranges that are being read ahead."""
        if self._stretch:
            self._stretch.prefetch.cancel()
            self._stretch = None

    async def read(
        self, span: Span, sources: Sequence[Source], factories: Sequence[Factory], head: Block, pace: Pace
    ) -> tuple[Chunk, dict[str, Finds]]:
        """The first blocks of the span, and the children that they created."""
        if not (of_logs(sources) or factories):
            self.cancel()
            anchor = await read_block(self._node, self._network.name, span.last)
            return await self._with_headers(span, {}, anchor, head, timed=False), {}
        stretch = await self._stretch_for(span, sources, factories, head, pace)
        try:
            listed = listed_factories(self._children, sources, self._children.behind(factories, span.last))
            answers = await stretch.prefetch.take(RANGES_WITH_NEWCOMERS if listed else MOST_WAITING, self.sharers)
        except Unsettled:
            raise  # the next read goes on with what has arrived
        except Exception:
            self.cancel()
            raise
        span = Span(span.first, answers[-1].span.last)
        logs = {number: found for one in answers for number, found in by_block(one.logs, one.span).items()}
        seeking = self._children.behind(factories, span.last)
        finds = self._children.found_in(self._network.name, logs, seeking, span.last)
        for late in await together(self._of_newcomers(one, finds, head) for one in answers if one.listed):
            logs |= {number: logs.get(number, []) + found for number, found in late.items()}
        return await self._with_headers(span, logs, stretch.anchor, head, timed=bool(sources)), finds

    async def _stretch_for(
        self, span: Span, sources: Sequence[Source], factories: Sequence[Factory], head: Block, pace: Pace
    ) -> _Stretch:
        ids = [source.id for source in sources] + [factory.id for factory in factories]
        if not (self._stretch and self._stretch.continues_with(span, ids)):
            self.cancel()
            anchor = await read_block(self._node, self._network.name, span.last)
            calls = max(len(plan_for(self._children, sources, factories).queries(MOST_ADDRESSES)), 1)
            prefetch = Prefetch(span, pace, partial(self._range, sources, factories, head), calls)
            self._stretch = _Stretch(ids, anchor, prefetch)
        return self._stretch

    async def _range(
        self, sources: Sequence[Source], factories: Sequence[Factory], head: Block, span: Span
    ) -> RangeAnswer:
        seeking = self._children.behind(factories, span.last)
        fetcher = self._fetcher_for(span, head)
        plan = plan_for(self._children, sources, seeking)
        listed = listed_factories(self._children, sources, seeking)
        return RangeAnswer(span, await fetcher.logs(plan, span), plan, listed, fetcher.cap)

    def _fetcher_for(self, span: Span, head: Block) -> Fetcher:
        """Endpoints may disagree about blocks within `reorg_window`, so those all come from the one in use."""
        return self._settled_fetcher if self._is_settled(span, head) else self._recent_fetcher

    def _is_settled(self, span: Span, head: Block) -> bool:
        return span.last <= head.number - self._network.reorg_window

    async def _of_newcomers(
        self, answer: RangeAnswer, finds: Mapping[str, Finds], head: Block
    ) -> dict[int, list[NodeLog]]:
        """The logs of children that were not known yet when the range was asked for."""
        known = [self._children.of(factory) for factory in answer.listed]
        found = [finds[factory.id].created for factory in answer.listed if factory.id in finds]
        children = (child for one in known + found for child, number in one.items() if number <= answer.span.last)
        plan = answer.plan.for_newcomers(children)
        if len(plan.addresses) > MOST_ADDRESSES:  # the decoder tells them from strangers, and drops repeated logs
            plan = Plan.covering([(topic, None) for topic in plan.topics])
        return by_block(await self._in_halves(plan, answer.span, head), answer.span)

    async def _in_halves(self, plan: Plan, span: Span, head: Block) -> list[NodeLog]:
        try:
            return await self._fetcher_for(span, head).logs(plan, span)
        except TooWide:
            return [log for half in span.halves() for log in await self._in_halves(plan, half, head)]

    async def _with_headers(
        self, span: Span, logs: dict[int, list[NodeLog]], anchor: Block, head: Block, *, timed: bool
    ) -> Chunk:
        """Reads, in one go, the headers that the logs cannot stand in for. `timed` asks for the time of every log."""
        edge = max(head.number - self._network.reorg_window, 0)  # the history must reach back to this block
        blocks = {number: block for number in logs if (block := block_of_log(number, logs[number][0]))}
        needed = {span.last, *(logs if timed else ())} - blocks.keys()
        needed |= {number for number in (edge, span.last) if max(edge, span.first) <= number <= span.last}
        if anchor.number == span.last:
            blocks[anchor.number] = anchor
            needed.discard(anchor.number)
        # Here the look at the anchor overlaps with the publishing of the chunk before, which saves a round trip.
        rechecked = anchor.number > span.last and self._is_settled(span, head)
        blocks |= await read_blocks(self._background, self._network.name, [*needed, *[anchor.number] * rechecked])
        if rechecked and blocks.pop(anchor.number).hash != anchor.hash:
            raise mixed(self._network.name, span)
        return checked(self._network.name, Chunk(span, blocks, logs, linked=False, anchor=anchor, rechecked=rechecked))
