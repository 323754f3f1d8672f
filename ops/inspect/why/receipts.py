"""What a network's node says about a transaction."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from rflow.clients.rpc import Rpc
from rflow.errors import PermanentError, TransientError
from rflow.indexer.calls import NodeTransaction
from rflow.runtime.tasks import within
from rflow.schemas.project import Network
from rflow.schemas.records import Tx

RECEIPT_SECONDS = 5


@dataclass(frozen=True)
class EmittedLog:
    address: str
    topics: tuple[str, ...]


@dataclass(frozen=True)
class MinedTransaction:
    block: int
    reverted: bool
    logs: tuple[EmittedLog, ...]
    tx: Tx | None = None  # if the project reads transactions


class NoReceipt(Enum):
    PENDING = auto()
    UNKNOWN = auto()
    UNANSWERED = auto()


NodeAnswer = MinedTransaction | NoReceipt


async def ask_node(network: Network, tx_hash: str, *, with_tx: bool = False) -> NodeAnswer:
    try:
        async with Rpc(network) as rpc:
            return await within(RECEIPT_SECONDS, _ask(rpc, tx_hash, with_tx))
    except (PermanentError, TransientError, TimeoutError):
        return NoReceipt.UNANSWERED


async def _ask(rpc: Rpc, tx_hash: str, with_tx: bool) -> NodeAnswer:
    if receipt := await rpc.call("eth_getTransactionReceipt", tx_hash):
        if isinstance(answer := _mined(receipt), MinedTransaction) and with_tx:
            sent = await rpc.call("eth_getTransactionByHash", tx_hash, into=NodeTransaction | None)
            return replace(answer, tx=sent and sent.tx)
        return answer
    if not (transaction := await rpc.call("eth_getTransactionByHash", tx_hash)):
        return NoReceipt.UNKNOWN
    return (
        NoReceipt.PENDING
        if isinstance(transaction, dict) and not transaction.get("blockNumber")
        else NoReceipt.UNANSWERED
    )


def _mined(receipt: Any) -> NodeAnswer:
    try:
        if receipt["blockNumber"] is None:
            return NoReceipt.PENDING
        logs = (EmittedLog(log["address"].lower(), tuple(map(str.lower, log["topics"]))) for log in receipt["logs"])
        return MinedTransaction(
            int(receipt["blockNumber"], 16), int(receipt.get("status") or "1", 16) == 0, tuple(logs)
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return NoReceipt.UNANSWERED
