"""`BodiesPort` over JSON-RPC."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from rflow.clients.rpc import Action, Rpc, RpcError
from rflow.clients.rpc.refusals import Misconfigured
from rflow.errors import PermanentError
from rflow.indexer.calls import Body, NodeReceipt, NodeTrace, NodeTransaction
from rflow.indexer.chain import Block
from rflow.indexer.ports import Unsettled

MOST_SINGLE_RECEIPTS = 2  # for more, one call for the whole block's is cheaper
CALL_TRACER = {"tracer": "callTracer", "timeout": "100s"}  # geth would give up on a transaction after 5 s

_NO_BLOCK = (Action.RETRY_SAME_RANGE, Action.SKIP_BLOCK)


class Header(Struct, rename="camel", gc=False):
    number: str
    hash: str
    parent_hash: str
    timestamp: str

    @property
    def block(self) -> Block:
        return Block(int(self.number, 16), self.hash.lower(), int(self.timestamp, 16), self.parent_hash.lower())


class _FullBlock(Header):
    transactions: list[NodeTransaction]


class RpcBodies:
    """Where there are two methods for one thing, the one that answered last is tried first."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._has_block_receipts = True
        self._tracers = [self._traces_by_hash, self._traces_by_number]

    async def body(self, where: int | Block) -> Body | None:
        by_hash = isinstance(where, Block)
        name, number = (where.hash, where.number) if isinstance(where, Block) else (hex(where), where)
        try:
            method = "eth_getBlockByHash" if by_hash else "eth_getBlockByNumber"
            found = await self._rpc.call(method, name, True, into=_FullBlock | None)
        except RpcError as error:
            if error.refusal.action in _NO_BLOCK:
                return None
            raise (out_of_reach(error) if _is_final(error) else Unsettled(str(error))) from None
        return Body(found.block, found.transactions) if found and found.block.number == number else None

    async def tx_receipts(self, block: Block, tx_hashes: Sequence[str]) -> dict[str, NodeReceipt]:
        """A node may have dropped its index of old transactions, or lack the method for whole blocks."""
        ways = [self._single_receipts, self._block_receipts]
        if len(tx_hashes) > MOST_SINGLE_RECEIPTS and self._has_block_receipts:
            ways.reverse()
        found: dict[str, NodeReceipt] = {}
        refusals = []
        for way in ways:
            try:
                if missing := [tx_hash for tx_hash in tx_hashes if tx_hash not in found]:
                    given = filter(None, await way(block, missing))
                    ours = (each for each in given if (each.block_hash or block.hash).lower() == block.hash)
                    found |= {(each.transaction_hash or "").lower(): each for each in ours}
            except RpcError as error:
                refusals.append(error)
        if len(refusals) == len(ways):
            final = all(map(_is_final, refusals))
            problem = f"{refusals[0]}. A transaction trigger needs an endpoint in `rpc` that gives these receipts"
            raise PermanentError(problem) if final else Unsettled(problem)
        return found

    async def _single_receipts(self, block: Block, tx_hashes: Sequence[str]) -> list[NodeReceipt | None]:
        return await self._rpc.batch("eth_getTransactionReceipt", [(each,) for each in tx_hashes], NodeReceipt | None)

    async def _block_receipts(self, block: Block, tx_hashes: Sequence[str]) -> list[NodeReceipt | None]:
        try:
            found = await self._rpc.call("eth_getBlockReceipts", block.hash, into=list[NodeReceipt | None] | None)
        except RpcError as error:
            self._has_block_receipts = not _is_final(error)
            raise
        except Misconfigured:  # a plan may forbid just this method; if it is the key, the next call says so
            self._has_block_receipts = False
            return []
        self._has_block_receipts = True
        return list(found or ())

    async def traces(self, block: Block) -> list[NodeTrace]:
        refusals: list[RpcError | Misconfigured] = []
        for tracer in list(self._tracers):
            try:
                found = await tracer(block)
            except (RpcError, Misconfigured) as error:
                if isinstance(error, RpcError) and error.refusal.action in _NO_BLOCK:
                    raise Unsettled(str(error)) from None
                refusals.append(error)
                continue
            if found is None:
                raise Unsettled(f"the node of network {self._rpc.network.name} has no trace of block {block.number}")
            self._tracers.sort(key=lambda other: other != tracer)
            return found
        problem = (
            f"{refusals[0]}. `internal: true` needs the traces of block {block.number}: add an endpoint to `rpc` that "
            "serves debug_traceBlockByHash or debug_traceBlockByNumber with callTracer and keeps that block's state"
        )
        final = all(isinstance(error, Misconfigured) or _is_final(error) for error in refusals)
        raise PermanentError(problem) if final else Unsettled(problem)

    async def _traces_by_hash(self, block: Block) -> list[NodeTrace] | None:
        found: list[NodeTrace] | None = await self._rpc.call(
            "debug_traceBlockByHash", block.hash, CALL_TRACER, into=list[NodeTrace] | None
        )
        return found

    async def _traces_by_number(self, block: Block) -> list[NodeTrace] | None:
        """A trace does not name its block, so the node is then asked which one it has at that height."""
        number = hex(block.number)
        found = await self._rpc.call("debug_traceBlockByNumber", number, CALL_TRACER, into=list[NodeTrace] | None)
        header = None
        with suppress(RpcError):
            header = await self._rpc.call("eth_getBlockByNumber", number, False, into=Header | None)
        return found if header and header.block.hash == block.hash else None


def _is_final(error: RpcError) -> bool:
    return error.refusal.action is Action.FAILOVER_OR_FAIL and not error.refusal.transient


def out_of_reach(error: RpcError) -> PermanentError:
    return PermanentError(
        f"{error}. Add an endpoint to `rpc` that serves these blocks, or choose a later `start_block`"
    )
