"""Whether the events that a payment rests on are on the chain, as the run has them.

- A record on a topic is only a claim. The log must be in its transaction's receipt, in a canonical block, with the
  same id, emitter, topics and arguments, and its emitter must be one that the project watches.
- A transaction must be in that block with the same parties, value, status and arguments, and fit its own workflow.
- A node may lag or lie, so a log that is not found is never a verdict: the payment waits, or is tried again.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rflow.abi import Abi, DecodeError
from rflow.clients.rpc import RpcError
from rflow.errors import TransientError
from rflow.indexer.fetch.chunks import of_logs
from rflow.indexer.ports import Unsettled
from rflow.runtime.tasks import together
from rflow.schemas.keys import ZERO_HASH, digest, event_id, workflow_in
from rflow.schemas.project import Project
from rflow.schemas.project.lists import ListedAddresses
from rflow.schemas.project.subscriptions import CallSource, Emitters, Factory
from rflow.schemas.records import is_call
from rflow.sinks.payments.chain import FeeBlock, PaymentNode, Receipt, ReceiptLog
from rflow.sinks.payments.errors import Deferred
from rflow.sinks.payments.orders import Order
from rflow.sinks.payments.store import PaymentStore
from rflow.sinks.payments.transaction_checks import has_call, has_tx

Event = Mapping[str, Any]

# A run this young uses no attempt while the node has yet to show its log: receipts may be served later than blocks.
LAG_SECONDS = 30


@dataclass(frozen=True)
class EventBlock:
    """A block in which one of an order's events has been found."""

    chain: PaymentNode
    block: FeeBlock

    async def is_canonical(self, since: float) -> bool:
        return _is_block(await self.chain.shared.get(since, self.chain.block, self.block.height), self.block.hash)


class CanonicalityCheck:
    def __init__(self, project: Project, store: PaymentStore, chains: Mapping[str, PaymentNode]) -> None:
        self._project = project
        self._store = store
        self._chains = chains

    async def lacks_depth(self, order: Order) -> bool:
        """Whether `blocks_of` is not worth asking yet. This makes no call for each waiting order."""
        for event in (*order.events, *order.untracked_events) if order.wait_for == "confirmed" else ():
            if event["block_number"] > await self._chain_of(event).polled_confirmed_height():
                return True
        return False

    async def blocks_of(self, order: Order, since: float) -> list[EventBlock] | None:
        """None while an event lacks its depth, or a reorg is about to move or orphan the run."""
        await self._check_lost(order.lost_events, since)
        found = []
        for event in (*order.events, *order.untracked_events):
            chain = self._chain_of(event)
            confirmed = await chain.shared.get(since, chain.confirmed_height) if order.wait_for == "confirmed" else None
            block: FeeBlock | None
            if event in order.untracked_events:
                block = await self._block_now(event, chain, since)
            elif confirmed is None or event["block_number"] <= confirmed:
                block = await self._own_block(event, chain, order, since)
            else:
                return None
            if block is None or (confirmed is not None and block.height > confirmed):
                return None
            await (self._check_parties(event, order) if is_call(event) else self._check_emitter(event))
            found.append(EventBlock(chain, block))
        return found

    async def _check_lost(self, events: Sequence[Event], since: float) -> None:
        """A record of a reorg is a claim too, so nothing is compensated while its events are all where they were."""
        for event in events:
            chain = self._chain_of(event)
            asked_at = time.monotonic()
            block, receipt = await _block_and_receipt(event, chain, since)
            same = block if _is_block(block, event["block_hash"]) else None
            if not (same and await self._is_in(same, event, receipt, chain, since)):
                return
        if events:
            chain.try_another_endpoint(asked_at)
            raise TransientError(
                f"nothing was sent: the node still has the {event['name']} in {event['tx_hash']}, in the same block. "
                "Either it has not seen the reorg, or there was none"
            )

    def _chain_of(self, event: Event) -> PaymentNode:
        if (chain := self._chains.get(event["network"])) is None:
            raise TransientError(f"nothing was sent: the project no longer has the network {event['network']}")
        return chain

    async def _own_block(self, event: Event, chain: PaymentNode, order: Order, since: float) -> FeeBlock | None:
        """For an event that a reorg would move in its run: the block that the run names, if the log is there."""
        asked_at = time.monotonic()
        block, receipt = await _block_and_receipt(event, chain, since)
        young = time.time() - order.triggered_at < LAG_SECONDS
        if block is None or not _is_block(block, event["block_hash"]):
            if young:
                return None
            raise Deferred(
                f"nothing was sent: the trigger's block {event['block_hash']} is not on the node's chain. "
                "The step waits until the event moves or the run is orphaned"
            )
        try:
            is_there = await self._is_in(block, event, receipt, chain, since)
        except Unsettled:  # the node has the block, but not yet its receipts or traces
            chain.try_another_endpoint(asked_at)
            if young:
                return None
            raise
        if is_there:
            if order.max_age_seconds is not None and event["block_timestamp"] > int(block.timestamp, 16):
                raise TransientError(f"nothing was sent: block {block.height} is older than the run's trigger says")
            return block
        chain.try_another_endpoint(asked_at)
        if young:
            return None
        raise TransientError(
            f"nothing was sent: the node shows no such {event['name']} in the receipt of {event['tx_hash']}. Either "
            f"rflow did not write the record, or the ABI of {event['contract']} has changed, or the node lacks the log"
        )

    async def _block_now(self, event: Event, chain: PaymentNode, since: float) -> FeeBlock:
        """For an event that its run does not follow through reorgs: whichever canonical block holds it."""
        asked_at = time.monotonic()
        block, receipt = await _block_and_receipt(event, chain, since)
        if not _is_block(block, event["block_hash"]):
            moved = await chain.block(int(receipt.block_number, 16)) if receipt and receipt.block_number else None
            block = moved if receipt and _is_block(moved, receipt.block_hash) else None
        if block and await self._is_in(block, event, receipt, chain, since):
            return block
        chain.try_another_endpoint(asked_at)
        raise TransientError(
            f"nothing was sent: a reorg has removed or changed the {event['name']} in {event['tx_hash']}, "
            "or the chain never had it"
        )

    async def _is_in(
        self, block: FeeBlock, event: Event, receipt: Receipt | None, chain: PaymentNode, since: float
    ) -> bool:
        """The block's logs stand in where there is no receipt, as for a system log or an old transaction."""
        contract = self._project.contracts.get(event["contract"])
        if is_call(event):
            return await has_call(event, block, chain, contract.abi if contract else None, since)
        if contract is None:
            raise TransientError(f"nothing was sent: the project no longer has the contract {event['contract']}")
        if receipt and _is_block(block, receipt.block_hash):
            logs = receipt.logs
        else:
            logs = await chain.block_logs(block.hash, event["tx_hash"], event["address"])
        log = _log_of(event, logs, chain.network.chain_id, block.height)
        if log is None or not _decodes_to(log, event, contract.abi):
            return False
        return "tx" not in event or await has_tx(event, block, chain, since)

    async def _check_emitter(self, event: Event) -> None:
        """Anyone can deploy a contract that emits the same event. A contract that is no longer watched has no list."""
        network = event["network"]
        address = event["address"]
        sources = of_logs(self._project.sources_on(network))
        watched = {source.emitters for source in sources if source.contract == event["contract"]}
        if watched and not await self._is_among(watched, address, event):
            raise TransientError(f"nothing was sent: {address} is not an address of {event['contract']} on {network}")

    async def _check_parties(self, event: Event, order: Order) -> None:
        """Anyone can send a transaction. A workflow that no longer watches such transactions has no filter."""
        workflow = workflow_in(order.run_key)
        own = (each for each in self._project.subscriptions_on(event["network"]) if each.owner == workflow)
        alike = [
            source
            for subscription in own
            for source in subscription.sources
            if isinstance(source, CallSource) and source.event.name == event["name"]
        ]
        for source in (source for source in alike if source.may_yield(event)):
            is_callee = await self._is_among([source.emitters], event["to"] or "", event)
            if is_callee and await self._is_among(source.senders, event["from"], event):
                return
        if alike:
            raise TransientError(
                f"nothing was sent: {workflow} does not watch a call from {event['from']} to {event['to']} "
                f"that has {event['status']}"
            )

    async def _is_among(self, parties: Iterable[Emitters], address: str, event: Event) -> bool:
        for emitters in parties:
            if isinstance(emitters, Factory):
                if await self._store.is_child(event["network"], emitters.id, address):
                    return True
            elif isinstance(emitters, ListedAddresses):
                if emitters.has(address, event["block_number"]):
                    return True
            elif emitters is None or address in emitters:
                return True
        return False


async def _block_and_receipt(event: Event, chain: PaymentNode, since: float) -> tuple[FeeBlock | None, Receipt | None]:
    block = chain.shared.get(since, chain.block, event["block_number"])
    answers: list[Any] = await together([block, chain.shared.get(since, _receipt, event["tx_hash"], chain)])
    return answers[0], answers[1]


async def _receipt(tx_hash: str, chain: PaymentNode) -> Receipt | None:
    with suppress(RpcError):
        return None if tx_hash == ZERO_HASH else await chain.receipt(tx_hash)
    return None


def _is_block(block: FeeBlock | None, block_hash: str | None) -> bool:
    return block is not None and block_hash is not None and block.hash.lower() == block_hash.lower()


def _log_of(event: Event, logs: Sequence[ReceiptLog], chain_id: int, number: int) -> ReceiptLog | None:
    """By its id, spelt exactly as the indexer does: another spelling would be a second run for the same log."""
    seen: dict[str, int] = {}
    for log in logs:
        if log.topic0 and log.address.lower() == event["address"]:
            seen[log.topic0] = ordinal = seen.get(log.topic0, -1) + 1
            if (
                event_id(chain_id, event["tx_hash"].lower(), event["address"], log.topic0, ordinal, number)
                == event["id"]
            ):
                return log
    return None


def _decodes_to(log: ReceiptLog, event: Event, abi: Abi) -> bool:
    for entry in abi.events:
        if (entry.name, entry.topic0) == (event["name"], log.topic0):
            with suppress(DecodeError):
                if digest(entry.typed(entry.decode(log.topics, log.data)[0])) == digest(event["args"]):
                    return True
    return False
