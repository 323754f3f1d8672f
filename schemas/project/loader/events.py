"""Turns a mention of some contracts' events into subscriptions, one for each network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from rflow.abi import Event
from rflow.errors import UserError
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.contracts import Declared, end_on, network_list, start_on
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.problems import Skipped
from rflow.schemas.project.subscriptions import Purpose, Source, Start, Subscription

_BLOCKS = ("start_block", "end_block")


class Watched(ABC):
    """What mentions of events and of transactions share: `network`, `start_block` and `end_block`.

    What has a mistake in it is None.
    """

    events: list[Event] | None

    def __init__(self, node: Node, catalog: Catalog, contracts: list[Declared] | None, *, several: bool) -> None:
        """`contracts` are all that it names. With `several`, they may imply more than one network."""
        self._node = node
        self._catalog = catalog
        self._named = contracts
        self._networks = node.attempt(lambda: self._network_names(several))

    @abstractmethod
    def _sources(self, network: str) -> tuple[Source, ...]: ...

    def _network_names(self, several: bool) -> list[str]:
        node = self._node["network"]
        if node.given:
            return network_list(node, self._catalog.networks)
        contracts: Sequence[Declared | None] = needed(self._named) or [None]
        for contract in filter(None, contracts):
            needed(contract.emitters)
        implied = (self._catalog.implied_networks(node, contract, several=several) for contract in contracts)
        return list(dict.fromkeys(name for names in implied for name in names))

    def _present(self, contracts: Sequence[Declared], network: str) -> list[Declared]:
        """Those of the contracts that are on the network. Each must be on one of the mention's, and one on this."""
        for contract in contracts:
            if not needed(contract.emitters).keys() & needed(self._networks):
                contract.on(network)
        return [each for each in contracts if self._is_on(each, network)] or list(contracts)

    def _is_on(self, contract: Declared, network: str) -> bool:
        """Without `network`, a contract stays on its own networks, though another one implies more."""
        is_meant = self._node["network"].given or not contract.homes or network in contract.homes
        return is_meant and network in needed(contract.emitters)

    def subscriptions(
        self, like: Subscription, start: Callable[[str], Start] = lambda _: "latest"
    ) -> tuple[Subscription, ...]:
        """`like` gives all but the network, the sources and the blocks."""
        networks = self._networks or [""]  # the blocks are checked even where the network is wrong
        subscriptions = [
            self._node["network"].attempt(partial(self._subscription, like, name, start(name))) for name in networks
        ]
        if len(networks) > 1 and any(isinstance(self._node[key].data(), int) for key in _BLOCKS):
            self._node.warn("one block number serves several networks; give a map by network")
        return tuple(map(needed, subscriptions))

    def _subscription(self, like: Subscription, network: str, default: Start) -> Subscription:
        node = self._node
        networks = self._catalog.networks
        start = node.attempt(lambda: start_on(node["start_block"], network, networks, default))
        end = node.attempt(lambda: end_on(node["end_block"], network, networks))
        if isinstance(start, int) and end is not None and end < start:
            node["end_block"].mistake(f"{end} is before start_block {start}")
        if start == "latest" and end is not None:
            node["end_block"].warn("start_block is `latest`, so nothing is read if this block has already passed")
        sources = self._sources(needed(network or None))
        return replace(like, network=network, sources=sources, start=needed(start), end=end)


class Mention(Watched):
    """`contract` and `name`, or the `index_events` of the contract `indexed`."""

    def __init__(self, node: Node, catalog: Catalog, indexed: Declared | None = None) -> None:
        contracts = [indexed] if indexed else node.attempt(lambda: named_contracts(node["contract"], catalog))
        names = node["index_events" if indexed else "name"]
        self._entries = node.attempt(lambda: entries_of(needed(contracts), names, "event"))
        self.events = distinct_entries(self._entries)
        super().__init__(node, catalog, contracts, several=indexed is not None)

    def _sources(self, network: str) -> tuple[Source, ...]:
        present = {contract.name: contract.on(network) for contract in self._present(needed(self._named), network)}
        entries = needed(self._entries)
        return tuple(Source(name, event, emitters) for name, emitters in present.items() for event in entries[name])


def named_contracts(node: Node, catalog: Catalog) -> list[Declared]:
    if not (node.each() and all(item.given for item in node.each())):
        raise node.refuse("needs at least one contract, and no empty item") if node.given else Skipped
    found = [item.attempt(partial(catalog.contract, item)) for item in node.each()]
    return list({contract.name: contract for contract in map(needed, found)}.values())


def entries_of(contracts: Sequence[Declared], names: Node, noun: str) -> dict[str, list[Event]]:
    """Each contract's share of the named events or functions. Each name must be of use, and so must each contract."""
    if not names.each():
        raise names.refuse(f"needs at least one {noun}") if names.given else Skipped

    def of(name: Node) -> list[tuple[str, Event]]:
        abis = {contract.name: needed(contract.abi) for contract in contracts}
        having = {key: abi for key, abi in abis.items() if abi.declares(noun, name.text)} or abis
        return [(key, (abi.event if noun == "event" else abi.invocation)(name.text)) for key, abi in having.items()]

    found = [item.attempt(partial(of, item)) for item in names.each()]
    pairs = dict.fromkeys(pair for each in found for pair in needed(each))
    entries = {each.name: [entry for key, entry in pairs if key == each.name] for each in contracts}
    if idle := [key for key, own in entries.items() if not own]:
        raise UserError(f"contract {idle[0]} has none of these {noun}s")
    return entries


def distinct_entries(entries: dict[str, list[Event]] | None) -> list[Event] | None:
    return list(dict.fromkeys(entry for own in entries.values() for entry in own)) if entries else None


def read_indexes(contract: Declared, catalog: Catalog) -> tuple[Subscription, ...]:
    node = contract.node
    if node["index_events"].each():
        return Mention(node, catalog, contract).subscriptions(Subscription(Purpose.INDEX, contract.name, "", ()))
    node.attempt(lambda: start_on(node["start_block"], "", catalog.networks, "latest"))
    node.attempt(lambda: end_on(node["end_block"], "", catalog.networks))
    return ()
