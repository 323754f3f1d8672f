"""`NodePort` over JSON-RPC."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext

from msgspec import Struct

from rflow.clients.rpc import Action, Rpc, RpcError
from rflow.clients.rpc.refusals import Misconfigured
from rflow.errors import PermanentError, TransientError
from rflow.indexer.adapters.bodies import Header, RpcBodies, out_of_reach
from rflow.indexer.adapters.endpoint import RpcEndpoint
from rflow.indexer.chain import Block, NodeLog, Span, Tag
from rflow.indexer.fetch.queries import LogQuery
from rflow.indexer.ports import Pruned, TooManyAddresses, TooWide, Unsettled, Vet

CONCURRENT_QUERIES = 8


class _Receipt(Struct, gc=False):
    logs: list[NodeLog]


class RpcNode(RpcBodies):
    def __init__(self, rpc: Rpc, *, paced: bool = False) -> None:
        """`paced` says that the client itself limits the calls in flight."""
        super().__init__(rpc)
        self._queries = nullcontext() if paced else asyncio.Semaphore(CONCURRENT_QUERIES)

    def in_background(self, *, spread: bool) -> "RpcNode":
        return RpcNode(self._rpc.in_background(spread=spread), paced=True)

    def rotate(self) -> None:
        self._rpc.rotate()

    async def tagged(self, tag: Tag) -> Block | None:
        try:
            header = await self._rpc.call("eth_getBlockByNumber", tag, False, into=Header | None)
        except RpcError as error:
            if tag == "latest" or error.refusal.transient:
                raise Unsettled(str(error)) from None
            return None
        except Misconfigured as error:  # each step begins with the head, so the network halts here
            raise PermanentError(str(error)) from None
        return header.block if header else None

    async def blocks(self, numbers: Sequence[int]) -> list[Block | None]:
        try:
            params = [(hex(number), False) for number in numbers]
            headers = await self._rpc.batch("eth_getBlockByNumber", params, into=Header | None)
        except RpcError as error:
            if len(numbers) > 1:
                return [(await self.blocks([number]))[0] for number in numbers]
            if error.refusal.action is Action.FAILOVER_OR_FAIL and numbers[0] > 0:
                raise _meaning(error) from None
            return [None]
        blocks = (header.block if header else None for header in headers)
        # For a height that was skipped, some nodes give the block before it.
        return [block if block and block.number == n else None for n, block in zip(numbers, blocks, strict=True)]

    async def logs(self, query: LogQuery, where: Span | Block, vet: Vet | None = None) -> list[NodeLog]:
        vetting = _Vetting(vet)
        try:
            async with self._queries:
                wanted = _filter(query, where)
                logs = await self._rpc.vetted(vetting.check, "eth_getLogs", wanted, into=list[NodeLog] | None)
        except RpcError as error:
            raise _meaning(error) from None
        except TransientError as error:
            if vetting.rejected and not isinstance(error, Misconfigured):  # the node itself still answers
                raise Unsettled(str(error)) from None
            raise
        if logs is None:
            raise Unsettled(f"the node of network {self._rpc.network.name} answers eth_getLogs with null")
        return list(logs)

    async def receipt_logs(self, block: Block) -> list[NodeLog] | None:
        try:
            receipts = await self._rpc.call("eth_getBlockReceipts", block.hash, into=list[_Receipt] | None)
        except (RpcError, Misconfigured):  # a plan may forbid just this method
            return None
        # Only blocks with logs are asked for, so no receipts means that the node has pruned them.
        return [log for receipt in receipts for log in receipt.logs] if receipts else None

    async def has_code(self, address: str, number: int) -> bool | None:
        try:
            code = await self._rpc.call("eth_getCode", address, hex(number), into=str | None)
        except RpcError:
            return None
        return None if code is None else code not in ("0x", "")


class _Vetting:
    """Turns what a `Vet` raises into the refusal of that endpoint, so that the client tries the next."""

    def __init__(self, vet: Vet | None) -> None:
        self._vet = vet
        self.rejected = False

    async def check(self, rpc: Rpc, logs: list[NodeLog] | None) -> None:
        try:
            if self._vet and logs is not None:
                await self._vet(RpcEndpoint(rpc), logs)
        except Misconfigured:
            raise
        except (Pruned, TransientError) as error:
            self.rejected = True
            action = Action.FAILOVER_OR_FAIL if isinstance(error, Pruned) else Action.RETRY_SAME_RANGE
            reason = error.message if isinstance(error, RpcError) else str(error)
            raise rpc.endpoint.refusal("eth_getLogs", reason, action) from None


def _filter(query: LogQuery, where: Span | Block) -> dict[str, object]:
    wanted: dict[str, object] = {"topics": [query.topics]}
    if query.addresses is not None:
        wanted["address"] = query.addresses
    if isinstance(where, Block):
        return wanted | {"blockHash": where.hash}
    return wanted | {"fromBlock": hex(where.first), "toBlock": hex(where.last)}


def _meaning(error: RpcError) -> Exception:
    refusal = error.refusal
    match refusal.action:
        case Action.RETRY_SAME_RANGE:
            return Unsettled(str(error))
        case Action.FAILOVER_OR_FAIL:
            return Unsettled(str(error)) if refusal.transient else out_of_reach(error)
        case Action.SPLIT_ADDRESSES:
            return TooManyAddresses(str(error))
    suggested = Span(*refusal.suggested_range) if refusal.suggested_range else None
    return TooWide(str(error), suggested, refusal.limit, guessed=refusal.transient)
