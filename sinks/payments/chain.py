"""What payments ask of a node. Any answer may come from a node that lags, so a missing item proves nothing.

`since` is a monotonic time. An answer may be shared with other payments if it was asked for at that time or later.
"""

import asyncio
import math
import re
import time
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from rflow.clients.rpc import Action, Rpc, RpcError
from rflow.clients.rpc.reads import Quantity, quantity
from rflow.errors import TransientError
from rflow.sinks.payments.false_returns import returned_false
from rflow.sinks.payments.fees import Market, market_on
from rflow.sinks.payments.payment import Inclusion, Payment, PaymentOutcome, SignedAttempt
from rflow.sinks.payments.rollups import RollupFees
from rflow.sinks.payments.sharing import SharedAnswers

TRANSFER_GAS = 21_000
MOST_GAS = 2**24  # for one transaction, by EIP-7825
GAS_MARGIN_PERCENT = 30
LAG_PATIENCE_SECONDS = 8.0  # how long to ask again for a block's state, which may be served later than the block
SAME_BLOCK_SECONDS = 5.0  # how long an answer about one block is kept, in case it came from a node that lagged
_RETURN_BLOCK_NUMBER = "0x4360005260206000f3"  # creation code: NUMBER, stored and returned
_ALREADY_KNOWN = re.compile(r"already ?(known|imported|exists|in\b)|\bknown transaction", re.IGNORECASE)

Call = dict[str, str]
_Data = Annotated[str, msgspec.Meta(pattern="^0x([0-9a-fA-F]{2})*$")]


class FeeBlock(msgspec.Struct, rename="camel", frozen=True):
    number: Quantity
    hash: str
    timestamp: Quantity
    gas_limit: Quantity
    base_fee_per_gas: Quantity | None = None

    @property
    def height(self) -> int:
        return int(self.number, 16)

    def gas_limit_for(self, estimate: int) -> int:
        ample = min(estimate * (100 + GAS_MARGIN_PERCENT) // 100, int(self.gas_limit, 16), MOST_GAS)
        return estimate if estimate == TRANSFER_GAS else max(estimate, ample)


class ReceiptLog(msgspec.Struct):
    address: str
    topics: list[str]
    data: str

    @property
    def topic0(self) -> str | None:
        return self.topics[0].lower() if self.topics else None


class _PlacedLog(ReceiptLog, rename="camel"):
    transaction_hash: str
    log_index: Quantity


class _Trace(msgspec.Struct):
    type: str
    output: _Data = "0x"


class Receipt(msgspec.Struct, rename="camel"):
    block_number: Quantity | None
    block_hash: str | None
    status: Quantity
    gas_used: Quantity
    effective_gas_price: Quantity | None = None
    l1_fee: Quantity | None = None
    logs: list[ReceiptLog] = []


class PaymentNode:
    def __init__(self, rpc: Rpc) -> None:
        self.network = rpc.network
        self.rollup_fees = RollupFees(self)
        self.shared = SharedAnswers()
        self._rpc = rpc
        self._rotated_at = -math.inf

    @property
    def rpc(self) -> Rpc:
        return self._rpc

    async def head(self) -> FeeBlock:
        return await self._rpc.call("eth_getBlockByNumber", "latest", False, into=FeeBlock)

    @property
    def last_poll(self) -> float:
        """The `since` for an answer that only tells a payment to go on waiting."""
        return time.monotonic() - self.network.poll_seconds

    async def head_from(self, earliest: int, since: float) -> FeeBlock | None:
        """The head, or None while every endpoint's is below `earliest`."""
        for _ in self.network.rpc:
            asked_at = time.monotonic()
            if (head := await self.shared.get(since, self.head)).height >= earliest:
                return head
            self.try_another_endpoint(asked_at)
        return None

    def try_another_endpoint(self, asked_at: float) -> None:
        """Payments that were let down by the same endpoint move on from it once, and not once each."""
        if self._rotated_at < asked_at:
            self._rotated_at = time.monotonic()
            self._rpc.rotate()
            self.shared.clear()

    async def polled_confirmed_height(self, least_blocks: int = 0) -> int:
        """As `confirmed_height`, but asked at most once a poll, however many payments wait for it."""
        depth = self.network.confirmations
        if isinstance(depth, int):
            return (await self.shared.get(self.last_poll, self.head)).height - max(depth, least_blocks)
        return await self.shared.get(self.last_poll, self.confirmed_height)

    async def polled_nonce(self, address: str) -> tuple[FeeBlock, int]:
        """The head as of the last poll, and the address's nonce there, which is asked once a block."""
        head = await self.shared.get(self.last_poll, self.head)
        return head, await self.shared.get(time.monotonic() - SAME_BLOCK_SECONDS, self._nonce_in, address, head)

    async def _nonce_in(self, address: str, block: FeeBlock) -> int:
        return await self.nonce(address, block.number)

    async def confirmed_height(self, least_blocks: int = 0) -> int:
        """The highest block that has the network's `confirmations`."""
        depth = self.network.confirmations
        if isinstance(depth, int):
            return await quantity(self._rpc, "eth_blockNumber") - max(depth, least_blocks)
        try:
            return (await self._rpc.call("eth_getBlockByNumber", depth, False, into=FeeBlock)).height
        except RpcError as error:
            advice = f"If the network has no `{depth}` block, set its `confirmations` to a number"
            raise TransientError(f"{error}. {advice}") from None

    async def block(self, number: int) -> FeeBlock | None:
        try:
            block: FeeBlock | None = await self._rpc.call(
                "eth_getBlockByNumber", hex(number), False, into=FeeBlock | None
            )
        except RpcError as error:
            if error.refusal.action not in (Action.RETRY_SAME_RANGE, Action.SKIP_BLOCK):
                raise
            return None
        return block

    async def is_canonical(self, number: int, block_hash: str) -> bool:
        block = await self.block(number)
        return block is not None and block.hash.lower() == block_hash.lower()

    async def receipt(self, tx_hash: str) -> Receipt | None:
        receipt: Receipt | None = await self._if_known("eth_getTransactionReceipt", tx_hash, into=Receipt | None)
        return receipt

    async def block_logs(self, block_hash: str, tx_hash: str, address: str) -> list[ReceiptLog]:
        """What one contract logged in one transaction, in order, without asking for its receipt."""
        wanted = {"blockHash": block_hash, "address": address}
        logs: list[_PlacedLog] = await self._rpc.call("eth_getLogs", wanted, into=list[_PlacedLog])
        own = {int(log.log_index, 16): log for log in logs if log.transaction_hash.lower() == tx_hash}
        return [own[index] for index in sorted(own)]

    async def nonce(self, address: str, block: str) -> int:
        return int(await self._state("eth_getTransactionCount", address, block, into=Quantity), 16)

    async def balance(self, address: str, block: str) -> int:
        return int(await self._state("eth_getBalance", address, block, into=Quantity), 16)

    async def has_code(self, address: str, block: str) -> bool:
        return await self._state("eth_getCode", address, block, into=str) != "0x"

    async def market(self, head: FeeBlock) -> Market:
        chain_id = self.network.chain_id
        if head.base_fee_per_gas is None:
            return market_on(chain_id, await quantity(self._rpc, "eth_gasPrice"), None)
        base_fee = int(head.base_fee_per_gas, 16)
        try:
            return market_on(chain_id, base_fee, await quantity(self._rpc, "eth_maxPriorityFeePerGas"))
        except RpcError:
            return market_on(chain_id, base_fee, max(await quantity(self._rpc, "eth_gasPrice") - base_fee, 0))

    async def call(self, call: Call, block: str) -> bytes:
        return bytes.fromhex((await self._state("eth_call", call, block, into=_Data))[2:])

    async def output(self, to: str, data: bytes, block: str, sender: str | None = None) -> bytes | None:
        """What a call returns, or None if it reverts."""
        try:
            return await self.call({"to": to, "data": "0x" + data.hex()} | ({"from": sender} if sender else {}), block)
        except RpcError as error:
            if error.refusal.action is not Action.VERDICT:
                raise
            return None

    async def traced_output(self, tx_hash: str) -> bytes:
        options = {"tracer": "callTracer", "tracerConfig": {"onlyTopCall": True}}
        return bytes.fromhex((await self._rpc.call("debug_traceTransaction", tx_hash, options, into=_Trace)).output[2:])

    async def estimate(self, call: Call, block: str) -> int:
        try:
            return int(await self._state("eth_estimateGas", call, block, into=Quantity), 16)
        except RpcError as error:
            if error.refusal.action is Action.VERDICT:
                raise
            return await quantity(self._rpc, "eth_estimateGas", call)  # some nodes take no block here

    async def pending_follows(self, head: FeeBlock) -> bool:
        """Whether the node's pending state is known to be built on this block or a later one."""
        with suppress(RpcError):
            return int.from_bytes(await self.call({"data": _RETURN_BLOCK_NUMBER}, "pending")) > head.height
        return False

    async def broadcast(self, signed: bytes) -> RpcError | None:
        """Returns the node's refusal, if any. Even after a refusal, some node may have the transaction."""
        try:
            await self._rpc.call("eth_sendRawTransaction", "0x" + signed.hex())
        except RpcError as error:
            return None if _ALREADY_KNOWN.search(error.message) else error
        return None

    async def inclusion(self, payment: Payment) -> Inclusion | None:
        """Finds which of the payment's attempts is in a canonical block, if any, and whether it paid."""
        if payment.inclusion and await self.is_canonical(payment.inclusion.block_number, payment.inclusion.block_hash):
            return payment.inclusion
        for attempt in reversed(payment.attempts):
            receipt = await self.receipt(attempt.tx_hash)
            found = _inclusion(attempt, receipt) if receipt else None
            if receipt and found and await self.is_canonical(found.block_number, found.block_hash):
                refused = found.outcome is PaymentOutcome.PAID and await returned_false(
                    self, payment, found, receipt.logs
                )
                return replace(found, outcome=PaymentOutcome.RETURNED_FALSE) if refused else found
        return None

    async def displacement(self, payment: Payment, head: FeeBlock) -> Inclusion | None:
        """Finds another wallet's transaction at the payment's nonce, the only proof that ours cannot be mined."""
        number = await self._block_that_used(payment, head.height)
        block = await self._if_known("eth_getBlockByNumber", hex(number), True, into=dict[str, Any] | None)
        ours = {attempt.tx_hash for attempt in payment.attempts}
        for held in block["transactions"] if block else ():
            if held.get("from", "").lower() == payment.sender and int(held["nonce"], 16) == payment.nonce:
                found = Inclusion(PaymentOutcome.DISPLACED, held["hash"].lower(), number, block["hash"])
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

    async def _state(self, method: str, subject: object, block: str, into: object) -> str:
        deadline = time.monotonic() + (0 if block == "pending" else LAG_PATIENCE_SECONDS)
        while True:
            try:
                return str(await self._rpc.call(method, subject, block, into=into))
            except RpcError as error:
                if error.refusal.action is not Action.RETRY_SAME_RANGE or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(self.network.poll_seconds)

    async def _if_known(self, method: str, *params: object, into: object) -> Any:
        try:
            return await self._rpc.call(method, *params, into=into)
        except RpcError as error:
            if error.refusal.action is Action.FAILOVER_OR_FAIL:
                raise
            return None


def _inclusion(attempt: SignedAttempt, receipt: Receipt) -> Inclusion | None:
    if receipt.block_number is None or receipt.block_hash is None:
        return None
    if attempt.cancels:
        outcome = PaymentOutcome.CANCELLED
    else:
        outcome = PaymentOutcome.PAID if int(receipt.status, 16) else PaymentOutcome.REVERTED
    gas_used = int(receipt.gas_used, 16)
    price = int(receipt.effective_gas_price, 16) if receipt.effective_gas_price else attempt.fees.max_fee
    fee_wei = gas_used * price + int(receipt.l1_fee or "0x0", 16)
    return Inclusion(outcome, attempt.tx_hash, int(receipt.block_number, 16), receipt.block_hash, gas_used, fee_wei)
