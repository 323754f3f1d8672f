"""Tells a lagging node, a reorg and another chain apart, by hash."""

from collections.abc import Iterable, Sequence

from rflow.errors import PermanentError
from rflow.indexer.chain import Block
from rflow.indexer.fetch.headers import read_blocks
from rflow.indexer.follow.history import History
from rflow.indexer.ports import NodePort, Unsettled
from rflow.schemas.project import Network
from rflow.schemas.records import Reorg


async def find_fork(node: NodePort, network: Network, history: History, head: Block, genesis_hash: str | None) -> Block:
    """The newest of our blocks that the node has too. It is our tip if nothing needs taking back."""
    if history.holds(head) or head.follows(history.tip):
        ours = history.down_from(head.number)[:1]
        shared: Block | None = ours[0]
    else:
        ours = history.down_from(head.number)
        shared = await _newest_shared(node, network.name, ours)
    if shared and (shared == history.tip or shared != ours[0]):
        return shared
    if not history.holds(head):
        await _refuse_another_chain(node, network.name, genesis_hash)
    if shared or not ours:
        raise Unsettled(f"the node of network {network.name} is behind: it lacks block {history.tip.number}")
    raise PermanentError(
        f"network {network.name} had a reorg deeper than its `reorg_window` of {network.reorg_window} blocks: "
        f"block {ours[-1].number}, the oldest that is kept, was replaced too. Choose a block B before the fork and run "
        f"`rflow rewind --network {network.name} --to-block B --refetch`"
    )


async def _newest_shared(node: NodePort, network: str, ours: Sequence[Block]) -> Block | None:
    at = 0
    count = 1
    while batch := ours[at : at + count]:
        theirs = await read_blocks(node, network, (block.number for block in batch))
        for block in batch:
            # Every chain shares the place before genesis, so it only counts while we have nothing else.
            if block.hash == theirs[block.number].hash and (block.number >= 0 or len(ours) == 1):
                return block
        at += count
        count *= 4
    return None


async def read_genesis_hash(node: NodePort) -> str | None:
    [genesis] = await node.blocks([0])
    return genesis.hash if genesis else None


async def _refuse_another_chain(node: NodePort, network: str, genesis_hash: str | None) -> None:
    if genesis_hash and await read_genesis_hash(node) not in (None, genesis_hash):
        raise PermanentError(
            f"the chain of network {network} was reset, as when anvil restarts: its block 0 is another one. "
            f"To follow the new chain, run `rflow rewind --network {network} --to-block 0 --refetch`"
        )


def reorg_of(
    network: Network, epoch: int, reorg_generation: int, fork: Block, *, tip: int, head: int, orphans: Iterable[Block]
) -> Reorg:
    hashes = list(dict.fromkeys(block.hash for block in orphans if block.hash != fork.hash))
    return Reorg(
        network.name,
        network.chain_id,
        epoch,
        reorg_generation,
        fork.number,
        fork.timestamp,
        tip - fork.number,
        head,
        hashes,
    )
