"""How far the live topic has come, and so how deep each block is."""

from msgspec import Struct

from rflow.schemas.records import Mark, Progress, Reorg
from rflow.schemas.watches import Depth

BEFORE_GENESIS = -1


class Clock(Struct):
    """Depth is counted from the last block published, not the node's head, so it is depth on the same branch."""

    block_number: int = BEFORE_GENESIS
    block_timestamp: int = 0
    branch: int = 0
    safe: int = BEFORE_GENESIS
    finalized: int = BEFORE_GENESIS
    depths: dict[str, Mark] = {}
    lanes_opened: int = 0

    @property
    def mark(self) -> Mark:
        return Mark(self.block_number, self.block_timestamp)

    def last_block_at(self, depth: Depth) -> int:
        if isinstance(depth, int):
            return self.block_number - depth
        return self.safe if depth == "safe" else self.finalized

    def advance(self, progress: Progress) -> None:
        if progress.block_number < self.block_number:
            return
        self.block_number, self.block_timestamp = progress.block_number, progress.block_timestamp
        self.safe = max(self.safe, BEFORE_GENESIS if progress.safe is None else progress.safe)
        self.finalized = max(self.finalized, BEFORE_GENESIS if progress.finalized is None else progress.finalized)
        self.depths.update(progress.depths)

    def fall_back(self, reorg: Reorg) -> None:
        self.branch = reorg.branch
        if self.block_number > reorg.fork_block:
            self.block_number, self.block_timestamp = reorg.fork_block, reorg.fork_timestamp
            self.safe, self.finalized = min(self.safe, reorg.fork_block), min(self.finalized, reorg.fork_block)
            self.depths = {}
