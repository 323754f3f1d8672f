"""Asks the indexer for the blocks that watches lack. Watches at the same position share a lane."""

from collections import defaultdict
from collections.abc import Iterable, MutableMapping
from typing import Any

import msgspec

from rflow.schemas.records import Lane, Progress
from rflow.streams.matcher.clock import Clock
from rflow.streams.matcher.cursors import Cursor


class Lanes:
    """The indexer serves each key once, so a lane that went wrong is replaced by one with a new key."""

    def __init__(self, table: MutableMapping[str, Any], clock: Clock) -> None:
        self._table, self._clock = table, clock

    def forget(self) -> None:
        """At a start: retention or an offset reset may have skipped the last of a lane's records."""
        for key in list(self._table):
            del self._table[key]

    def advance(self, progress: Progress) -> None:
        if progress.lane is None or (lane := self._table.get(progress.lane)) is None:
            return
        if progress.from_block > lane["from_block"] or not progress.sources:
            del self._table[progress.lane]
        else:
            self._table[progress.lane] = lane | {"from_block": max(lane["from_block"], progress.block_number + 1)}

    def plan(self, behind: Iterable[Cursor]) -> None:
        groups: dict[int, list[Cursor]] = defaultdict(list)
        for cursor in behind:
            assert cursor.next_block is not None
            groups[cursor.next_block].append(cursor)
        for key, value in list(self._table.items()):
            lane = msgspec.convert(value, Lane)
            group = groups.get(lane.from_block)
            if group and lane.from_block <= lane.to_block <= self._clock.block_number and _serves(lane, group):
                del groups[lane.from_block]
            else:
                del self._table[key]
        for from_block, group in groups.items():
            self._clock.lanes_opened += 1
            lane = Lane(sorted(_sources(group)), from_block, max(map(self._last_lacked, group)))
            self._table[str(self._clock.lanes_opened)] = msgspec.to_builtins(lane)

    def _last_lacked(self, cursor: Cursor) -> int:
        last = self._clock.block_number if cursor.live_from is None else cursor.live_from - 1
        return last if cursor.end is None else min(last, cursor.end)


def _sources(group: list[Cursor]) -> set[str]:
    return {source for cursor in group for source in cursor.sources}


def _serves(lane: Lane, group: list[Cursor]) -> bool:
    """A source that nobody wants any more may be one that the indexer no longer knows."""
    return _sources(group) == set(lane.sources)
