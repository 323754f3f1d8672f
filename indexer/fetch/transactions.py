"""Adds to a chunk the calls that its sources want, and the transactions of the logs that need theirs.

- A block's transactions are read whole, by its hash or linked to one that is known, so none can be missing unnoticed.
- Receipts are read only for the transactions that some source may want, and traces only if one wants inner calls.
- A receipt or a trace that the node lacks is never passed over, except that of a system transaction.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from rflow.indexer.calls import SELECTOR_END, Body, ChainCall, Frame, NodeTrace, inner_calls, settle, top_call
from rflow.indexer.chain import Block, Chunk, Span
from rflow.indexer.fetch.chunks import mixed
from rflow.indexer.fetch.headers import read_block
from rflow.indexer.fetch.sieve import Includes, Sieve
from rflow.indexer.ports import BodiesPort, NodePort, Unsettled
from rflow.runtime.tasks import together
from rflow.schemas.project.subscriptions import CallSource, Source
from rflow.schemas.records import Tx

T = TypeVar("T")

BODIES_AT_ONCE = 32
TRACES_AT_ONCE = 8
BODIES_IN_A_CHUNK = 128
TRACES_IN_A_CHUNK = 32
WIDEST_CHUNK = 2**32
TRIES_FOR_AN_OLD_BLOCK = 3  # so that one bad backend does not make a whole chunk be read again

WantedCall = tuple[ChainCall, list[CallSource]]


@dataclass(frozen=True)
class BlockCalls:
    """What one block's transactions have added to a reading."""

    block: Block
    calls: list[WantedCall]  # in chain order
    txs: dict[str, Tx]  # by hash, of the logs that need theirs


class TransactionReader:
    def __init__(self, node: NodePort, network: str) -> None:
        self._node = node
        self._background = node.in_background(spread=False)
        self._network = network
        self._width = BODIES_IN_A_CHUNK  # grows while few blocks have logs that need their `tx`

    def narrowed(self, span: Span, sources: Sequence[Source]) -> Span:
        """The first blocks of the span, so few that reading their transactions is a short step."""
        if wanting := [source for source in sources if isinstance(source, CallSource)]:
            width = TRACES_IN_A_CHUNK if any(source.internal for source in wanting) else BODIES_IN_A_CHUNK
        else:
            width = self._width if any(source.with_tx for source in sources) else span.width
        return Span(span.first, min(span.last, span.first + width - 1))

    async def read(
        self, chunk: Chunk, sources: Sequence[Source], includes: Includes
    ) -> tuple[Chunk, dict[int, BlockCalls]]:
        """Returns the chunk with the headers that were read on the way, and what was found, by block."""
        wanting = [source for source in sources if isinstance(source, CallSource)]
        sieve = Sieve(wanting, includes)
        needing = _needing_tx(chunk, [source for source in sources if source.with_tx], includes)
        if len(needing) > 2 * BODIES_IN_A_CHUNK:
            self._width = max(chunk.span.width * BODIES_IN_A_CHUNK // len(needing), BODIES_IN_A_CHUNK)
        elif len(needing) < BODIES_IN_A_CHUNK // 2:
            self._width = min(self._width * 2, WIDEST_CHUNK)
        if not (wanting or needing):
            return chunk, {}
        node = self._background if chunk.anchor else self._node
        read = partial(self._block, node, chunk, sieve, needing)
        tries = TRIES_FOR_AN_OLD_BLOCK if chunk.anchor else 1
        at_once = TRACES_AT_ONCE if sieve.needs_traces else BODIES_AT_ONCE
        found = await _each(chunk.span.numbers if wanting else needing, read, at_once, tries)
        blocks = chunk.blocks | {number: each.block for number, each in found.items()}
        if wanting and not all(blocks[after].follows(blocks[before]) for before, after in pairwise(chunk.span.numbers)):
            raise mixed(self._network, chunk.span)
        return replace(chunk, blocks=blocks), found

    async def _block(
        self, node: NodePort, chunk: Chunk, sieve: Sieve, needing: Mapping[int, set[str]], number: int
    ) -> BlockCalls:
        body = await self._body(node, chunk.blocks.get(number) or number)
        calls = await read_calls(node, self._network, body, partial(sieve.may_want, number), traced=sieve.needs_traces)
        txs = {each.tx_hash: each.tx for each in body.transactions if each.tx_hash in needing.get(number, ())}
        wanted = [(call, found) for call in calls if (found := sieve.wanting(number, call))]
        for call, found in wanted:
            if not any(source.event.inputs for source in found):  # most of a trace is input that nothing will decode
                call.input = call.input[:SELECTOR_END]
        return BlockCalls(body.block, wanted, txs)

    async def _body(self, node: NodePort, where: int | Block) -> Body:
        if isinstance(where, Block) and where.skipped:
            return Body(where, [])
        if body := await node.body(where):
            return body
        number = where.number if isinstance(where, Block) else where
        if isinstance(where, int) and (block := await read_block(node, self._network, number)).skipped:
            return Body(block, [])
        raise Unsettled(f"the node of network {self._network} does not give the transactions of block {number}")


async def read_calls(
    node: BodiesPort, network: str, body: Body, may_want: Callable[[ChainCall], bool], *, traced: bool
) -> list[ChainCall]:
    """The block's transactions that `may_want` takes, whose status it must not read, and with `traced` all inner
    calls. They are in chain order."""
    block, transactions = body
    tops = [top_call(transaction, tx_index) for tx_index, transaction in enumerate(transactions)]
    wanted = {top.tx_index: top for top in tops if may_want(top)}
    readings: list[Awaitable[Any]] = [
        node.tx_receipts(block, [top.tx_hash for top in wanted.values()]) if wanted else _nothing(),
        node.traces(block) if traced and transactions else _nothing(),
    ]
    receipts, traces = await together(readings)
    roots = _roots(network, body, traces) if traces is not None else {}
    calls = []
    for top, transaction in zip(tops, transactions, strict=True):
        if top.tx_index in wanted:
            if receipt := receipts.get(top.tx_hash):
                settle(top, transaction, receipt)
            elif not transaction.is_system:
                raise Unsettled(
                    f"the node of network {network} has no receipt of {top.tx_hash} in block {block.number}"
                )
            calls.append(top)
        if root := roots.get(top.tx_index):
            calls += inner_calls(top, root)
    return calls


async def _nothing() -> None:
    return None


def _roots(network: str, body: Body, traces: Sequence[NodeTrace]) -> dict[int, Frame]:
    """Each transaction's trace, by its index. Older nodes give no hash with a trace, and leave only the order."""
    transactions = body.transactions
    if all(trace.tx_hash for trace in traces):
        by_hash = {(trace.tx_hash or "").lower(): trace for trace in traces}
        paired = {at: by_hash[each.tx_hash] for at, each in enumerate(transactions) if each.tx_hash in by_hash}
    else:
        whole = len(traces) == len(transactions)
        places = [at for at, each in enumerate(transactions) if whole or not each.is_system]
        paired = dict(zip(places, traces, strict=True)) if len(places) == len(traces) else {}
    roots = {at: trace.result for at, trace in paired.items() if trace.result}
    for at, transaction in enumerate(transactions):
        if at not in roots and not transaction.is_system:
            reason = f" ({str(paired[at].error)[:200]!r})" if at in paired else ""
            place = f"{transaction.tx_hash} in block {body.block.number}"
            raise Unsettled(f"the node of network {network} gives no trace of {place}{reason}")
    return roots


def _needing_tx(chunk: Chunk, sources: Sequence[Source], includes: Includes) -> dict[int, set[str]]:
    """The hashes of the transactions that have a log of these sources, by block."""
    by_topic: dict[str, list[Source]] = {}
    for source in sources:
        by_topic.setdefault(source.event.topic0, []).append(source)
    needing: dict[int, set[str]] = {}
    for number, logs in chunk.logs.items() if sources else ():
        for log in logs:
            if any(
                includes(each.emitters, log.address.lower(), number) for each in by_topic.get(log.topics[0].lower(), ())
            ):
                needing.setdefault(number, set()).add(log.transaction_hash.lower())
    return needing


async def _each(
    numbers: Collection[int], read: Callable[[int], Awaitable[T]], at_once: int, tries: int
) -> dict[int, T]:
    found: dict[int, T] = {}
    waiting = iter(numbers)

    async def patiently(number: int) -> T:
        for _ in range(tries - 1):
            with suppress(Unsettled):
                return await read(number)
        return await read(number)

    async def work() -> None:
        for number in waiting:
            found[number] = await patiently(number)

    await together(work() for _ in range(min(at_once, len(numbers))))
    return found
