"""What rflow assumes about a chain until the project file says otherwise."""

from dataclasses import dataclass
from math import ceil

from rflow.schemas.project.subscriptions import Depth

SHORTEST_REORG_WINDOW = 256
FEWEST_BLOCKS_BY_RANGE = 4  # fewer new blocks of a fast chain are about as cheap to read one by one


@dataclass(frozen=True)
class ChainDefaults:
    block_seconds: float
    advice: str  # what `rflow validate` says about when to pay
    confirmations: Depth = "finalized"  # the depth at which payments are made
    history_seconds: int = 3600  # well past the time that the chain takes to become final
    development: bool = False
    steady: bool = True  # known to make blocks all the time, so that an old head shows a stale node
    tag_seconds: float = 30  # between readings of `safe` and `finalized`: a small part of the time that they take

    @property
    def fast(self) -> bool:
        """Whether it makes several blocks a second, so that new blocks are cheaper to read by range than by hash."""
        return self.block_seconds < 1

    @property
    def poll_seconds(self) -> float:
        """How soon to ask again for a block or a receipt that is expected."""
        return 0.1 if self.development else min(1.0, max(0.25, self.block_seconds / 4))

    @property
    def reorg_window(self) -> int:
        if self.development:
            return SHORTEST_REORG_WINDOW
        return max(SHORTEST_REORG_WINDOW, ceil(self.history_seconds / self.block_seconds))


_OP_STACK = ChainDefaults(
    2, "blocks rest on the sequencer's word until `safe` (minutes); pay at `finalized` (20 to 30 min)"
)
_ARBITRUM = ChainDefaults(
    0.25, "reorgs are rare, but possible until Ethereum settles; pay at `finalized` (about 17 min)"
)
_DEVELOPMENT = ChainDefaults(
    1, "a development chain; anvil's `finalized` trails by 64 blocks", 1, development=True, steady=False
)
_UNKNOWN = ChainDefaults(
    2, "rflow does not know this chain; pay at `finalized` if its nodes have that tag, else at a depth", steady=False
)

_CHAINS = {
    1: ChainDefaults(12, "the newest block is replaced now and then; pay at `finalized` (13 to 19 min)"),
    10: _OP_STACK,
    56: ChainDefaults(
        0.45, "finality takes about two blocks, so pay at `finalized`", history_seconds=900, tag_seconds=1
    ),
    100: ChainDefaults(5, "pay at `finalized` (about 3 min)", tag_seconds=10),
    137: ChainDefaults(
        2, "it has had a reorg of 157 blocks; pay at `finalized`, which usually takes seconds", tag_seconds=1
    ),
    324: ChainDefaults(1, "finality takes about 3 h; pay at 1200 blocks, or at `finalized` for large sums", 1200),
    1337: _DEVELOPMENT,
    8453: _OP_STACK,
    31337: _DEVELOPMENT,
    42161: _ARBITRUM,
    43114: ChainDefaults(
        1.7, "finality takes a second or two, so pay at `finalized`", history_seconds=900, tag_seconds=1
    ),
    59144: ChainDefaults(1, "finality takes 2 to 16 h; pay at 600 blocks, or at `finalized` for large sums", 600),
    84532: _OP_STACK,
    421614: _ARBITRUM,
    534352: ChainDefaults(
        1, "reorgs reach 17 blocks at most, and not every node has `finalized`; pay at 20 blocks", 20
    ),
    11155111: ChainDefaults(12, "a test network; 3 blocks suit most tests, and `finalized` behaves as on Ethereum"),
    11155420: _OP_STACK,
}


def chain_of(chain_id: int) -> ChainDefaults:
    return _CHAINS.get(chain_id, _UNKNOWN)


_EXPLORERS = {
    1: "etherscan.io",
    10: "optimistic.etherscan.io",
    56: "bscscan.com",
    100: "gnosisscan.io",
    137: "polygonscan.com",
    324: "explorer.zksync.io",
    8453: "basescan.org",
    42161: "arbiscan.io",
    43114: "snowtrace.io",
    59144: "lineascan.build",
    84532: "sepolia.basescan.org",
    421614: "sepolia.arbiscan.io",
    534352: "scrollscan.com",
    11155111: "sepolia.etherscan.io",
    11155420: "sepolia-optimism.etherscan.io",
}
_NOT_ETHER = {56: "BNB", 100: "xDAI", 137: "POL", 43114: "AVAX"}


def explorer_of(chain_id: int) -> str | None:
    return f"https://{_EXPLORERS[chain_id]}" if chain_id in _EXPLORERS else None


def native_symbol(chain_id: int) -> str:
    return _NOT_ETHER.get(chain_id, "ETH" if chain_id in _CHAINS else "native")
