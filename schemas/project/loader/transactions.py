"""Turns a mention of transactions into subscriptions, one for each network."""

from dataclasses import dataclass, field
from functools import partial

from rflow.abi import ANY_CALL, Event, Invocation
from rflow.errors import UserError
from rflow.expr.errors import choices
from rflow.schemas.project.lists import ChangingList
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.contracts import Declared, computed_emitters, on_network, read_address
from rflow.schemas.project.loader.events import Watched, distinct_entries, entries_of, named_contracts
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import is_expression, without_secrets
from rflow.schemas.project.loader.workflow_shapes import AwaitedTransactionShape
from rflow.schemas.project.subscriptions import NO_CONTRACT, CallSource, Emitters, Source


@dataclass
class _Party:
    """The value of `from` or `to`. With nothing in it, it stands for any address."""

    contracts: list[Declared] = field(default_factory=list)
    addresses: set[str] = field(default_factory=set)
    lists: list[ChangingList] = field(default_factory=list)

    def unnamed(self, network: str) -> list[Emitters]:
        fixed: list[Emitters] = [frozenset(self.addresses)] if self.addresses else []
        return fixed + [on_network(each, network) for each in self.lists]


class TransactionMention(Watched):
    """`from`, `to`, `contract`, `function`, `status` and `internal`.

    `contract` gives the ABI, and also the addresses unless there is a `to`.
    """

    def __init__(self, node: Node, catalog: Catalog, shape: AwaitedTransactionShape) -> None:
        self._shape = shape
        for key in ("from", "to", "contract", "function"):
            if key in node.entries() and not node[key].each():  # taking it for any would fire on everything
                node[key].mistake("is empty; give a value, or remove the key")
        self._from = node.attempt(lambda: _party(node["from"], catalog))
        if self._from and self._from.contracts and not shape.internal:
            node["from"].warn("a contract sends no transactions; its calls show only with `internal: true`")
        self._to = node.attempt(lambda: _party(node["to"], catalog))
        given = node["contract"]
        self._contracts = node.attempt(lambda: named_contracts(given, catalog)) if given.each() else []
        self._functions = node["function"].attempt(lambda: self._read_functions(node["function"]))
        self.events = distinct_entries(self._functions) if node["function"].each() else [ANY_CALL]
        super().__init__(node, catalog, node.attempt(self._addressed), several=False)

    def _read_functions(self, node: Node) -> dict[str, list[Event]]:
        if not node.each():
            return {}
        to = needed(self._to)
        if not needed(self._contracts) and (not to.contracts or to.addresses or to.lists):
            raise UserError("needs `contract` beside it, for the ABI")
        return entries_of(self._contracts or to.contracts, node, "function")

    def _addressed(self) -> list[Declared]:
        """The contracts whose addresses count."""
        return [*self._callees().contracts, *needed(self._from).contracts]

    def _callees(self) -> _Party:
        to = needed(self._to)
        return _Party(needed(self._contracts)) if to == _Party() else to

    def _sources(self, network: str) -> tuple[Source, ...]:
        senders = tuple(emitters for _, emitters in self._parts(needed(self._from), network))
        callees = self._parts(self._callees(), network)
        if self._contracts and self._to != _Party():
            callees = [(contract.name, emitters) for contract in self._contracts for _, emitters in callees]
        return tuple(
            CallSource(name, entry, emitters, False, senders, self._shape.status, self._shape.internal)
            for name, emitters in callees
            for entry in needed(self._functions).get(name, [ANY_CALL])
            if isinstance(entry, Invocation)
        )

    def _parts(self, party: _Party, network: str) -> list[tuple[str, Emitters]]:
        """Its sets of addresses on the network, each with the name of its contract."""
        unnamed = [(NO_CONTRACT, emitters) for emitters in party.unnamed(network)]
        present = self._present(party.contracts, network)
        named = [(each.name, each.on(network)) for each in present if self._is_on(each, network) or not unnamed]
        return [*named, *unnamed] or [(NO_CONTRACT, None)]


def _party(node: Node, catalog: Catalog) -> _Party:
    party = _Party()
    for done in [item.attempt(partial(_add, party, item, catalog)) for item in node.each()]:
        needed(done)
    return party


def _add(party: _Party, item: Node, catalog: Catalog) -> _Party:
    text = item.text.strip()
    if is_expression(item):
        found = computed_emitters(item, without_secrets(catalog.scope))
        party.lists += [found] if isinstance(found, ChangingList) else []
        party.addresses |= found if isinstance(found, frozenset) else set()
    elif text in catalog.contracts:
        party.contracts.append(catalog.contracts[text])
    elif text.lower().startswith("0x"):
        party.addresses.add(read_address(item))
    else:
        advice = (
            "To match any address, remove the key." if text.lower() == "any" else choices(text[:100], catalog.contracts)
        )
        raise UserError(f"{item.shown} is neither an address nor a contract. {advice}")
    return party
