"""What messages and the dashboard call addresses, roles and amounts, and where they link to. No I/O."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from eth_hash.auto import keccak

from rflow.expr.errors import Fault
from rflow.expr.functions import FUNCTIONS, Builtin
from rflow.expr.readable import format_number
from rflow.expr.terms import Context
from rflow.expr.types import TEXT, ValueKind
from rflow.schemas.keys import ZERO_ADDRESS
from rflow.schemas.project.chains import native_symbol

if TYPE_CHECKING:
    from rflow.schemas.project import Contract, Network

# Roots that no expression can name. Among its paths, they say that it depends on the labels, or on tokens being read.
LABELS = "(labels)"
TOKENS = "(tokens)"
NATIVE_ADDRESSES = (ZERO_ADDRESS, "0x" + "e" * 40)  # how contracts usually name the chain's own currency
LONGEST_SYMBOL = 20
_ROLES = """
    ADMIN BLACKLISTER BRIDGE BURNER CANCELLER EMERGENCY EXECUTOR GOVERNOR GUARDIAN KEEPER MANAGER MINTER OPERATOR ORACLE
    OWNER PAUSER PROPOSER RELAYER SNAPSHOT TIMELOCK_ADMIN TREASURY UNPAUSER UPGRADER URI_SETTER
"""

TokenKey = tuple[int, str]  # a chain id and a lower-case address


@dataclass(frozen=True, slots=True)
class TokenFacts:
    symbol: str | None
    decimals: int


@dataclass(eq=False)
class AddressBook:
    labels: Mapping[str, str] = field(default_factory=dict)  # by lower-case address or role
    networks: "Mapping[str, Network]" = field(default_factory=dict)
    contracts: "Mapping[str, Contract]" = field(default_factory=dict)
    tokens: dict[TokenKey, TokenFacts] = field(default_factory=dict)  # those that this process has read
    wanted: set[TokenKey] | None = None  # while it is a set, `token_amount` notes there the tokens that it lacks

    def name_of(self, address: str, network: str | None) -> str | None:
        """A contract's name counts only on its own network, since another chain may have anything at that address."""
        places = self.networks if network is None else [network]
        names = (self._contract_names.get((place, address)) for place in places)
        return self.labels.get(address) or next(filter(None, names), None)

    def label(self, address: Any, network: str | None) -> str:
        if address is None:
            return "nobody"
        address = _hex(address, 40, "an address")
        unnamed = "the zero address" if address == ZERO_ADDRESS else _shortened(FUNCTIONS["checksum"].call(address))
        return self.name_of(address, network) or unnamed

    def role_name(self, role: Any) -> str:
        role = _hex(role, 64, "a role of 32 bytes")
        return self.labels.get(role) or self._roles.get(role) or _shortened(role)

    def url(self, kind: str, hex_id: str, network: str) -> str | None:
        explorer = self.networks[network].explorer if network in self.networks else None
        return f"{explorer}/{kind}/{hex_id}" if explorer else None

    def token_amount(self, value: Any, token: Any, network: str) -> str:
        """An amount of a token whose decimals are not known is given in its smallest unit."""
        chain_id = self.networks[network].chain_id
        address = ZERO_ADDRESS if token is None else _hex(token, 40, "an address")
        facts = self.tokens.get((chain_id, address))
        if address in NATIVE_ADDRESSES:
            facts = TokenFacts(native_symbol(chain_id), 18)
        elif facts is None and self.wanted is not None:
            self.wanted.add((chain_id, address))
        amount = format_number(FUNCTIONS["format_units"].call(value, facts.decimals if facts else 0))
        if facts is None:
            return f"{amount} units of {self.label(address, network)}"
        return f"{amount} {self._symbol(facts.symbol, address, network)}"

    def _symbol(self, symbol: str | None, address: str, network: str) -> str:
        """Anyone can give a token any symbol, so one that borrows a name from the project is shown with its address."""
        label = self.label(address, network)
        if symbol is None or address in NATIVE_ADDRESSES or self.name_of(address, network):
            return symbol or label
        taken = symbol.casefold() in self._names or symbol.upper() == native_symbol(self.networks[network].chain_id)
        return f"{symbol} ({label})" if taken or not symbol.isascii() else symbol

    @cached_property
    def _contract_names(self) -> dict[tuple[str, str], str]:
        return {
            (network, address): name if len(addresses) == 1 else f"{name} {_shortened(address)}"
            for name, contract in reversed(list(self.contracts.items()))
            for network, addresses in contract.addresses.items()
            for address in addresses
        }

    @cached_property
    def _names(self) -> frozenset[str]:
        fixed = (name for name, contract in self.contracts.items() if contract.addresses)
        return frozenset(name.casefold() for name in (*fixed, *self.labels.values()))

    @cached_property
    def _roles(self) -> dict[str, str]:
        """A contract that defines a role has a getter of its name, whose hash is the role."""
        getters = (each.name for contract in self.contracts.values() for each in contract.abi.functions)
        names = {*filter(str.isupper, getters), *(f"{role}_ROLE" for role in _ROLES.split())}
        hashed = {
            "0x" + keccak(text.encode()).hex(): name
            for name in sorted(names)
            for text in (name, name.removesuffix("_ROLE"))
        }
        return hashed | {"0x" + "0" * 64: "DEFAULT_ADMIN_ROLE"}


def functions_of(book: AddressBook) -> dict[str, Builtin]:
    """The functions of steps that depend on the project. Each takes the step's context first."""

    def network_in(context: Context, given: Any) -> str:
        if given is not None and (not isinstance(given, str) or given not in book.networks):
            raise Fault("there is no network {}", given)
        if network := given or own_network(context):
            return network
        raise Fault("the run has no event, so give the network as the last argument")

    def own_network(context: Context) -> str | None:
        only = next(iter(book.networks)) if len(book.networks) == 1 else None
        return name if (name := context["trigger"].get("network")) in book.networks else only

    def label(context: Context, address: Any, network: Any = None) -> str:
        return book.label(address, own_network(context) if network is None else network_in(context, network))

    def token_amount(context: Context, value: Any, token: Any = None, network: Any = None) -> str:
        return book.token_amount(value, token, network_in(context, network))

    def tx_url(context: Context, tx: Any, network: Any = None) -> str:
        if isinstance(tx, Mapping):
            tx, network = tx.get("tx_hash"), network or tx.get("network")
        return book.url("tx", tx := _hex(tx, 64, "a transaction's hash"), network_in(context, network)) or tx

    def address_url(context: Context, address: Any, network: Any = None) -> str:
        return book.url("address", address := _hex(address, 40, "an address"), network_in(context, network)) or address

    def function(usage: str, call: Callable[..., str], *kinds: tuple[ValueKind, ...], **more: Any) -> Builtin:
        return Builtin(usage, call, TEXT, kinds, optional=len(kinds) - 1, **more)

    text = (ValueKind.TEXT,)
    amount = (ValueKind.NUMBER, ValueKind.TEXT)
    return {
        "label": function("label(address, network)", label, text, text, reads=LABELS),
        "role_name": function("role_name(role)", lambda _, role: book.role_name(role), text, reads=LABELS),
        "token_amount": function("token_amount(value, token, network)", token_amount, amount, text, text, reads=TOKENS),
        "tx_url": function("tx_url(event, network)", tx_url, (ValueKind.OBJECT, *text), text, trusted=True),
        "address_url": function("address_url(address, network)", address_url, text, text, trusted=True),
    }


def clean_symbol(text: str) -> str | None:
    """One short line of visible characters."""
    return " ".join("".join(filter(str.isprintable, text[:200])).split())[:LONGEST_SYMBOL].strip() or None


def _hex(value: Any, digits: int, noun: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(f"0x[0-9a-fA-F]{{{digits}}}", value):
        raise Fault(f"{{}} is not {noun}", value)
    return value.lower()


def _shortened(hex_text: str) -> str:
    """Twelve digits stay, since look-alike addresses are cheap to make for the eight that wallets show."""
    return f"{hex_text[:8]}…{hex_text[-6:]}"
