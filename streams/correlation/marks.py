"""How far each watch has come. A mark only rises, except in a reorg."""

from dataclasses import dataclass, replace
from typing import Any

from rflow.schemas.records import Reorg
from rflow.schemas.watches import Watch
from rflow.streams.correlation.rows import Rows
from rflow.streams.correlation.rules import Log, Rules
from rflow.streams.findings import Settled


@dataclass(frozen=True, slots=True)
class Mark:
    watch: Watch
    block_number: int = -1
    block_timestamp: int = -1
    finished: bool = False

    def row(self) -> dict[str, Any]:
        return {
            "slot": self.watch.slot,
            "network": self.watch.network,
            "fingerprint": self.watch.fingerprint,
            "block_number": self.block_number,
            "block_timestamp": self.block_timestamp,
            "finished": self.finished,
        }


class Marks:
    def __init__(self, rules: Rules, rows: Rows) -> None:
        self._ranks = rules.ranks
        self._rows = rows
        stored = rows.stored()
        self.new_slots = [slot for slot in rules.slots if all(row["slot"] != slot for row in stored.values())]
        self._marks = {(w.network, w.id): _restored(w, stored.pop(_name(w), None)) for w in rules.watches}
        for name in stored:
            rows.delete(name)

    def of(self, network: str, watch: str) -> Mark | None:
        return self._marks.get((network, watch))

    def raise_to(self, settled: Settled) -> None:
        mark = self.of(settled.network, settled.watch)
        if mark and (settled.finished or settled.block_number >= mark.block_number):
            self._set(Mark(mark.watch, settled.block_number, settled.block_timestamp, settled.finished))

    def fall_back(self, reorg: Reorg) -> None:
        for mark in list(self._marks.values()):
            if mark.watch.network == reorg.network and mark.block_number > reorg.fork_block:
                self._set(Mark(mark.watch, reorg.fork_block, reorg.fork_timestamp))

    def behind(self, log: Log) -> list[Mark]:
        """The watches that can still deliver something in the log's block or before it."""
        return [mark for mark in self._marks.values() if not mark.finished and self._may_precede(mark, log)]

    def not_past(self, time: int, slots: list[str]) -> list[Mark]:
        return [mark for mark in self._marks.values() if mark.block_timestamp <= time and mark.watch.slot in slots]

    def _may_precede(self, mark: Mark, log: Log) -> bool:
        time, rank, block_number = log.block
        mark_rank = self._ranks[mark.watch.network]
        if mark_rank == rank:
            return mark.block_number < block_number
        return (mark.block_timestamp, mark_rank) < (time, rank)

    def _set(self, mark: Mark) -> None:
        self._marks[mark.watch.network, mark.watch.id] = mark
        self._rows.put(_name(mark.watch), mark)


def _name(watch: Watch) -> str:
    return f"{watch.network}:{watch.slot}"


def _restored(watch: Watch, row: dict[str, Any] | None) -> Mark:
    if row is None or row["fingerprint"] != watch.fingerprint:
        return Mark(watch)
    mark = Mark(watch, row["block_number"], row["block_timestamp"])
    return replace(mark, finished=row["finished"] and watch.end is not None and watch.end <= mark.block_number)
