"""Matches that may not fire yet: too shallow, or ahead of blocks that their subscription has still to see."""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from rflow.schemas.project.subscriptions import Phase
from rflow.schemas.records import Event
from rflow.streams.matching.outputs import Due


class Holding:
    """Stores one entry for each subscription, phase and block.

    If a match is held twice, the later copy is kept, since it was decoded with the current ABI.
    """

    def __init__(self, table: MutableMapping[str, Any]) -> None:
        self._table = table
        self._blocks: dict[tuple[str, Phase], list[int]] = {}
        for entry in table.values():
            insort(self._blocks.setdefault((entry["watch"], Phase(entry["phase"])), []), entry["block_number"])

    def blocks_held(self, subscription: str, above: int = -1) -> int:
        held = (self._blocks.get((subscription, phase), []) for phase in Phase)
        return sum(len(blocks) - bisect_right(blocks, above) for blocks in held)

    def events(self, subscription: str) -> Iterator[Event]:
        for phase in Phase:
            for block in self._blocks.get((subscription, phase), ()):
                yield from (match["event"] for match in self._table[_key(subscription, phase, block)]["matches"])

    def hold(self, subscription: str, phase: Phase, block: int, matches: list[dict[str, Any]]) -> None:
        key = _key(subscription, phase, block)
        if held := self._table.get(key):
            matches = list({match["event"]["id"]: match for match in (*held["matches"], *matches)}.values())
        else:
            insort(self._blocks.setdefault((subscription, phase), []), block)
        self._table[key] = {"watch": subscription, "phase": phase.value, "block_number": block, "matches": matches}

    def release(self, last_ready: Callable[[str, Phase], int]) -> Iterator[Due]:
        """Removes and yields the matches up to the block that `last_ready` gives for their subscription and phase."""
        for (subscription, phase), blocks in list(self._blocks.items()):
            ready = blocks[: bisect_right(blocks, last_ready(subscription, phase))]
            for entry in self._remove(subscription, phase, ready):
                yield from (Due(subscription, match["event"], phase, match["error"]) for match in entry["matches"])

    def drop_above(self, block: int, only: str | None = None) -> None:
        for (subscription, phase), blocks in list(self._blocks.items()):
            if only in (None, subscription):
                self._remove(subscription, phase, blocks[bisect_right(blocks, block) :])

    def confine(self, subscription: str, start: int, end: int | None) -> None:
        """Drops the subscription's matches that are outside its start and end blocks."""
        for phase in Phase:
            blocks = self._blocks.get((subscription, phase), [])
            self._remove(subscription, phase, blocks[: bisect_right(blocks, start - 1)])
            self._remove(subscription, phase, [] if end is None else blocks[bisect_right(blocks, end) :])

    def _remove(self, subscription: str, phase: Phase, run: list[int]) -> list[dict[str, Any]]:
        """Removes and returns the entries of `run`, a prefix or a suffix of the blocks held."""
        if not run:
            return []
        blocks = self._blocks[subscription, phase]
        first = bisect_right(blocks, run[0] - 1)
        del blocks[first : first + len(run)]
        if not blocks:
            del self._blocks[subscription, phase]
        return [self._table.pop(_key(subscription, phase, block)) for block in run]


def _key(subscription: str, phase: Phase, block: int) -> str:
    return f"{subscription} {phase.value} {block}"
