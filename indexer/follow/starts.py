"""Turns each subscription's and each factory's start into a block number."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from rflow.errors import UserError
from rflow.indexer.fetch.children import Children, Finds, factories_of
from rflow.indexer.follow.present import NoGoodHead, Present
from rflow.indexer.ports import NodePort, Pin, PinKind, StoredNetwork
from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import NO_CONTRACT, CallSource, Factory, Source, Subscription


class Deployments:
    """Finds the first block in which any of some contracts exists, or 0 where the node cannot tell."""

    def __init__(self, node: NodePort, head: int) -> None:
        self._node = node
        self.head = head
        self._found: dict[frozenset[str], int] = {}

    async def of_source(self, source: Source) -> int:
        """Transactions that name no contract start at 0, since an address can receive them before it has code."""
        emitters = None if isinstance(source, CallSource) and source.contract == NO_CONTRACT else source.emitters
        addresses = emitters.addresses if isinstance(emitters, Factory) else emitters
        return await self.of(addresses) if isinstance(addresses, frozenset) else 0

    async def of(self, addresses: frozenset[str]) -> int:
        if addresses not in self._found:
            self._found[addresses] = await self._earliest(addresses)
        return self._found[addresses]

    async def _earliest(self, addresses: Collection[str]) -> int:
        earliest = self.head
        for address in sorted(addresses):
            if not await self._node.has_code(address, self.head):
                return 0  # it may have destroyed itself
            if earliest and await self._node.has_code(address, earliest - 1) is not False:
                earliest = await self._bisect(address, earliest - 1)
        return earliest

    async def _bisect(self, address: str, high: int) -> int:
        low = 0
        while low < high:
            middle = (low + high) // 2
            if (exists := await self._node.has_code(address, middle)) is None:
                return 0
            low, high = (low, middle) if exists else (middle + 1, high)
        return high


async def find_present(
    subscriptions: Sequence[Subscription], sources: Iterable[Source], stored: StoredNetwork, present: Present, seen: int
) -> int | None:
    """The last past block, or None if nothing is to be pinned to it or it is in doubt.

    Raises `NoGoodHead` only where a start depends on the head, so that a plain restart and a numbered start never wait.
    """
    changed = [
        subscription for subscription in subscriptions if not _is_pinned(subscription, stored.pins.get(subscription.id))
    ]
    first_seen = {subscription: pin.first_seen for subscription, pin in stored.pins.items()}
    if any(subscription.start == "latest" and first_seen.get(subscription.id) is None for subscription in changed):
        return await present.last_past_block(seen)
    if changed or stored.undated_terms:
        with suppress(NoGoodHead):
            return await present.last_past_block(seen)
    new_factories = (factory for factory in factories_of(sources) if factory.id not in stored.children)
    if "earliest" in {*(subscription.start for subscription in changed), *(factory.start for factory in new_factories)}:
        await present.require_synced(seen)
    return None


async def pin_subscriptions(
    subscriptions: Iterable[Subscription], old: Mapping[str, Pin], deployments: Deployments, last_past_block: int | None
) -> dict[str, Pin]:
    return {
        subscription.id: await _pin(subscription, old.get(subscription.id), deployments, last_past_block)
        for subscription in subscriptions
    }


def _is_pinned(subscription: Subscription, pin: Pin | None) -> bool:
    return pin is not None and pin.fingerprint == subscription.fingerprint


async def _pin(
    subscription: Subscription, old: Pin | None, deployments: Deployments, last_past_block: int | None
) -> Pin:
    if old and _is_pinned(subscription, old):
        return old
    first_seen = old.first_seen if old else None
    if first_seen is None and last_past_block is not None:
        first_seen = last_past_block + 1
    if isinstance(subscription.start, int):
        return Pin(subscription.fingerprint, subscription.start, PinKind.NUMBER, first_seen)
    if subscription.start == "latest":
        assert first_seen is not None, "`find_present` waits for it"
        return Pin(subscription.fingerprint, first_seen, PinKind.LATEST, first_seen)
    number = min([await deployments.of_source(source) for source in subscription.sources])
    return Pin(subscription.fingerprint, number, PinKind.EARLIEST, first_seen)


def refuse_past_payments(
    project: Project, network: str, old: Mapping[str, Pin], new: Mapping[str, Pin], head: int
) -> None:
    """Refuses to start a paying workflow at a past block, so that the user learns it now and not from held payments."""
    paying = (
        subscription
        for workflow in project.workflows.values()
        if workflow.pays
        for subscription in workflow.trigger_subscriptions
    )
    for subscription in paying:
        if subscription.network != network or (pin := new[subscription.id]) == old.get(subscription.id):
            continue
        if pin.kind is not PinKind.LATEST and pin.number <= head:
            raise UserError(
                f"workflow '{subscription.owner}' sends funds and starts at block {pin.number} of {network}, "
                "whose head is "
                f"{head}, so it would pay for past events. Use `start_block: latest`, or pass --allow-past-payments"
            )


async def known_children(sources: Iterable[Source], stored: Mapping[str, Finds], deployments: Deployments) -> Children:
    """A factory that is new here has no children before its start."""
    known = {}
    for factory in factories_of(sources):
        if factory.id in stored:
            known[factory.id] = stored[factory.id]
        else:
            start = factory.start if isinstance(factory.start, int) else await deployments.of(factory.addresses)
            known[factory.id] = Finds(start - 1, {})
    return Children(known)
