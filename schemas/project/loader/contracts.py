"""Contracts: their ABIs, and which addresses stand for them on each network."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from eth_hash.auto import keccak

from rflow.abi import Abi
from rflow.errors import UserError
from rflow.expr import ADDRESS, Expression, Scope, ValueKind, render
from rflow.expr.errors import ExpressionProblem, choices, shorten
from rflow.schemas.project import Contract
from rflow.schemas.project.lists import ADDRESSES, ChangingList, ListedAddresses
from rflow.schemas.project.loader import values
from rflow.schemas.project.loader.abis import AbiReader
from rflow.schemas.project.loader.children import read_children
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.problems import Skipped
from rflow.schemas.project.loader.scopes import compiled, is_expression
from rflow.schemas.project.loader.sections import only_key, parsed
from rflow.schemas.project.loader.shapes import ContractShape, FactoryShape
from rflow.schemas.project.subscriptions import Creation, Emitters, Factory, Start
from rflow.schemas.tables import SCHEMA_PREFIX, fitted

MAX_FACTORY_LEVELS = 8

_LETTERS = str.maketrans("0123456789abcdefABCDEF", "0" * 10 + "8" * 12)
_CAPITALS = str.maketrans("0123456789abcdefABCDEF", "0" * 16 + "8" * 6)


@dataclass
class Declared:
    """A contract as far as it could be read, so that a wrong address does not hide a wrong event name."""

    name: str
    node: Node
    abi: Abi | None = None
    emitters: dict[str, Emitters] | None = None  # by network
    homes: list[str] = field(default_factory=list)  # the networks meant where a user names none

    def on(self, network: str) -> Emitters:
        emitters = needed(self.emitters)
        if not emitters:
            raise UserError(f"contract {self.name} needs an `address` (or `address: any`) or a `factory`")
        if network not in emitters:
            raise UserError(f"contract {self.name} has no address on {network}, only on: {', '.join(emitters)}")
        return emitters[network]

    @property
    def contract(self) -> Contract:
        listed = {network: found for network, found in needed(self.emitters).items() if isinstance(found, frozenset)}
        return Contract(self.name, needed(self.abi), {key: tuple(sorted(found)) for key, found in listed.items()})


def read_contracts(nodes: Mapping[str, Node], networks: Collection[str], scope: Scope) -> dict[str, Declared]:
    contracts = {name: Declared(name, node) for name, node in nodes.items()}
    abis = AbiReader()
    for contract in contracts.values():
        with contract.node.checking():
            _read(contract, networks, abis, scope)
    factories = _Factories(contracts, networks)
    for contract in contracts.values():
        factories.read(contract)
    _check_schemas(nodes)
    _warn_of_idle_blocks(nodes)
    return contracts


def _read(contract: Declared, networks: Collection[str], abis: AbiReader, scope: Scope) -> None:
    node = contract.node
    ContractShape.at(node)
    if node["abi"].given:
        contract.abi = node["abi"].attempt(lambda: abis.read(node["abi"], contract.name))
    elif node["address"].given and "abi" not in node.entries():
        contract.abi = Abi((), (), ())  # it names an address, as for a transaction's `to`
    else:
        node["abi"].mistake("is required. A built-in such as erc20, a path, a signature, or a list of these.")
    contract.homes = node.attempt(lambda: network_list(node["network"], networks)) or []
    if not node.entries().keys() & {"address", "factory"}:
        contract.emitters = {}  # only an ABI, for steps that say where to call
    elif only_key(node, "a contract", ("address", "factory")) == "address":
        contract.emitters = _addresses(node["address"], networks, scope)
        contract.homes = contract.homes or (list(contract.emitters) if node["address"].is_mapping else [])
    elif not node["factory"].given:
        FactoryShape.at(node["factory"])


def _addresses(node: Node, networks: Collection[str], scope: Scope) -> dict[str, Emitters]:
    if not node.is_mapping:
        everywhere = _emitters(node, scope)
        return {network: on_network(everywhere, network) for network in networks}
    found: dict[str, Emitters] = {}
    for network, child in node.entries().items():
        with child.checking():
            found[network] = on_network(_emitters(child, scope), network)
    if len(found) < len(by_network(node, networks)):
        raise Skipped
    return found


def network_list(node: Node, networks: Collection[str]) -> list[str]:
    if node.given and not (node.each() and all(item.given for item in node.each())):
        raise node.refuse("needs at least one network, and no empty item")
    names = [item.attempt(partial(item.choice, "network", networks)) for item in node.each()]
    return list(dict.fromkeys(map(needed, names)))


def by_network(node: Node, networks: Collection[str]) -> dict[str, Node]:
    unknown = [key for key in node.entries() if key not in networks]
    for key in unknown:
        node[key].mistake(f"unknown network `{key[:100]}`. {choices(key[:100], networks)}")
    if unknown:
        raise Skipped
    if not node.entries():
        raise node.refuse("needs at least one network")
    return node.entries()


def on_network(emitters: frozenset[str] | ChangingList | None, network: str) -> Emitters:
    return ListedAddresses(emitters, network) if isinstance(emitters, ChangingList) else emitters


def changing_addresses(node: Node, expression: Expression) -> ChangingList | None:
    """The list, if the expression is just a list that changes. It is then known to hold addresses."""
    if not ((reading := expression.term.changing) and isinstance(reading.list, ChangingList)):
        return None
    try:
        reading.list.will_hold(ADDRESS)
    except ExpressionProblem as problem:
        raise node.refuse(str(problem)) from None
    return reading.list


def computed_emitters(node: Node, scope: Scope) -> frozenset[str] | ChangingList:
    expression = compiled(node, scope, ValueKind.LIST, ValueKind.TEXT)
    if changing := changing_addresses(node, expression):
        return changing
    if not expression.is_constant:
        raise node.refuse("a list that changes must stand alone here, as in ${{ lists.NAME }}")
    found = expression.evaluate({})
    if not (items := found if isinstance(found, list) else [found]):
        raise node.refuse("needs at least one address, or `any`")
    for item in map(render, items):
        if not ADDRESSES.pattern.fullmatch(item):
            raise node.refuse(f"{shorten(item, 80)!r} is not an address")
    return frozenset(item.lower() for item in items)


def _emitters(node: Node, scope: Scope) -> frozenset[str] | ChangingList | None:
    if node.children is None and is_expression(node):
        return computed_emitters(node, scope)
    if node.given and node.children is None and node.require(lambda: node.text).strip().lower() == "any":
        return None
    if not node.each():
        raise node.refuse("needs at least one address, or `any`")
    return frozenset(map(needed, [item.attempt(partial(read_address, item)) for item in node.each()]))


def read_address(node: Node) -> str:
    address = parsed(node, values.address)
    digits = address[2:]
    if digits not in (digits.lower(), digits.upper()) and not _is_checksummed(digits):
        node.warn(f"the letter case of {node.shown} is not its checksum; check it for a typing error")
    return address.lower()


def _is_checksummed(digits: str) -> bool:
    """A letter is a capital where the hash has its nibble's top bit set."""
    hashed = int.from_bytes(keccak(digits.lower().encode())[:20])
    return hashed & int(digits.translate(_LETTERS), 16) == int(digits.translate(_CAPITALS), 16)


def start_on(node: Node, network: str, networks: Collection[str], default: Start) -> Start:
    node = by_network(node, networks).get(network, node[network]) if node.is_mapping else node
    return parsed(node, values.start_block) if node.given else default


def end_on(node: Node, network: str, networks: Collection[str]) -> int | None:
    node = by_network(node, networks).get(network, node[network]) if node.is_mapping else node
    end = parsed(node, values.end_block) if node.given else "live"
    return None if end == "live" else end


class _Factories:
    """Reads each contract's `factory` once, after that of the contract which creates it."""

    def __init__(self, contracts: Mapping[str, Declared], networks: Collection[str]) -> None:
        self._contracts = contracts
        self._networks = networks
        self._waiting = {name for name, contract in contracts.items() if contract.node["factory"].given}
        self._open: list[str] = []

    def read(self, contract: Declared) -> None:
        if contract.name not in self._waiting:
            return
        self._waiting.remove(contract.name)
        self._open.append(contract.name)
        with (node := contract.node["factory"]).checking():
            if not node.each():
                raise UserError("needs at least one factory")
            found = [item.attempt(partial(self._creations, item, contract)) for item in node.each()]
            creations: dict[str, list[Creation]] = {}
            for network, creation in (pair for pairs in found for pair in needed(pairs)):
                creations.setdefault(network, []).append(creation)
            contract.emitters = {network: Factory(tuple(each)) for network, each in creations.items()}
            contract.homes = contract.homes or self._homes_of_creators(node)
        self._open.pop()

    def _homes_of_creators(self, node: Node) -> list[str]:
        """There are none if a creator has none, since that one could be on any network."""
        homes = [self._contracts[item["contract"].text].homes for item in node.each()]
        return list(dict.fromkeys(name for each in homes for name in each)) if all(homes) else []

    def _creations(self, node: Node, contract: Declared) -> list[tuple[str, Creation]]:
        FactoryShape.at(node)
        parent = self._contracts[node["contract"].choice("contract", self._contracts)]
        if parent.name in self._open:
            raise node["contract"].refuse(f"{parent.name} would descend from itself")
        if len(self._open) > MAX_FACTORY_LEVELS:
            raise node["contract"].refuse(f"is over the limit of {MAX_FACTORY_LEVELS} levels of factories")
        self.read(parent)
        own = needed(parent.emitters)
        creators = {network: each for network, each in own.items() if isinstance(each, frozenset | Factory)}
        if not own or len(creators) < len(own):
            raise node["contract"].refuse(
                f"a factory needs addresses of its own, and {parent.name} has none that are fixed"
            )
        announced = read_children(node, needed(parent.abi))
        first_block = node["start_block"] if node["start_block"].given else parent.node["start_block"]
        found = []
        for network, each in creators.items():
            start = start_on(
                first_block, network, self._networks, each.start if isinstance(each, Factory) else "earliest"
            )
            if start == "latest":
                raise first_block.refuse("a factory's children are sought from earliest or a block number")
            found += [(network, Creation(each, event, child, start)) for event, child in announced]
        return found


def _warn_of_idle_blocks(nodes: Mapping[str, Node]) -> None:
    factories = [item["contract"].data() for node in nodes.values() for item in node["factory"].each()]
    for name, node in nodes.items():
        for key in ("start_block", "end_block"):
            if node[key].given and not node["index_events"].each() and name not in factories:
                node[key].warn(f"has no effect without `index_events`; a trigger has its own {key}")


def _check_schemas(nodes: Mapping[str, Node]) -> None:
    owners: dict[str, str] = {}
    for name, node in nodes.items():
        schema = fitted(SCHEMA_PREFIX + name.lower())
        if owners.setdefault(schema, name) != name:
            node.mistake(f"{name} and {owners[schema]} would share the tables in {schema}; rename one")
