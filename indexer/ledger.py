"""What the main stream and the lanes share: the branch that we are on, in memory and in the store.

- A chunk is admitted, with its hashes, tallies and children stored, before any of its logs is published.
- The cursor is never above what Kafka has acknowledged, and may be stored late.
- Memory changes before the store does, so after a failed write the ledger is not used again.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from rflow.indexer.branches import reorg_of
from rflow.indexer.chain import Block, Chunk
from rflow.indexer.children import Children
from rflow.indexer.headers import read_blocks
from rflow.indexer.history import History
from rflow.indexer.ports import Change, Node, Store, Stored
from rflow.indexer.reading import Reading
from rflow.indexer.tallies import Tallies, Tally
from rflow.schemas.project import Network
from rflow.schemas.records import Reorg


class Ledger:
    def __init__(self, network: Network, node: Node, store: Store, stored: Stored, children: Children, head: Block):
        assert stored.cursor is not None
        self._network, self._node, self._store = network, node, store
        self.cursor = stored.cursor
        self.head = head
        self.branch = stored.branch
        self.history = History(stored.history, network.reorg_window)
        self.children = children
        self.tallies = Tallies(stored.tallies)
        self.forks: dict[int, int] = {}  # of this epoch's reorgs, by the branch that each began
        self._stored_cursor = stored.cursor
        self._saved: tuple[Block, int] | None = None
        self._writing = asyncio.Lock()

    async def admit(
        self, reading: Reading, branch: int, head: Block | None = None, tallies: Sequence[Tally] = ()
    ) -> bool:
        """Stores what was read while `branch` was ours, if it is on that branch and that still is ours."""
        chunk = reading.chunk
        if not await self._on_branch(chunk):
            return False
        async with self._writing:
            if branch != self.branch or any(map(self.history.contradicts, chunk.blocks.values())):
                return False
            self.head = head or self.head
            blocks = self.history.add(chunk.blocks.values())
            self.children.add(reading.finds)
            if blocks or reading.finds or tallies or self._saved != (self.cursor, self.head.number):
                tallies = self.tallies.add(tallies)
                await self._write(replace(self._position(), blocks=blocks, finds=reading.finds, tallies=tallies))
        return True

    async def _on_branch(self, chunk: Chunk) -> bool:
        if self.history.vouches_for(chunk):
            return True
        tip, end = self.history.tip, chunk.end
        theirs = await read_blocks(self._node, self._network.name, (tip.number, end.number))
        return theirs[tip.number].hash == tip.hash and theirs[end.number].hash == end.hash

    def forget_saved(self) -> None:
        """Makes the next step write, which clears a problem that was reported."""
        self._saved = None

    async def save(self) -> None:
        async with self._writing:
            if self._saved != (self.cursor, self.head.number):
                await self._write(self._position())

    async def save_progress(self) -> None:
        """Writes only if the cursor has advanced, so a problem that still stands is not cleared."""
        if self.cursor.number > self._stored_cursor.number:
            await self.save()

    async def take_back(self, fork: Block, *, replaced: bool) -> Reorg:
        """Blocks that are not `replaced` will be published again: they are no orphans, and keep their tallies."""
        async with self._writing:
            self.branch += 1
            self.forks[self.branch] = fork.number
            lost = {"tip": self.history.tip.number, "head": self.head.number}
            orphans = self.history.above(fork.number) if replaced else []
            reorg = reorg_of(self._network, self._store.epoch, self.branch, fork, **lost, orphans=orphans)
            self.cursor = min(self.cursor, fork, key=lambda block: block.number)
            self.history.take_back(fork.number)
            self.children.take_back(fork.number)
            if replaced:
                self.tallies.take_back(fork.number)
            await self._store.take_back(reorg, replace(self._position(), tallies=self.tallies.above(fork.number)))
            return reorg

    def _position(self) -> Change:
        oldest = self.tallies.oldest
        oldest_tally = self.cursor.number + 1 if oldest is None else oldest
        return Change(self.cursor, self.head.number, self.history.oldest, oldest_tally=oldest_tally)

    async def _write(self, change: Change) -> None:
        await self._store.save(change)
        self._stored_cursor, self._saved = change.cursor, (change.cursor, change.head)
