"""What Postgres says about a network at one moment: how far its sink has come, and its reorgs. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from rflow.schemas.project.subscriptions import Subscription
from rflow.streams.matching.clock import Clock


class Fork(NamedTuple):
    """A reorg, as far as an export needs it."""

    reorg_generation: int
    block_number: int  # the last block that stayed
    orphaned: frozenset[str]  # block hashes; none if the same blocks were only fetched again
    beyond_window: bool = False  # it is deeper than the indexer's history, so `orphaned` lacks its older blocks


@dataclass(frozen=True)
class Horizon:
    clock: Clock
    forks: Sequence[Fork]  # oldest first

    @property
    def reorg_generation(self) -> int:
        return self.forks[-1].reorg_generation if self.forks else 0

    def forks_after(self, reorg_generation: int) -> list[Fork]:
        """Newest first."""
        return list(takewhile(lambda fork: fork.reorg_generation > reorg_generation, reversed(self.forks)))

    def canonical_through(self, block: int, reorg_generation: int) -> int:
        """The last block, up to `block`, that today's branch shares with the branch of that generation."""
        return min([block, *(fork.block_number for fork in self.forks_after(reorg_generation))])

    def last_final(self, subscription: Subscription) -> int:
        """The last block that the subscription wants and that is deep enough for it."""
        block = self.clock.last_block_at(subscription.confirmations)
        block = self.canonical_through(block, self.clock.reorg_generation)
        return block if subscription.end is None else min(block, subscription.end)
