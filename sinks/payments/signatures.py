"""Transactions that are signed elsewhere. rflow takes only the signature, and builds the bytes from its own fields."""

from collections.abc import Mapping
from typing import Any

import rlp
from eth_hash.auto import keccak
from eth_keys.datatypes import Signature
from eth_keys.exceptions import BadSignature
from eth_utils.exceptions import ValidationError

from rflow.errors import TransientError
from rflow.schemas.project.signers import CURVE_ORDER

_LEGACY = ("nonce", "gasPrice", "gas", "to", "value", "data")
_DYNAMIC_FEE = ("chainId", "nonce", "maxPriorityFeePerGas", "maxFeePerGas", "gas", "to", "value", "data", "accessList")


class WrongTransaction(TransientError):
    """A signer's answer is not the transaction that it was asked to sign. It is dropped, and takes no nonce."""

    def __init__(self, signer: str, flaw: str) -> None:
        super().__init__(f"nothing was sent: signer {signer} answered with another transaction than rflow's: {flaw}")


class Unsigned:
    def __init__(self, signer: str, transaction: Mapping[str, Any]) -> None:
        self._signer = signer
        self._chain_id: int = transaction["chainId"]
        self._is_legacy = "gasPrice" in transaction
        self._type = b"" if self._is_legacy else b"\x02"
        names = _LEGACY if self._is_legacy else _DYNAMIC_FEE
        self._fields: dict[str, Any] = {name: [] if name == "accessList" else transaction[name] for name in names}

    @property
    def digest(self) -> bytes:
        replay_protection = [self._chain_id, 0, 0] if self._is_legacy else []
        return keccak(self._type + rlp.encode([*self._fields.values(), *replay_protection]))

    def signed(self, r: int, s: int, sender: str) -> bytes:
        """A key service may give the higher of the two valid `s`, which nodes refuse, and gives no parity."""
        s = min(s, CURVE_ORDER - s)
        for parity in (0, 1):
            if self._sender_by(parity, r, s) == sender.lower():
                v = 35 + 2 * self._chain_id + parity if self._is_legacy else parity
                return self._type + bytes(rlp.encode([*self._fields.values(), v, r, s]))
        raise WrongTransaction(self._signer, f"it is not signed by {sender}")

    def checked(self, raw: bytes, sender: str) -> bytes:
        """For a signer that answers with a whole transaction."""
        try:
            *fields, v, r, s = rlp.decode(raw.removeprefix(self._type))
            v, r, s = map(rlp.sedes.big_endian_int.deserialize, (v, r, s))
            pairs = list(zip(self._fields.items(), fields, strict=True))
        except (rlp.RLPException, ValueError, TypeError, RecursionError):
            kind = "a legacy" if self._is_legacy else "an EIP-1559"
            raise WrongTransaction(self._signer, f"it is not {kind} transaction") from None
        differing = [name for (name, ours), theirs in pairs if rlp.encode(ours) != rlp.encode(theirs)]
        if self._is_legacy and (v - 35) // 2 != self._chain_id:
            differing.append("chainId")
        if differing:
            raise WrongTransaction(self._signer, f"it has another {' and '.join(differing)}")
        return self.signed(r, s, sender)

    def _sender_by(self, parity: int, r: int, s: int) -> str | None:
        try:
            return Signature(vrs=(parity, r, s)).recover_public_key_from_msg_hash(self.digest).to_address()
        except (BadSignature, ValidationError):
            return None
