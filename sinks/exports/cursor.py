"""Decides which logs an export writes. No I/O.

- Each event has a position. Every block before it has been taken whole, exactly once, and in order.
- A block is taken only once it is deep enough, and only from a segment that no known reorg has replaced there.
- So a segment may come from either topic, any number of times. What is not needed now is skipped.
"""

from collections.abc import Mapping
from enum import Enum

import msgspec
from msgspec import Struct

from rflow.schemas.project.exports import event_label
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Log, Transaction
from rflow.sinks.exports.destination import LastRow
from rflow.sinks.exports.horizon import Fork, Horizon
from rflow.streams.matching.clock import BEFORE_GENESIS
from rflow.streams.matching.segments import Segment


class EventPosition(Struct):
    first_block: int
    next_block: int
    last_row: int = BEFORE_GENESIS  # the block of the last log that was written
    last_hash: str | None = None  # of that block; unknown after a rewind


class ExportCheckpoint(Struct):
    """The `checkpoint` of a row of `rflow.exports`."""

    fingerprint: str | None = None  # of the subscription for which it was last saved
    events: dict[str, EventPosition] = {}  # by `event_label`; an event that leaves the export keeps its entry
    reorg_generation: int | None = None  # of the last reorg that was compared with what had been written
    wrong_from: int | None = None  # a deep reorg replaced written blocks from this one on
    offsets: dict[str, int] = {}  # where to go on in the log topic and the catch-up topic
    topic_ends: dict[int, int] = {}  # a final topic's end offsets; all of its records before them are counted here
    read_through: int | None = None  # the last block read, which a lake may not have written yet


class Usefulness(Enum):
    """What a segment is to an export."""

    USELESS = "useless"
    NEXT = "next"  # it has the next block
    AHEAD = "ahead"  # it will be needed, but blocks are missing before it
    TOO_NEW = "too new"  # it follows a reorg that the horizon does not have yet


class ExportCursor:
    def __init__(self, subscription: Subscription, checkpoint: ExportCheckpoint, start: int) -> None:
        self.checkpoint = checkpoint
        checkpoint.fingerprint = subscription.fingerprint
        self._subscription = subscription
        self._start = start
        positions = {
            source: checkpoint.events.setdefault(event_label(source), EventPosition(start, start))
            for source in subscription.sources
        }
        self._by_log = {(source.contract, source.event.signature): at for source, at in positions.items()}
        self._by_id = {source.id: position for source, position in positions.items()}
        self._skip_to_start()

    @property
    def next_block(self) -> int:
        return min(position.next_block for position in self._by_id.values())

    @property
    def first_block(self) -> int:
        """The block from which all its events have been written."""
        return max(position.first_block for position in self._by_id.values())

    @property
    def last_row(self) -> int:
        return max(position.last_row for position in self._by_id.values())

    @property
    def finished(self) -> bool:
        return self._subscription.end is not None and self.next_block > self._subscription.end

    def adopt(self, last_rows: Mapping[str, LastRow]) -> None:
        """Moves past what the destination holds already, given each event's last row there."""
        for label, row in last_rows.items():
            position = self.checkpoint.events[label]
            if row.block_number >= position.last_row:
                position.last_row, position.last_hash = row
            position.next_block = max(position.next_block, row.block_number + 1)
        if self.last_row == BEFORE_GENESIS and self._start < self.first_block:  # with no rows, it can begin earlier
            self.go_back(self._start)

    def rewind_target(self, asked: int) -> int:
        """Rows before the start are kept, since they would not be written again, unless they are wrong."""
        wrong_from = self.checkpoint.wrong_from
        return max(asked, self._start if wrong_from is None else min(self._start, wrong_from))

    def lacking_in(self, last_rows: Mapping[str, LastRow]) -> list[str]:
        """The events whose last rows are missing from a destination that reports all that it holds."""
        known = (
            (label, position.last_row)
            for label in map(event_label, self._subscription.sources)
            if (position := self.checkpoint.events[label]).last_hash
        )
        return [label for label, block in known if label not in last_rows or last_rows[label].block_number < block]

    def go_back(self, block: int) -> None:
        """Forgets that anything was written from this block on."""
        for position in self._by_id.values():
            if position.last_row >= block:
                position.last_row = block - 1 if position.first_block < block else BEFORE_GENESIS
                position.last_hash = None
            position.next_block = min(position.next_block, block)
            position.first_block = min(position.first_block, block)
        self.checkpoint.offsets = {}
        if block <= (self.checkpoint.wrong_from or 0):
            self.checkpoint.wrong_from = None
        self._skip_to_start()

    def is_undercut(self, horizon: Horizon) -> bool:
        """Whether a reorg that it has not seen reaches into the blocks that it has taken."""
        last = max(position.next_block for position in self.checkpoint.events.values()) - 1
        return horizon.canonical_through(last, self.checkpoint.reorg_generation or 0) < last

    def apply_reorgs(self, horizon: Horizon) -> int | None:
        """Call it while all that was taken has been written.

        A reorg above the last row only moves the positions back. One that replaced written rows sets `wrong_from`.
        Returns the first written block that was fetched again without being replaced, if there is one.
        """
        checkpoint = self.checkpoint
        refetched = []
        for fork in horizon.forks_after(checkpoint.reorg_generation or 0):
            first = fork.block_number + 1
            if any(self._is_replaced(position, fork) for position in self._by_id.values()):
                checkpoint.wrong_from = first if checkpoint.wrong_from is None else min(first, checkpoint.wrong_from)
            elif checkpoint.reorg_generation is None:
                continue  # it was before this checkpoint's time
            elif first <= self.last_row and not fork.orphaned:
                refetched.append(first)
            for position in checkpoint.events.values():
                unwritten = max(first, self.last_row + 1, position.last_row + 1)
                position.next_block = min(position.next_block, unwritten)
                position.first_block = min(position.first_block, position.next_block)
        checkpoint.reorg_generation = horizon.reorg_generation
        self._skip_to_start()
        return min(refetched, default=None)

    def _is_replaced(self, position: EventPosition, fork: Fork) -> bool:
        """A reorg that replaced any of an event's rows replaced its last one too.

        The hash decides, because after a restore the checkpoint can lack a reorg that the rows have already followed.
        """
        if position.last_row <= fork.block_number:
            return False
        if position.last_hash in fork.orphaned or self.checkpoint.reorg_generation is None:
            return position.last_hash in fork.orphaned
        if self._subscription.confirmations == 0:  # its rows may be from a reading that has since proved short
            return True
        return bool(fork.orphaned) and (position.last_hash is None or fork.beyond_window)

    def judge(self, segment: Segment, horizon: Horizon) -> Usefulness:
        progress = segment.progress
        if progress.reorg_generation > horizon.reorg_generation:
            return Usefulness.TOO_NEW
        last = horizon.canonical_through(progress.block_number, progress.reorg_generation)
        lacking = {source for source, position in self._by_id.items() if position.next_block <= last}
        if last < progress.from_block or not lacking or not lacking.issubset(progress.sources):
            return Usefulness.USELESS
        return Usefulness.AHEAD if progress.from_block > self.next_block else Usefulness.NEXT

    def take(self, segment: Segment, horizon: Horizon) -> list[Log]:
        """Moves over the final blocks of a segment that is `NEXT`, and returns their logs."""
        progress = segment.progress
        last = horizon.canonical_through(progress.block_number, progress.reorg_generation)
        last = min(last, horizon.last_final(self._subscription))
        by_log = self._by_log
        logs = [
            log
            for log in segment.logs
            if (position := by_log.get((log.contract, log.signature)))
            and position.next_block <= log.block_number <= last
            and not (type(log) is Transaction and self._by_id.keys().isdisjoint(log.sources))  # only a trigger wants it
        ]
        for position in by_log.values():
            position.next_block = max(position.next_block, last + 1)
        return logs

    def note_rows(self, logs: list[Log]) -> None:
        """Takes the logs that passed the filter, in order."""
        by_log = self._by_log
        for log in logs:
            position = by_log[log.contract, log.signature]
            position.last_row = log.block_number
            position.last_hash = log.block_hash

    def as_json(self) -> object:
        self.checkpoint.read_through = self.next_block - 1
        return msgspec.to_builtins(self.checkpoint, str_keys=True)

    def _skip_to_start(self) -> None:
        for position in self._by_id.values():
            position.next_block = max(position.next_block, self._start)


def checkpoint_of(stored: object) -> ExportCheckpoint:
    return msgspec.convert(stored, ExportCheckpoint, str_keys=True)
