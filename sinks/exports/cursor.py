"""Decides which logs an export writes. No I/O.

- Each event has a position. Every block before it has been taken whole, exactly once, and in order.
- A block is taken only once it is deep enough, and only from a segment that no known reorg has replaced there.
- So a segment may come from either topic, any number of times. What is not needed now is skipped.
"""

from collections.abc import Mapping
from enum import Enum

import msgspec

from rflow.schemas.project.exports import event_identities, event_label
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Log, Transaction
from rflow.sinks.exports.checkpoint import EventPosition, ExportCheckpoint
from rflow.sinks.exports.destination import LastRow
from rflow.sinks.exports.horizon import Fork, Horizon
from rflow.streams.matching.clock import BEFORE_GENESIS
from rflow.streams.matching.segments import Segment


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
        self._identities = event_identities(subscription)
        self._new_labels = self._identities.keys() - checkpoint.events.keys()
        positions = {
            source: checkpoint.events.setdefault(event_label(source), EventPosition(start, start))
            for source in subscription.sources
        }
        self._by_log = {(source.contract, source.event.signature): at for source, at in positions.items()}
        self._by_id = {source.id: position for source, position in positions.items()}
        for label, identity in self._identities.items():
            checkpoint.events[label].identity = identity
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
        if self._subscription.start == "latest":
            self._resume_after(last_rows)
        for label, position in self.checkpoint.events.items():
            if (row := last_rows.get(label)) is None:
                continue
            if row.block_number >= position.last_row:
                position.last_row, position.last_hash = row
            position.next_block = max(position.next_block, row.block_number + 1)
        if self.last_row == BEFORE_GENESIS and self._start < self.first_block:  # with no rows, it can begin earlier
            self.go_back(self._start)

    def _resume_after(self, last_rows: Mapping[str, LastRow]) -> None:
        """A new event that has rows in the destination goes on after them, and not at today's head.

        In a new checkpoint, so does one that has none yet, from where the others stopped.
        """
        ends = {label: row.block_number + 1 for label, row in last_rows.items() if label in self._new_labels}
        all_new = self._new_labels == self._identities.keys()
        for label in self._new_labels:
            block = ends.get(label, max(ends.values(), default=self._start) if all_new else self._start)
            if block < self._start:
                position = self.checkpoint.events[label]
                position.first_block = position.next_block = block
                position.resumed = True
                self.checkpoint.offsets = {}

    def follow_renames(self) -> None:
        """For a topic: an event goes on from where it stood under an earlier name of its contract."""
        events = self.checkpoint.events
        labels = {identity: label for label, identity in self._identities.items()}
        for name in events.keys() - self._identities.keys():
            if label := labels.get(events[name].identity or ""):
                former, position = events.pop(name), events[label]
                is_further = label in self._new_labels or former.next_block > position.next_block
                if is_further and former.last_row >= position.last_row:
                    for field in EventPosition.__struct_fields__:
                        setattr(position, field, getattr(former, field))
        self._skip_to_start()

    def rewind_target(self, asked: int) -> int:
        """Rows before the start are kept, since they would not be written again, unless they are wrong."""
        wrong_from = self.checkpoint.wrong_from
        start = min(map(self._start_of, self._by_id.values()))
        return max(asked, start if wrong_from is None else min(start, wrong_from))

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
            position.next_block = max(position.next_block, self._start_of(position))

    def _start_of(self, position: EventPosition) -> int:
        goes_on = position.resumed and self._subscription.start == "latest"
        return min(position.first_block, self._start) if goes_on else self._start
