"""What each kind of signer implements, and the limits on what a signer does with tokens."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from rflow.schemas.project.lists import ChangingList

CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141  # of secp256k1


class SigningAccount(Protocol):
    @property
    def address(self) -> str: ...

    async def sign(self, transaction: Mapping[str, Any]) -> bytes:
        """The raw signed transaction, from fields named as eth-account names them.

        It may call a remote service, so no caller has a database transaction open. A failure is a `TransientError`.
        """


class KeySource(ABC):
    """Where a signer's key is kept. Each kind of signer has a frozen subclass."""

    @abstractmethod
    async def open(self, signer: str) -> SigningAccount:
        """Raises `TransientError`, which names the signer and quotes no secret, so that payments wait for a fix."""


@dataclass(frozen=True)
class TokenBudget:
    """The most of a token, in its smallest unit, that a signer transfers or approves on one network."""

    name: str
    tokens: frozenset[tuple[str, str]]  # networks and lower-case addresses
    amount: int
    window_seconds: float | None = None  # None: ever


@dataclass(frozen=True)
class Recipients:
    addresses: frozenset[str]
    lists: tuple[ChangingList, ...] = ()  # as they are when a payment is signed

    def __contains__(self, address: str) -> bool:
        return address in self.addresses or any(each.has(address, None) for each in self.lists)
