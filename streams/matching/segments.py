"""Cuts a log topic into whole segments, so that nothing downstream sees half a block."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from rflow.schemas.parts import Joiner
from rflow.schemas.records import DepthWatermark, Log, LogRecord, Part, Progress, Reorg, Transaction, Undecoded

HISTORY_BLOCKS = 200  # a segment this far below the head is not news on any chain

_decode = msgspec.json.Decoder(LogRecord).decode


def parse_record(value: bytes) -> LogRecord | None:
    """Returns None for a record that is not one of rflow's."""
    try:
        record: LogRecord = _decode(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return record


@dataclass(frozen=True)
class Segment:
    progress: Progress
    logs: list[Log]  # and transactions
    undecoded: list[Undecoded] = field(default_factory=list)
    partly: list[str] = field(default_factory=list)  # the sources of a segment whose beginning was lost

    @property
    def fetched(self) -> list[str]:
        """The sources that its records came from."""
        return self.progress.sources or self.partly

    @property
    def mark(self) -> DepthWatermark:
        return DepthWatermark(self.progress.block_number, self.progress.block_timestamp)

    def through(self, last: DepthWatermark) -> "Segment":
        """Returns the part of the segment up to and including the block `last`."""
        progress = self.progress
        block = last.block_number
        if progress.block_number <= block:
            return self
        trimmed = replace(
            progress,
            from_block=min(progress.from_block, block + 1),
            block_number=block,
            block_timestamp=last.block_timestamp,
            safe=None,
            finalized=None,
            depths={},
        )
        logs = [log for log in self.logs if log.block_number <= block]
        return Segment(trimmed, logs, [log for log in self.undecoded if log.block_number <= block], self.partly)


class HistoryGauge:
    """Tells whether a network's main stream is far below its head, so that nobody waits for the next record."""

    def __init__(self) -> None:
        self._is_history = False

    def is_history(self, records: Sequence[LogRecord | None]) -> bool:
        """Goes by the newest segment seen so far. Backfill ranges do not count, since new blocks arrive beside them."""
        for record in reversed(records):
            if isinstance(record, Progress) and record.backfill is None:
                self._is_history = record.head - record.block_number >= HISTORY_BLOCKS
                break
        return self._is_history


class Framer:
    """Groups one topic's records into segments.

    A higher epoch means that a new indexer has taken over. The previous one's unfinished segment is discarded, and its
    later records are ignored.
    """

    def __init__(self) -> None:
        self._epoch = 0
        self._logs: list[Log] = []
        self._undecoded: list[Undecoded] = []
        self._joiner = Joiner()
        self._added_records = 0  # how many more records the open segment has than logs, since some came in parts
        self.open_records = 0  # read since the last whole segment; a restart must read them again

    def ignore_before(self, epoch: int) -> None:
        self._epoch = max(self._epoch, epoch)

    def feed(self, records: Iterable[LogRecord | None]) -> list[Segment | Reorg]:
        """None stands for a record that could not be read."""
        items: list[Segment | Reorg] = []
        for record in records:
            if record is None or (record.epoch != self._epoch and not self._adopt(record.epoch)):
                self.open_records += bool(self.open_records)
                continue
            self.open_records += 1
            if type(record) is Log or type(record) is Transaction:
                self._logs.append(record)
            elif type(record) is Undecoded:
                self._undecoded.append(record)
            elif type(record) is Part:
                self._join(record)
            elif isinstance(record, Progress | Reorg):
                items.append(record if isinstance(record, Reorg) else self._segment(record))
                self._begin_segment()
        return items

    def _join(self, part: Part) -> None:
        match parse_record(whole) if (whole := self._joiner.add(part)) else None:
            case Log() as log:
                self._logs.append(log)
            case Undecoded() as undecoded:
                self._undecoded.append(undecoded)
            case _:
                return
        self._added_records += part.total - 1

    def _begin_segment(self) -> None:
        self._logs = []
        self._undecoded = []
        self._joiner = Joiner()
        self._added_records = 0
        self.open_records = 0

    def _adopt(self, epoch: int) -> bool:
        if epoch > self._epoch:
            self._epoch = epoch
            self._begin_segment()
        return epoch == self._epoch

    def _segment(self, progress: Progress) -> Segment:
        """A segment whose first records were lost, to retention or an offset reset, is complete for no source."""
        if progress.count == len(self._logs) + len(self._undecoded) + self._added_records:
            return Segment(progress, self._logs, self._undecoded)
        return Segment(replace(progress, sources=[]), self._logs, self._undecoded, progress.sources)
