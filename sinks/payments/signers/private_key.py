"""`private_key` signs with a key that the project file or its environment holds."""

import asyncio
import re
from dataclasses import dataclass, field

from rflow.schemas.project.loader import values
from rflow.schemas.project.loader.kinds import SignerKind
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import Section, parsed
from rflow.schemas.project.signers import CURVE_ORDER, KeySource, SigningAccount
from rflow.sinks.payments.local_account import MemoryAccount


@dataclass(frozen=True)
class PrivateKey(KeySource):
    key: str = field(repr=False)

    async def open(self, signer: str) -> SigningAccount:
        return await asyncio.to_thread(MemoryAccount, signer, self.key)


def _read(node: Node, _: Section) -> KeySource:
    digits = parsed(node["private_key"], _digits)
    node.report.secrets.update((digits, digits.lower()))
    return PrivateKey("0x" + digits.lower())


def _digits(text: str) -> str:
    found = re.fullmatch(r"(?:0[xX])?([0-9a-fA-F]{64})", text.strip())
    if not found or not 0 < int(found[1], 16) < CURVE_ORDER:
        raise values.Expected("a private key of 64 hex digits")
    return found[1]


KIND = SignerKind("private_key", "64 hex digits.", str, read=_read)
