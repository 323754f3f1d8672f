"""Whether a block holds a transaction, or a call within one, exactly as a run has it.

The block is read by the indexer's own code, so the two cannot disagree about a call's id, status or value.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from rflow.abi import ANY_CALL, Abi, DecodeError, Invocation
from rflow.errors import PermanentError, TransientError
from rflow.indexer.adapters.bodies import RpcBodies
from rflow.indexer.calls import ChainCall
from rflow.indexer.chain import Block
from rflow.indexer.fetch.transactions import read_calls
from rflow.indexer.publish.call_records import UNLISTED_TX
from rflow.schemas.keys import digest
from rflow.schemas.records import Tx, tx_fields
from rflow.sinks.payments.chain import FeeBlock, PaymentNode

Event = Mapping[str, Any]


async def has_tx(event: Event, block: FeeBlock, chain: PaymentNode, since: float) -> bool:
    """Whether a log's `tx` is what the block has."""
    tx = await chain.shared.get(since, _tx, chain, block.height, block.hash.lower(), event["tx_hash"])
    return tx is not None and event["tx"] == tx_fields(tx)


async def has_call(event: Event, block: FeeBlock, chain: PaymentNode, abi: Abi | None, since: float) -> bool:
    """Raises if the node lacks a receipt or a trace. `abi` is that of the event's contract, if it has one."""
    place = block.height, block.hash.lower(), event["tx_hash"]
    calls = await chain.shared.get(since, _calls, chain, *place, bool(event["call_index"]))
    call = next((call for call in calls if call.id(chain.network.chain_id, block.height) == event["id"]), None)
    if call is None:
        return False
    facts = {"from": call.sender, "to": call.to, "address": call.address, "value": call.value, "status": call.status}
    facts |= {"selector": call.selector, "call_type": call.call_type}
    if block.hash.lower() == event["block_hash"]:  # in another block the same call may use other gas
        facts["gas_used"] = call.gas_used
    same = all(event.get(name) == value for name, value in facts.items()) and event.get("tx") == tx_fields(call.tx)
    return same and _decodes_to(call, event, abi)


async def _tx(chain: PaymentNode, number: int, block_hash: str, tx_hash: str) -> Tx | None:
    with _no_verdict():
        body = await RpcBodies(chain.rpc).body(Block(number, block_hash, 0))
    return next((each.tx for each in body.transactions if each.tx_hash == tx_hash), UNLISTED_TX) if body else None


async def _calls(chain: PaymentNode, number: int, block_hash: str, tx_hash: str, inner: bool) -> list[ChainCall]:
    """The transaction itself, or the calls within it."""
    node = RpcBodies(chain.rpc)
    with _no_verdict():
        if (body := await node.body(Block(number, block_hash, 0))) is None:
            return []
        name = chain.network.name
        calls = await read_calls(node, name, body, lambda top: not inner and top.tx_hash == tx_hash, traced=inner)
    return [call for call in calls if call.tx_hash == tx_hash]


@contextmanager
def _no_verdict() -> Iterator[None]:
    """What a node cannot show does not fail the payment."""
    try:
        yield
    except PermanentError as error:
        raise TransientError(f"nothing was sent: {error}") from None


def _decodes_to(call: ChainCall, event: Event, abi: Abi | None) -> bool:
    functions = (
        Invocation(each.name, each.inputs) for each in (abi.functions if abi else ()) if each.name == event["name"]
    )
    for entry in (*functions, ANY_CALL):
        if entry.name == event["name"] and call.input.lower().startswith(entry.prefix):
            with suppress(DecodeError):
                if digest(entry.typed(entry.decode_input(call.input)[0])) == digest(event["args"]):
                    return True
    return False
