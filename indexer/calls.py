"""Transactions, receipts and traces as nodes give them, and the calls that they describe. No I/O.

Chains add types of transaction and leave fields out, so every field is optional, and one that makes no sense is zero.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Raw, Struct, field

from rflow.indexer.chain import Block
from rflow.schemas.keys import ZERO_ADDRESS, ZERO_HASH, call_id
from rflow.schemas.records import Status, Tx

Number = str | int | None

PLAIN_TRANSFER_GAS = 21_000
SELECTOR_END = len("0x") + 8

_ADDRESS = re.compile(r"0x[0-9a-f]{40}")
_SELECTOR = re.compile(r"0x[0-9a-f]{8}")
_NUMBER = re.compile(r"0x[0-9a-fA-F]{1,64}")
_CALL_TYPES = {name: name for name in ("staticcall", "delegatecall", "callcode", "create", "create2", "selfdestruct")}
_CALL_TYPES["suicide"] = "selfdestruct"
_KEEPS_VALUE = ("delegatecall", "callcode")  # they run another's code, and the ether stays where it is


class NodeTransaction(Struct, gc=False):
    hash: str | None = None
    sender: str | None = field(default=None, name="from")
    to: str | None = None
    value: Number = None
    gas: Number = None
    input: str | None = None

    @property
    def tx_hash(self) -> str:
        return (self.hash or ZERO_HASH).lower()

    @property
    def is_system(self) -> bool:
        """Whether the chain itself made it. Such a transaction may have neither a receipt nor a trace."""
        is_gasless = self.gas is not None and not _number(self.gas)
        return is_gasless or self.tx_hash == ZERO_HASH or _address(self.sender) in (None, ZERO_ADDRESS)

    @property
    def tx(self) -> Tx:
        to = _address(self.to)
        selector = _selector(self.input) if to else None
        return Tx(_address(self.sender) or ZERO_ADDRESS, to, str(_number(self.value)), selector)


class Body(NamedTuple):
    block: Block
    transactions: list[NodeTransaction]


class NodeReceipt(Struct, rename="camel", gc=False):
    transaction_hash: str | None = None
    block_hash: str | None = None
    status: Number | bool = None
    gas_used: Number = None
    contract_address: str | None = None
    logs: list[Raw] | None = None


class Frame(Struct, rename="camel", gc=False):
    """One call of callTracer's output."""

    type: str | None = None
    sender: str | None = field(default=None, name="from")
    to: str | None = None
    value: Number = None
    gas_used: Number = None
    input: str | None = None
    error: str | None = None
    calls: "list[Frame] | None" = None


class NodeTrace(Struct, rename="camel", gc=False):
    tx_hash: str | None = None
    result: Frame | None = None
    error: object = None


class ChainCall(Struct, gc=False):
    """A transaction, or a call within one."""

    tx_hash: str
    tx_index: int
    tx: Tx
    index: int  # its place in the trace; 0 is the transaction itself
    call_type: str
    sender: str
    to: str | None
    value: int
    input: str  # "0x" for a creation, whose input is code
    status: Status = "succeeded"
    gas_used: int = 0
    created: str | None = None  # by a transaction that has no `to`
    ordinal: int = 0  # among the transaction's inner calls with the same sender, address, selector and status

    @property
    def selector(self) -> str | None:
        return _selector(self.input)

    @property
    def address(self) -> str:
        return self.to or self.created or ZERO_ADDRESS

    def id(self, chain_id: int, block_number: int) -> str:
        inner = (self.sender, self.address, self.selector or "0x", self.status, self.ordinal) if self.index else ()
        return call_id(chain_id, self.tx_hash, inner, block_number, self.tx_index)


def top_call(transaction: NodeTransaction, tx_index: int) -> ChainCall:
    """The transaction itself. Its status and gas are not known before `settle`."""
    tx = transaction.tx
    data = (transaction.input or "0x") if tx.to else "0x"
    kind = "call" if tx.to else "create"
    return ChainCall(transaction.tx_hash, tx_index, tx, 0, kind, tx.sender, tx.to, int(tx.value), data)


def settle(call: ChainCall, transaction: NodeTransaction, receipt: NodeReceipt) -> None:
    call.gas_used = _gas(receipt.gas_used)
    call.created = _address(receipt.contract_address)
    if receipt.status is not None:
        failed = not _number(receipt.status)
    else:  # before Byzantium there was no status, and a failure used up all gas and left no log
        failed = not receipt.logs and call.gas_used == _number(transaction.gas) > PLAIN_TRANSFER_GAS
    call.status = "failed" if failed else "succeeded"


def inner_calls(top: ChainCall, root: Frame) -> Iterator[ChainCall]:
    """The calls below a transaction, in the order in which they began. One below a failed call has failed too."""
    ordinals = Counter[tuple[object, ...]]()
    pending = [(frame, bool(root.error)) for frame in reversed(root.calls or ())]
    index = 0
    while pending:  # no recursion, since calls nest 1,024 deep
        frame, undone = pending.pop()
        failed = undone or bool(frame.error)
        pending += [(below, failed) for below in reversed(frame.calls or ())]
        index += 1
        kind = _CALL_TYPES.get((frame.type or "").lower(), "call")
        data = "0x" if kind.startswith("create") else frame.input or "0x"
        value = 0 if kind in _KEEPS_VALUE else _number(frame.value)
        parties = _address(frame.sender) or ZERO_ADDRESS, _address(frame.to)
        status: Status = "failed" if failed else "succeeded"
        call = ChainCall(top.tx_hash, top.tx_index, top.tx, index, kind, *parties, value, data, status)
        call.gas_used = _gas(frame.gas_used)
        alike = call.sender, call.address, call.selector, status
        call.ordinal = ordinals[alike]
        ordinals[alike] += 1
        yield call


def _number(value: Number) -> int:
    if isinstance(value, str):
        return int(value, 16) if _NUMBER.fullmatch(value) else 0
    return int(value) if value and 0 < value < 2**256 else 0


def _gas(value: Number) -> int:
    """Cut to what a bigint column holds, since some nodes report a negative amount as a vast one."""
    return min(_number(value), 2**63 - 1)


def _address(text: str | None) -> str | None:
    return lower if text and _ADDRESS.fullmatch(lower := text.lower()) else None


def _selector(data: str | None) -> str | None:
    return lower if data and _SELECTOR.fullmatch(lower := data[:SELECTOR_END].lower()) else None
