"""Serves the past blocks that the matcher asks for, on the catch-up topic and beside the main stream.

A lane is served once in each epoch, never beyond the main stream's cursor, and again from the fork after a reorg.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rflow.indexer.ahead import ReadAhead
from rflow.indexer.chain import Span
from rflow.indexer.ports import Output, Store, Stuck, Unsettled
from rflow.indexer.publishing import Publishing
from rflow.indexer.ranges import Interest, stretch
from rflow.indexer.reading import Reader
from rflow.schemas.errors import Failure, Unavailable
from rflow.schemas.records import Lane
from rflow.schemas.watches import Source


@dataclass
class Serving:
    lane: Lane
    reader: ReadAhead
    next_block: int
    branch: int
    failure: Failure | None = None  # it is tried again once the other lanes have nothing to do
    problem: str | None = None  # of its last try


class Lanes:
    def __init__(
        self,
        store: Store,
        output: Output,
        publishing: Publishing,
        interests: list[Interest],
        reader: Callable[[], Reader],
    ) -> None:
        self._store, self._output, self._publishing, self._ledger = store, output, publishing, publishing.ledger
        self._interests, self._reader = interests, reader
        self._sources = {source.id: source for interest in interests for source in interest.sources}
        self._serving: dict[str, Serving] = {}

    async def step(self) -> bool:
        """Serves one range of each lane, and says whether there was any. A lane that fails holds up no other."""
        self._reconcile(await self._store.lanes())
        tried = [await self._try(key, serving) for key, serving in list(self._serving.items()) if not serving.failure]
        if unsettled := [outcome for outcome in tried if isinstance(outcome, Unsettled)]:
            raise unsettled[0]
        if any(tried):
            return True
        failures = [serving.failure for serving in self._serving.values() if serving.failure]
        for serving in self._serving.values():
            serving.failure = None
        if failures:
            raise failures[0]
        return False

    @property
    def problems(self) -> list[Stuck]:
        return [Stuck(one.lane.sources, one.next_block, one.problem) for one in self._serving.values() if one.problem]

    def close(self) -> None:
        self._reconcile({})

    def _reconcile(self, rows: Mapping[str, Lane]) -> None:
        """The matcher moves a row's `from_block` as it reads, some way behind what has been served."""
        for key in self._serving.keys() - rows.keys():
            self._serving.pop(key).reader.cancel()
        for key, lane in rows.items():
            if key in self._serving:
                self._serving[key].lane = lane
            elif self._sources.keys() >= set(lane.sources):
                self._serving[key] = Serving(lane, ReadAhead(self._reader()), lane.from_block, self._ledger.branch)

    async def _try(self, key: str, serving: Serving) -> bool | Unsettled:
        try:
            busy = await self._serve(key, serving)
        except Unsettled as error:
            serving.problem = str(error)
            return error
        except Unavailable:
            raise
        except Failure as failure:
            serving.failure, serving.problem = failure, str(failure)
            return False
        serving.problem = None
        return busy

    async def _serve(self, key: str, serving: Serving) -> bool:
        ledger, branch = self._ledger, self._ledger.branch
        forks = [ledger.forks[later] + 1 for later in range(serving.branch + 1, branch + 1)]
        serving.next_block, serving.branch = max(min([serving.next_block, *forks]), serving.lane.from_block), branch
        if not (work := self._next(serving.lane, serving.next_block)):
            return False
        reading = await serving.reader.read(*work, ledger.head, branch)
        depths = await self._publishing.depths(reading)
        if not await ledger.admit(reading, branch):
            raise Unsettled(f"the node of network {self._publishing.closer.network.name} is on another branch")
        if reading.wanted:
            serving.next_block = reading.chunk.span.last + 1
            if following := self._next(serving.lane, serving.next_block):
                serving.reader.begin(*following, ledger.head, branch)
            await self._publishing.segments(self._output, reading, branch, depths, key)
        return True

    def _next(self, lane: Lane, first: int) -> tuple[Span, list[Source]] | None:
        """Cut where the main stream would be, but always with all the lane's sources."""
        span = Span(first, min(lane.to_block, self._ledger.cursor.number, self._ledger.head.number))
        if span.width < 1:
            return None
        return stretch(self._interests, span)[0], [self._sources[source] for source in dict.fromkeys(lane.sources)]
