"""Transactions that are signed elsewhere, against what eth-account makes of the same fields."""

import random

import pytest
import rlp
from eth_account import Account

from rflow.schemas.project.signers import CURVE_ORDER
from rflow.sinks.payments.signatures import Unsigned, WrongTransaction

ACCOUNT = Account.from_key("0x" + "42" * 32)
COMMON = {"chainId": 137, "nonce": 7, "gas": 21000, "to": b"\xbb" * 20, "data": b"\x01", "value": 5}
LEGACY = COMMON | {"gasPrice": 9}
DYNAMIC = COMMON | {"maxFeePerGas": 9, "maxPriorityFeePerGas": 2}


def raw(fields, account=ACCOUNT):
    return bytes(account.sign_transaction(fields).raw_transaction)


@pytest.mark.parametrize("seed", range(8))
def test_either_s_gives_the_bytes_that_the_key_itself_would(seed):
    rng = random.Random(seed)
    numbers = {name: rng.choice([0, 1, 128, rng.getrandbits(60)]) for name in ("nonce", "value")}
    fields = (LEGACY if seed % 2 else DYNAMIC) | numbers | {"data": rng.randbytes(rng.choice([0, 1, 300]))}
    signed, unsigned = ACCOUNT.sign_transaction(fields), Unsigned("payer", fields)
    for s in (signed.s, CURVE_ORDER - signed.s):
        assert unsigned.signed(signed.r, s, ACCOUNT.address) == raw(fields)
    assert unsigned.checked(raw(fields), ACCOUNT.address) == raw(fields)


@pytest.mark.parametrize("fields", [LEGACY, DYNAMIC])
def test_a_change_to_any_field_is_named(fields):
    for name, value in fields.items():
        other = value + 1 if isinstance(value, int) else b"\xcc" * len(value)
        with pytest.raises(WrongTransaction, match=f"it has another {name}$"):
            Unsigned("payer", fields).checked(raw(fields | {name: other}), ACCOUNT.address)


@pytest.mark.parametrize(
    ("answer", "flaw"),
    [
        (lambda: raw(DYNAMIC, Account.from_key("0x" + "43" * 32)), "is not signed by"),
        (lambda: raw(DYNAMIC | {"accessList": [{"address": ACCOUNT.address, "storageKeys": []}]}), "accessList"),
        (lambda: raw(LEGACY), "is not an EIP-1559"),
        (lambda: raw(DYNAMIC) + b"\0", "is not an EIP-1559"),
        (lambda: b"", "is not an EIP-1559"),
        (lambda: b"\x02" + rlp.encode([*rlp.decode(raw(DYNAMIC)[1:])[:-1], 0]), "is not signed by"),
        (lambda: b"\x02" + rlp.encode([*rlp.decode(raw(DYNAMIC)[1:])[:-1], 2**256]), "is not signed by"),
    ],
)
def test_another_sender_type_or_garbage_is_caught(answer, flaw):
    with pytest.raises(WrongTransaction, match=flaw):
        Unsigned("payer", DYNAMIC).checked(answer(), ACCOUNT.address)
