"""`NodeEndpoint` over JSON-RPC."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct

from rflow.clients.rpc import Action, Rpc, RpcError
from rflow.clients.rpc.refusals import Misconfigured
from rflow.schemas.keys import ZERO_ADDRESS, ZERO_HASH


class _Header(Struct, rename="camel", gc=False):
    number: str
    hash: str
    logs_bloom: str | None = None
    transactions: list[Raw] | None = None

    @property
    def promises_logs(self) -> bool:
        """Filecoin's blooms are all ones, and zkSync has had blooms on blocks without transactions."""
        digits = set((self.logs_bloom or "0x")[2:].lower())
        return bool(digits - {"0"}) and digits != {"f"} and self.transactions != []


class _RawReceipt(Struct, gc=False):
    logs: list[Raw]


class RpcEndpoint:
    def __init__(self, rpc: Rpc) -> None:
        """`rpc` has one endpoint."""
        self._rpc = rpc
        self.key = rpc.endpoint
        self.host = rpc.endpoint.host

    async def with_blooms(self, numbers: Sequence[int]) -> list[int]:
        headers = await self._headers(numbers)
        return [number for number, header in zip(numbers, headers, strict=True) if header and header.promises_logs]

    async def keeps_logs(self, number: int) -> bool | None:
        refused = False
        try:
            if await self._logs({"fromBlock": hex(number), "toBlock": hex(number)}):
                return True
        except RpcError as error:  # too many logs, or a provider that wants an address in each filter
            if error.refusal.action is Action.RETRY_SAME_RANGE:
                raise
            if error.refusal.action is Action.FAILOVER_OR_FAIL and "prun" in error.message.lower():
                return False
            refused = True
        try:
            receipts = await self._rpc.call("eth_getBlockReceipts", hex(number), into=list[_RawReceipt] | None)
        except (RpcError, Misconfigured):  # a plan may forbid just this method
            return None if refused else False
        # Receipts without logs show a wrong bloom. Logs that only the receipts have show a pruned index.
        return bool(receipts) and (refused or not any(receipt.logs for receipt in receipts))

    async def has_reached(self, number: int) -> bool:
        [header] = await self._headers([number])
        if header is None:  # it lacks the block, or the chain has skipped this height
            latest = await self._rpc.call("eth_getBlockByNumber", "latest", False, into=_Header)
            return int(latest.number, 16) > number
        return await self.has_block(header.hash)

    async def has_block(self, block_hash: str) -> bool:
        """Asked for logs by hash, a backend that lacks the block has to say so."""
        try:
            await self._logs({"blockHash": block_hash, "address": [ZERO_ADDRESS], "topics": [[ZERO_HASH]]})
        except RpcError as error:
            if error.refusal.transient:
                raise
            return error.refusal.action is not Action.RETRY_SAME_RANGE
        return True

    async def _logs(self, wanted: dict[str, Any]) -> list[Raw]:
        return await self._rpc.call("eth_getLogs", wanted, into=list[Raw])

    async def _headers(self, numbers: Sequence[int]) -> list[_Header | None]:
        """None for a block that it lacks, has pruned whole, or that the chain has skipped."""
        try:
            params = [(hex(number), False) for number in numbers]
            headers = await self._rpc.batch("eth_getBlockByNumber", params, into=_Header | None)
        except RpcError as error:
            if error.refusal.transient:
                raise
            return [(await self._headers([number]))[0] for number in numbers] if len(numbers) > 1 else [None]
        return [one if one and int(one.number, 16) == n else None for n, one in zip(numbers, headers, strict=True)]
