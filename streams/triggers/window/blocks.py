"""The logs that a window holds, by block and by key, and their rows in the operator's state.

- There is one row for each block that has logs. It is written when they enter and deleted after they have left.
- The last blocks to leave are kept a little longer, since a reorg can set the time back.
- Once saved, a block keeps its logs as one text, which is far cheaper to hold and to store, and is seldom read.
"""

from bisect import insort
from collections import deque
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from rflow.schemas import exact_json
from rflow.schemas.records import Event, Reorg
from rflow.streams.operators.alarms import key_id
from rflow.streams.operators.triggers import Row
from rflow.streams.operators.watermarks import BlockPosition
from rflow.streams.triggers.window.totals import Aggregate, KeyWindow, Measured

ROW_PREFIX = "block:"
MOST_KEPT_BLOCKS = 16  # of those that have left
KEPT_SECONDS = 600
# The text of a block's logs is a string in a JSON row. With the two kinds of quote swapped, it needs no escapes there.
_SWAP_QUOTES = bytes.maketrans(b"\"'", b"'\"")


def logs_in(text: str) -> list[Event]:
    """Reads the `logs` of a block's row."""
    logs: list[Event] = exact_json.loads(text.encode().translate(_SWAP_QUOTES))
    return logs


@dataclass(slots=True, eq=False)
class HeldBlock:
    position: BlockPosition
    network: str
    leaves_at: int  # a block time, or a block number
    keys: list[Any] = field(default_factory=list)
    key_ids: list[str] = field(default_factory=list)
    logs: list[Measured] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)  # empty while `_text` has them
    _text: str = ""

    @property
    def name(self) -> str:
        return f"{ROW_PREFIX}{self.network}:{self.position[2]}"

    def unpack(self) -> list[Event]:
        if self._text:
            self.events, self._text = logs_in(self._text), ""
        return self.events

    def row(self) -> Row:
        self.events, self._text = [], exact_json.dumps(self.unpack()).translate(_SWAP_QUOTES).decode()
        values = [log[0] for log in self.logs]
        return {"leaves_at": self.leaves_at, "keys": self.keys[:], "values": values, "logs": self._text}


class HeldLogs:
    def __init__(self, aggregates: Sequence[Aggregate], *, in_blocks: bool) -> None:
        self.windows: dict[str, KeyWindow] = {}  # by the key's id; none is empty
        self.count = 0
        self._aggregates = aggregates
        self._kept_for = MOST_KEPT_BLOCKS if in_blocks else KEPT_SECONDS
        self._blocks: deque[HeldBlock] = deque()
        self._left: deque[HeldBlock] = deque()
        self._changed: dict[str, HeldBlock | None] = {}  # by the row's name

    def add(self, key: Any, values: Sequence[Any], event: Event, block: HeldBlock) -> tuple[str, KeyWindow]:
        """`block` comes from `block_at`, with no `save` in between."""
        block.keys.append(key)
        block.key_ids.append(name := key_id(key))
        block.logs.append(log := (values, block.network, block.position))
        block.events.append(event)
        return name, self._enter(name, key, log)

    def next_leaving(self) -> int | None:
        return self._blocks[0].leaves_at if self._blocks else None

    def drop_next(self) -> dict[str, tuple[HeldBlock, int]]:
        """Drops the logs that leave next, all at once. Returns their keys, each with the place of its last log."""
        leaves_at = self._blocks[0].leaves_at
        touched = {}
        while self._blocks and self._blocks[0].leaves_at == leaves_at:
            self._left.append(block := self._blocks.popleft())
            self.count -= len(block.logs)
            for at, name in enumerate(block.key_ids):
                touched[name] = (block, at)
                if not self.windows[name].drop_oldest():
                    del self.windows[name]
        return touched

    def take_back(self, reorg: Reorg, now: int) -> set[str]:
        """Removes the orphaned logs, and brings back those that have not left at `now`. Returns the former's keys."""
        orphaned = set[str]()
        for blocks in (self._blocks, self._left):
            later = []
            while blocks and blocks[-1].position[0] >= reorg.fork_timestamp:
                later.append(blocks.pop())
            for block in reversed(later):
                if block.network == reorg.network and block.position[2] > reorg.fork_block:
                    self._changed[block.name] = None
                    orphaned.update(block.key_ids)
                else:
                    blocks.append(block)
        for name in orphaned & self.windows.keys():
            self._drop_orphans(name, reorg)
        while self._left and self._left[-1].leaves_at > now:
            insort(self._blocks, block := self._left.pop(), key=attrgetter("position"))
            for name, key, log in zip(block.key_ids, block.keys, block.logs, strict=True):
                self._enter(name, key, log)
        return orphaned

    def save(self, state: MutableMapping[str, Row], now: int) -> None:
        while self._left and (len(self._left) > MOST_KEPT_BLOCKS or self._left[0].leaves_at + self._kept_for < now):
            self._changed[self._left.popleft().name] = None
        for name, block in self._changed.items():
            if block and block.logs:
                state[name] = block.row()
            elif name in state:
                del state[name]
        self._changed = {}

    def block_at(self, network: str, position: BlockPosition, leaves_at: int) -> HeldBlock:
        """The block to which logs are about to be added."""
        blocks = self._blocks
        at = len(blocks)
        while at and blocks[at - 1].position > position:
            at -= 1
        if not at or blocks[at - 1].position != position:
            blocks.insert(at, HeldBlock(position, network, leaves_at))
            at += 1
        block = blocks[at - 1]
        block.unpack()
        self._changed[block.name] = block
        return block

    def _enter(self, name: str, key: Any, log: Measured) -> KeyWindow:
        if (window := self.windows.get(name)) is None:
            window = self.windows[name] = KeyWindow(key, self._aggregates)
        window.add(log)
        self.count += 1
        return window

    def _drop_orphans(self, name: str, reorg: Reorg) -> None:
        window = self.windows[name]
        kept = [log for log in window.logs if log[1] != reorg.network or log[2][2] <= reorg.fork_block]
        self.count -= len(window) - len(kept)
        window.refill(kept)
        if not kept:
            del self.windows[name]
