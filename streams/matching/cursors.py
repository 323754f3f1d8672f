"""Which blocks each subscription has seen.

- A subscription has seen every block from its start up to its position, with no hole.
- A subscription is "in step" when it has seen everything up to the clock. It then stores no position, so a new block
  causes no write for it.
- A subscription that is behind still reads the live topic, and notes from which block. Once backfill has reached that
  block, it is in step.
- A subscription that leaves the project keeps its position, and goes on from there if it comes back.
"""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import msgspec

from rflow.schemas.keys import plain_source_id
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import DepthWatermark, Progress, Reorg
from rflow.streams.matching.clock import BEFORE_GENESIS, Clock


class Cursor(msgspec.Struct):
    fingerprint: str
    sources: list[str]
    start: int
    end: int | None
    next_block: int | None  # None: in step
    live_from: int | None = None  # while it is behind: from this block on, it has seen the live topic
    decided: int = BEFORE_GENESIS  # the last block that it had seen before an edit moved it back
    reached: DepthWatermark | None = None  # of a timed subscription: the last block seen, for its time
    finished: bool = False
    end_timestamp: int | None = None  # of a timed subscription, once any segment has ended at `end`

    def stop_at(self, end: int) -> None:
        """Notes that the subscription has reached its end block.

        If that block's time is unknown, an earlier block's time is used, so that nothing times out too soon.
        """
        self.reached = DepthWatermark(end, self.end_timestamp or (self.reached.block_timestamp if self.reached else 0))

    def wants(self, from_block: int, to_block: int) -> bool:
        """Whether any of these blocks is between the subscription's start and end."""
        return max(from_block, self.start) <= (to_block if self.end is None else min(to_block, self.end))


class Cursors:
    def __init__(self, table: MutableMapping[str, Any], clock: Clock) -> None:
        self._table = table
        self._clock = clock
        self._all = {key: msgspec.convert(value, Cursor) for key, value in table.items()}
        self.served: dict[str, Subscription] = {}
        self.behind: dict[str, Cursor] = {}
        self.timed: list[Subscription] = []
        self._lacking: dict[tuple[str, ...], list[str]] = {}

    def __getitem__(self, subscription: str) -> Cursor:
        return self._all[subscription]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def position(self, subscription: str) -> int:
        """Returns the first block that the subscription has not seen."""
        next_block = self._all[subscription].next_block
        return self._clock.block_number + 1 if next_block is None else next_block

    def serve(self, starts: Mapping[Subscription, int]) -> None:
        """Starts following these subscriptions. Every other cursor is frozen at its current position."""
        self.served = {subscription.id: subscription for subscription in starts}
        self.timed = [subscription for subscription in starts if subscription.needs_watermarks]
        self.behind = {}
        self._lacking = {}
        for subscription, start in starts.items():
            self._adopt(subscription, start)
        for key in self._all.keys() - self.served.keys():
            self._all[key].next_block = self.position(key)
            self._all[key].live_from = None
            self.save(key)

    def advance(self, progress: Progress) -> None:
        """Moves the cursors over a segment. Call it before the clock moves."""
        clock = self._clock.block_number
        live = progress.backfill is None
        if live and progress.block_number > clock:
            for key in self._missing_out(progress):
                self._all[key].next_block = clock + 1
                self.behind[key] = self._all[key]
        for subscription in self.timed:
            self._note_time(subscription.id, progress)
        for cursor in self.behind.values():
            self._advance_behind(cursor, progress)

    def rejoin(self) -> None:
        """Puts the cursors that have caught up back in step. Call it after the clock has moved."""
        for key in list(self.behind):
            self._place(key)

    def fall_back(self, reorg: Reorg) -> None:
        """Moves every cursor back to the reorg's fork block. Call it after the clock has fallen back."""
        fork = reorg.fork_block
        for key, cursor in self._all.items():
            cursor.next_block = _at_most(cursor.next_block, fork + 1)
            cursor.live_from = _at_most(cursor.live_from, fork + 1)
            cursor.decided = min(cursor.decided, fork)
            if (cursor.end or 0) > fork:
                cursor.finished = False
                cursor.end_timestamp = None
            if cursor.reached and cursor.reached.block_number > fork:
                cursor.reached = DepthWatermark(fork, reorg.fork_timestamp)
            self.save(key)
        self.rejoin()

    def step_back(self, subscription: str, block: int) -> None:
        """Makes the subscription see the blocks from this one on again. It has released no match of them."""
        cursor = self._all[subscription]
        cursor.next_block = min(self.position(subscription), block)
        cursor.live_from = None
        cursor.decided = min(cursor.decided, block - 1)
        cursor.finished = False
        self._place(subscription)

    def save(self, subscription: str) -> None:
        if (value := msgspec.to_builtins(self._all[subscription])) != self._table.get(subscription):
            self._table[subscription] = value

    def _adopt(self, subscription: Subscription, start: int) -> None:
        """Creates the subscription's cursor, or adjusts it to an edit of its start, end or sources."""
        sources = sorted(source.id for source in subscription.sources)
        cursor = self._all.setdefault(
            subscription.id, Cursor(subscription.fingerprint, sources, start, subscription.end, start)
        )
        seen = _at_most(self.position(subscription.id) - 1, cursor.end)
        assert seen is not None
        if cursor.end != subscription.end:
            cursor.next_block = seen + 1
            cursor.live_from = None
            cursor.finished = False
            cursor.end_timestamp = None
            cursor.decided = cursor.decided if cursor.end is None else min(cursor.decided, cursor.end)
        if cursor.sources != sources:
            cursor.live_from = None
        other_events = set(map(plain_source_id, cursor.sources)) != set(map(plain_source_id, sources))
        if start < cursor.start or (other_events and subscription.start != "latest"):
            whole = cursor.next_block is None and cursor.sources == sources
            cursor.next_block = start
            cursor.live_from = min(cursor.start, self._clock.block_number + 1) if whole else None
            cursor.finished = False
            if seen >= cursor.start:
                cursor.decided = max(cursor.decided, seen)
        cursor.fingerprint = subscription.fingerprint
        cursor.sources = sources
        cursor.start = start
        cursor.end = subscription.end
        self._place(subscription.id)

    def _missing_out(self, progress: Progress) -> Iterator[str]:
        """Yields the subscriptions that were in step, and for which this live segment skips blocks or sources."""
        first = self._clock.block_number + 1
        sources = tuple(progress.sources)
        if sources not in self._lacking:
            self._lacking[sources] = [key for key in self.served if not set(self._all[key].sources) <= set(sources)]
        for key in self.served if progress.from_block > first else self._lacking[sources]:
            last = progress.from_block - 1 if _covers(progress, self._all[key]) else progress.block_number
            if key not in self.behind and self._all[key].wants(first, last):
                yield key

    def _advance_behind(self, cursor: Cursor, progress: Progress) -> None:
        assert cursor.next_block is not None
        covered = _covers(progress, cursor)
        first = self._clock.block_number + 1
        if covered and not cursor.wants(cursor.next_block, progress.from_block - 1):
            cursor.next_block = max(cursor.next_block, progress.block_number + 1)
        if progress.backfill is None and progress.block_number >= first:
            unbroken = cursor.live_from is not None and progress.from_block <= first
            cursor.live_from = (
                None if not covered else cursor.live_from if unbroken else max(progress.from_block, first)
            )

    def _note_time(self, subscription: str, progress: Progress) -> None:
        """Records the last block that a timed subscription has seen without a hole, with its time."""
        cursor = self._all[subscription]
        position = self.position(subscription)
        if progress.block_number == cursor.end:
            cursor.end_timestamp = progress.block_timestamp
        unbroken = _covers(progress, cursor) and not cursor.wants(position, progress.from_block - 1)
        if not unbroken or progress.block_number < position - 1:
            return
        if cursor.end is None or progress.block_number <= cursor.end:
            cursor.reached = DepthWatermark(progress.block_number, progress.block_timestamp)
        elif cursor.reached is None or cursor.reached.block_number < cursor.end:
            cursor.stop_at(cursor.end)
        self.save(subscription)

    def _place(self, subscription: str) -> None:
        """Decides whether a subscription is behind or in step, and saves its cursor."""
        cursor = self._all[subscription]
        live_from = self._clock.block_number + 1 if cursor.live_from is None else cursor.live_from
        if cursor.next_block is not None and cursor.wants(cursor.next_block, live_from - 1):
            cursor.next_block = max(cursor.next_block, cursor.start)
            self.behind[subscription] = cursor
        else:
            cursor.next_block = cursor.live_from = None
            self.behind.pop(subscription, None)
            if self.served[subscription].needs_watermarks and self._clock.block_number > BEFORE_GENESIS:
                self._catch_up_in_time(cursor)
        self.save(subscription)

    def _catch_up_in_time(self, cursor: Cursor) -> None:
        if cursor.end is None or self._clock.block_number <= cursor.end:
            cursor.reached = self._clock.mark
        else:
            cursor.stop_at(cursor.end)


def _covers(progress: Progress, cursor: Cursor) -> bool:
    """Whether the segment has all that the subscription wants from its blocks."""
    wanted = cursor.wants(progress.from_block, progress.block_number)
    return not wanted or all(source in progress.sources for source in cursor.sources)


def _at_most(block: int | None, limit: int | None) -> int | None:
    return block if block is None or limit is None else min(block, limit)
