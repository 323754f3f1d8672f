"""Follows one network. Each step compares our branch with the node's, and then takes blocks back or publishes more.

- Nothing new is published, a tag's move included, unless the node has just shown that it is on our branch.
- A reorg is stored before it is published, and published before anything of the new branch.
- A block that turns out to have more logs than were published is taken back as in a reorg, with no orphans.
- After `Unsettled` the same follower steps again. After any other error `open_follower` makes a new one.
"""

import logging
import math
from collections.abc import Callable, Sequence

from rflow.errors import PermanentError, TransientError
from rflow.indexer.chain import Block, Span
from rflow.indexer.fetch.ahead import ReadAhead
from rflow.indexer.fetch.headers import read_head
from rflow.indexer.fetch.ranges import Itinerary
from rflow.indexer.fetch.reading import Reader, Reading
from rflow.indexer.fetch.recent import RecentReader
from rflow.indexer.follow.backfills import BackfillServer
from rflow.indexer.follow.branches import find_fork
from rflow.indexer.follow.list_changes import ListChanges
from rflow.indexer.follow.rereading import Rereading, StrayBlock, TipReplaced
from rflow.indexer.ports import OutputPort, StorePort, Unsettled
from rflow.indexer.publish.publishing import Publishing
from rflow.runtime import metrics
from rflow.schemas.project.chains import chain_of
from rflow.schemas.project.subscriptions import Source
from rflow.schemas.records import Reorg

logger = logging.getLogger("rflow")

HEARTBEAT_SECONDS = 10.0
STILL_HEAD_SECONDS = 30.0
DISTANT_HEAD_SECONDS = 5.0  # how long a backfill goes on without a new look at the head


class Follower:
    def __init__(
        self,
        store: StorePort,
        output: OutputPort,
        publishing: Publishing,
        itinerary: Itinerary,
        backfills: BackfillServer,
        rereading: Rereading,
        genesis_hash: str | None,
        clock: Callable[[], float],
        list_changes: ListChanges | None,
    ) -> None:
        self._list_changes = list_changes
        self.canonical = publishing.canonical
        self.backfills = backfills
        self._store = store
        self._output = output
        self._publishing = publishing
        self._itinerary = itinerary
        self._genesis_hash = genesis_hash
        self._clock = clock
        self._network = publishing.closer.network
        self._node = publishing.closer.node
        self._finality = publishing.closer.finality
        self._recent = RecentReader(self._node, self._network, self.canonical.children)
        self._by_hash_through = -1  # after a range has proved wrong, the blocks up to here are read one by one
        # Where the next block is sure to come, a tag that has moved is published with it, which saves a poll.
        self._tags_can_wait = chain_of(self._network.chain_id).steady and not self._network.fixed_poll
        self._reader = ReadAhead(Reader(self._node, self._network, self.canonical.children, self.canonical.log_counts))
        self._rereading = rereading
        self._published_at: float | None = None
        self._orphaned: Sequence[str] = ()
        self._head_since = "", clock()
        self._polled: tuple[Block, float] | None = self.canonical.head, clock()

    async def step(self, announced: Block | None = None) -> bool:
        """Does one piece of the main stream's work, and says whether there may be more at once.

        `announced` is a head that is known to descend from our newest block. Without it the node is polled.
        """
        head = announced or await self._poll()
        self._store.polled()
        if self._list_changes:
            await self._list_changes.before_reading_to(head)
        self._rotate_if_still(head)
        polled = self._polled
        self._polled = None  # after any trouble the next step polls
        try:
            more = await self._step_to(head, announced is not None)
        except TipReplaced:
            if not await self._took_back(head):
                raise self._wavering() from None
        except StrayBlock as stray:
            await self._take_back_stray(stray.number, head)
        else:
            self._polled = polled
            return more
        return True

    async def _poll(self) -> Block:
        """Deep in a backfill, a head that is a few seconds old serves as well and saves a round trip."""
        if self._polled:
            head, polled_at = self._polled
            distant = self.canonical.history.tip.number < head.number - self._network.reorg_window
            if distant and self._clock() - polled_at < DISTANT_HEAD_SECONDS:
                return head
        head = await read_head(self._node, self._network.name)
        self._polled = head, self._clock()
        return head

    async def _step_to(self, head: Block, announced: bool) -> bool:
        canonical = self.canonical
        # An announced block is not held up for a heartbeat: its own progress record follows at once.
        heartbeat_first = self._heartbeat_due() and not (announced and self._published_at is not None)
        if head.number <= canonical.cursor.number or heartbeat_first:
            if await self._took_back(head) or await self._mended(
                await self._rereading.before(canonical.cursor.number), head
            ):
                return True
            await self._announce()
        await (self._advance(head) if head.number > canonical.cursor.number else canonical.save())
        if head.number == canonical.cursor.number:
            await self._mended(await self._rereading.at_leisure(), head)
        tags_moved = await self._finality.refresh(head, self._clock()) and not self._tags_can_wait
        return tags_moved or head.number > canonical.cursor.number or not canonical.history.holds(head)

    async def step_backfills(self) -> bool:
        """The same for the catch-up topic. It may run while `step` does."""
        return self._published_at is not None and await self.backfills.step()

    @property
    def heartbeat_due_at(self) -> float:
        return math.inf if self._published_at is None else self._published_at + HEARTBEAT_SECONDS

    async def repeat_progress(self) -> None:
        """Publishes a heartbeat. Between two steps it says nothing new, so the node need not be asked first."""
        await self._publishing.heartbeat(self._output)
        self._published_at = self._clock()

    def close(self) -> None:
        self._reader.cancel()
        self.backfills.close()

    def _rotate_if_still(self, head: Block) -> None:
        """Tries another endpoint when the head stands still, since one that has stopped syncing gives no error."""
        last_hash, since = self._head_since
        now = self._clock()
        if head.hash != last_hash:
            self._head_since = head.hash, now
        elif now - since >= STILL_HEAD_SECONDS:
            self._head_since = head.hash, now
            self._node.rotate()

    def _heartbeat_due(self) -> bool:
        return self._published_at is None or self._clock() - self._published_at >= HEARTBEAT_SECONDS

    async def _announce(self) -> None:
        """Publishes a heartbeat if one is due or a tag has moved. The node must just have shown our branch."""
        canonical = self.canonical
        if self._finality.believe(canonical.history, canonical.history.tip.number, deep=False) or self._heartbeat_due():
            await self.repeat_progress()

    async def _advance(self, head: Block) -> None:
        canonical = self.canonical
        reorg_generation = self.canonical.reorg_generation
        span, sources = self._itinerary.after(canonical.cursor.number, head.number)
        by_range = self._reads_by_range(span, sources, head)
        reading = await self._read(span, sources, head, by_range)
        chunk = reading.chunk
        rereading = self._rereading
        if reading.wanted and await self._mended(await rereading.before(chunk.span.last), head):
            return
        if by_range and not await rereading.confirms(reading):
            self._by_hash_through = span.last
            return
        await rereading.check_repeated(chunk)
        log_counts = rereading.count_logs(reading, by_range=by_range)
        if await self._mended(rereading.first_fuller(log_counts, chunk.logs), head):  # it was published before a crash
            return
        depths = await self._publishing.depths(reading)
        if not await canonical.admit(reading, reorg_generation, head, log_counts):
            if not await self._took_back(head):
                raise self._wavering()
        elif reading.wanted:
            self._finality.believe(canonical.history, chunk.span.last, deep=not (chunk.linked or by_range))
            self._finality.release()
            if chunk.span.last < head.number:
                self._read_ahead(*self._itinerary.after(chunk.span.last, head.number), head)
            await self._publishing.segments(self._output, reading, reorg_generation, depths, None)
            canonical.cursor = chunk.end
            self._published_at = self._clock()

    def _reads_by_range(self, span: Span, sources: Sequence[Source], head: Block) -> bool:
        """Blocks that have been published before are read by hash, so that the two readings can be compared."""
        canonical = self.canonical
        read_before = span.first <= max(self._by_hash_through, canonical.history.tip.number)
        return not (read_before or canonical.log_counts.reach(span.first)) and self._recent.suits(span, sources, head)

    def _read_ahead(self, span: Span, sources: Sequence[Source], head: Block) -> None:
        if not self._reads_by_range(span, sources, head):
            self._finality.hold()
            self._reader.begin(span, sources, head, self.canonical.reorg_generation)

    async def _read(self, span: Span, sources: Sequence[Source], head: Block, by_range: bool) -> Reading:
        canonical = self.canonical
        try:
            if by_range:
                self._reader.cancel()
                return await self._recent.read_to_head(span, sources, head)
            return await self._reader.read(span, sources, head, canonical.reorg_generation)
        except (PermanentError, TransientError):
            await canonical.save_progress()  # or each new attempt would publish the range before this one again
            raise

    async def _took_back(self, head: Block) -> bool:
        """Takes back the blocks that a reorg has replaced. Returns False if there are none; raises if the node lags."""
        canonical = self.canonical
        name = self._network.name
        if head.hash in self._orphaned and head.number <= canonical.history.tip.number:
            raise Unsettled(f"the node of network {name} is behind, on a branch that was replaced")
        fork = await find_fork(self._node, self._network, canonical.history, head, self._genesis_hash)
        canonical.head = head
        if fork == canonical.history.tip:
            return False
        reorg = await self._take_back(fork, replaced=True)
        self._orphaned = reorg.orphaned
        logger.warning("network %s: a reorg takes back %d blocks above %d", name, reorg.depth, fork.number)
        metrics.count("rflow_reorgs_total", network=name)
        return True

    async def _mended(self, number: int | None, head: Block) -> bool:
        """Takes back from a block that was published without some of its logs, if there is one."""
        if number is None:
            return False
        message = "network %s: the node had left logs out of block %d; the blocks from there are published again"
        logger.warning(message, self._network.name, number)
        self.canonical.head = head
        await self._take_back(self.canonical.history.down_from(number - 1)[0], replaced=False)
        return True

    async def _take_back_stray(self, number: int, head: Block) -> None:
        message = "network %s: the node had given the logs of block %d from another branch; it is published again"
        logger.warning(message, self._network.name, number)
        history = self.canonical.history
        self.canonical.head = head
        self._by_hash_through = history.tip.number
        await self._take_back(history.down_from(number - 1)[0], replaced=True)

    def _wavering(self) -> Unsettled:
        return Unsettled(f"the node of network {self._network.name} changes its branch as it is read")

    async def _take_back(self, fork: Block, *, replaced: bool) -> Reorg:
        self._reader.cancel()
        self._finality.take_back(fork.number)
        reorg = await self.canonical.take_back(fork, replaced=replaced)
        await self._output.send([reorg])
        await self._output.flush()
        await self._store.published(reorg)
        return reorg
