"""What paying asks of a node. Any one answer may come from a node that lags, so absence proves nothing here."""

import re
from typing import Any

import msgspec

from rflow.clients.rpc import Action, Rpc, RpcError
from rflow.clients.rpc.reads import Quantity, call_failure, quantity
from rflow.schemas.abi import Abi
from rflow.schemas.errors import Failure, Unavailable
from rflow.sinks.payments.fees import Market
from rflow.sinks.payments.payment import Attempt, Inclusion, Outcome, Payment

TRANSFER_GAS = 21_000
MOST_GAS = 2**24  # for one transaction, by EIP-7825
GAS_MARGIN_PERCENT = 30
_ALREADY_KNOWN = re.compile(r"already ?(known|imported|exists|in\b)|\bknown transaction", re.IGNORECASE)


class Block(msgspec.Struct, rename="camel"):
    number: Quantity
    hash: str
    gas_limit: Quantity
    base_fee_per_gas: Quantity | None = None

    @property
    def height(self) -> int:
        return int(self.number, 16)


class Log(msgspec.Struct):
    address: str
    topics: list[str]
    data: str

    @property
    def topic0(self) -> str | None:
        return self.topics[0].lower() if self.topics else None


class _Receipt(msgspec.Struct, rename="camel"):
    block_number: Quantity | None
    block_hash: str | None
    status: Quantity
    gas_used: Quantity
    effective_gas_price: Quantity | None = None
    l1_fee: Quantity | None = None
    logs: list[Log] = []


class Chain:
    def __init__(self, rpc: Rpc) -> None:
        self.network = rpc.network
        self._rpc = rpc

    async def head(self) -> Block:
        return await self._rpc.call("eth_getBlockByNumber", "latest", False, into=Block)

    async def confirmed_height(self, least_blocks: int = 0) -> int:
        """The highest block that has the network's `confirmations`."""
        depth = self.network.confirmations
        if isinstance(depth, int):
            return await quantity(self._rpc, "eth_blockNumber") - max(depth, least_blocks)
        block: Block | None = await self._rpc.call("eth_getBlockByNumber", depth, False, into=Block | None)
        if block is None:
            raise Failure(f"network {self.network.name} has no `{depth}` block: set its `confirmations` to a number")
        return block.height

    async def is_canonical(self, number: int, block_hash: str) -> bool:
        block = await self._if_known("eth_getBlockByNumber", hex(number), False, into=Block | None)
        return block is not None and block.hash.lower() == block_hash.lower()

    async def canonical_logs(self, tx_hash: str) -> tuple[int, list[Log]]:
        """The transaction's block and its logs. It has none if it is in no canonical block."""
        receipt = await self._if_known("eth_getTransactionReceipt", tx_hash, into=_Receipt | None)
        if not (receipt and receipt.block_number and receipt.block_hash):
            return 0, []
        number = int(receipt.block_number, 16)
        return number, receipt.logs if await self.is_canonical(number, receipt.block_hash) else []

    async def nonce(self, address: str, block: str) -> int:
        return await self._state("eth_getTransactionCount", address, block)

    async def balance(self, address: str, block: str) -> int:
        return await self._state("eth_getBalance", address, block)

    async def has_code(self, address: str) -> bool:
        return await self._rpc.call("eth_getCode", address, "latest", into=str) != "0x"

    async def market(self, head: Block) -> Market:
        if head.base_fee_per_gas is None:
            return Market(await quantity(self._rpc, "eth_gasPrice"), None)
        base_fee = int(head.base_fee_per_gas, 16)
        try:
            return Market(base_fee, await quantity(self._rpc, "eth_maxPriorityFeePerGas"))
        except RpcError:
            return Market(base_fee, max(await quantity(self._rpc, "eth_gasPrice") - base_fee, 0))

    async def simulate(self, head: Block, sender: str, to: str, data: bytes, value: int, abi: Abi | None) -> int:
        """The gas to allow. Raises, with the reason, if the transaction would revert."""
        try:
            gas = await self._estimate({"from": sender, "to": to, "data": "0x" + data.hex(), "value": hex(value)})
        except RpcError as error:
            raise call_failure(error, f"nothing was sent: the transaction to {to}", abi) from None
        ample = min(gas * (100 + GAS_MARGIN_PERCENT) // 100, int(head.gas_limit, 16), MOST_GAS)
        return gas if gas == TRANSFER_GAS else max(gas, ample)

    async def broadcast(self, signed: bytes) -> RpcError | None:
        """The node's objection, if any. An objection does not prove that no node has the transaction."""
        try:
            await self._rpc.call("eth_sendRawTransaction", "0x" + signed.hex())
        except RpcError as error:
            return None if _ALREADY_KNOWN.search(error.message) else error
        return None

    async def inclusion(self, payment: Payment) -> Inclusion | None:
        """The attempt that is in a canonical block."""
        if payment.inclusion and await self.is_canonical(payment.inclusion.block_number, payment.inclusion.block_hash):
            return payment.inclusion
        for attempt in reversed(payment.attempts):
            receipt = await self._if_known("eth_getTransactionReceipt", attempt.tx_hash, into=_Receipt | None)
            found = _inclusion(attempt, receipt) if receipt else None
            if found and await self.is_canonical(found.block_number, found.block_hash):
                return found
        return None

    async def displacement(self, payment: Payment, head: Block) -> Inclusion | None:
        """The stranger's transaction that holds the nonce. Nothing less proves that ours cannot be mined."""
        number = await self._block_that_used(payment, head.height)
        block = await self._if_known("eth_getBlockByNumber", hex(number), True, into=dict[str, Any] | None)
        ours = {attempt.tx_hash for attempt in payment.attempts}
        for held in block["transactions"] if block else ():
            if held.get("from", "").lower() == payment.sender and int(held["nonce"], 16) == payment.nonce:
                found = Inclusion(Outcome.DISPLACED, held["hash"].lower(), number, block["hash"])
                return None if found.tx_hash in ours else found
        return None

    async def _block_that_used(self, payment: Payment, used: int) -> int:
        unused = 0
        while used - unused > 1:
            middle = (unused + used) // 2
            try:
                count = await quantity(self._rpc, "eth_getTransactionCount", payment.sender, hex(middle))
            except RpcError:  # most nodes keep only recent state
                count = 0
            unused, used = (unused, middle) if count > payment.nonce else (middle, used)
        return used

    async def _estimate(self, call: dict[str, str]) -> int:
        """On top of the node's waiting transactions, ours among them, where it can."""
        try:
            return await quantity(self._rpc, "eth_estimateGas", call, "pending")
        except RpcError as error:
            if error.refusal.action is Action.VERDICT and error.code != -32602:
                raise
            return await quantity(self._rpc, "eth_estimateGas", call)

    async def _state(self, method: str, address: str, block: str) -> int:
        try:
            return await quantity(self._rpc, method, address, block)
        except RpcError as error:  # the block has just been replaced, or has not reached this node
            raise Unavailable(str(error)) from None

    async def _if_known(self, method: str, *params: object, into: object) -> Any:
        try:
            return await self._rpc.call(method, *params, into=into)
        except RpcError as error:
            if error.refusal.action is Action.FAILOVER_OR_FAIL:
                raise
            return None


def _inclusion(attempt: Attempt, receipt: _Receipt) -> Inclusion | None:
    if receipt.block_number is None or receipt.block_hash is None:
        return None
    outcome = Outcome.CANCELLED if attempt.cancels else Outcome.PAID if int(receipt.status, 16) else Outcome.REVERTED
    gas_used = int(receipt.gas_used, 16)
    price = int(receipt.effective_gas_price, 16) if receipt.effective_gas_price else attempt.fees.max_fee
    fee_wei = gas_used * price + int(receipt.l1_fee or "0x0", 16)
    return Inclusion(outcome, attempt.tx_hash, int(receipt.block_number, 16), receipt.block_hash, gas_used, fee_wei)
