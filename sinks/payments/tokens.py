"""ERC-20 calls, which may report a failure by returning false instead of reverting. No I/O.

A token that returns nothing, as USDT does, has succeeded. `simulation.py` checks the result before signing, and
`false_returns.py` after mining.
"""

from dataclasses import dataclass
from typing import NamedTuple

from eth_hash.auto import keccak

from rflow.abi import Abi

WORD = 32
TRANSFER = "0x" + keccak(b"Transfer(address,address,uint256)").hex()
APPROVAL = "0x" + keccak(b"Approval(address,address,uint256)").hex()


def _selector(signature: str) -> bytes:
    return keccak(signature.encode())[:4]


_BALANCE_OF = _selector("balanceOf(address)")
_ALLOWANCE = _selector("allowance(address,address)")
_TRANSFER = _selector("transfer(address,uint256)")
_TRANSFER_FROM = _selector("transferFrom(address,address,uint256)")
_APPROVE = _selector("approve(address,uint256)")
SPENDING_CALLS = {_TRANSFER: 2, _TRANSFER_FROM: 3, _APPROVE: 2}  # with the number of their arguments
# The event that each call emits when it succeeds.
_EVENTS = {
    _TRANSFER: TRANSFER,
    _TRANSFER_FROM: TRANSFER,
    _APPROVE: APPROVAL,
    _selector("transferAndCall(address,uint256)"): TRANSFER,
    _selector("transferAndCall(address,uint256,bytes)"): TRANSFER,
    _selector("transferFromAndCall(address,address,uint256)"): TRANSFER,
    _selector("transferFromAndCall(address,address,uint256,bytes)"): TRANSFER,
    _selector("approveAndCall(address,uint256)"): APPROVAL,
    _selector("approveAndCall(address,uint256,bytes)"): APPROVAL,
    _selector("increaseAllowance(address,uint256)"): APPROVAL,
    _selector("decreaseAllowance(address,uint256)"): APPROVAL,
}


@dataclass(frozen=True)
class Effect:
    """What a successful call does to the number that `query` reads from the token."""

    query: bytes
    amount: int
    adds: bool  # a transfer adds the amount to a balance, and an approval sets an allowance to it

    def happened(self, before: int, after: int) -> bool | None:
        """None where the numbers do not tell, as when other transactions of the block moved them too."""
        expected = before + self.amount if self.adds else self.amount
        if expected == before or after not in (before, expected):
            return None
        return after == expected


def may_return_false(data: bytes, abi: Abi | None) -> bool:
    """Not where the ABI gives the function another result than a bool, since zero may then mean success."""
    declared = (function.outputs for function in (abi.functions if abi else ()) if function.selector == data[:4])
    return data[:4] in _EVENTS and [output.type for output in next(declared, ())] in ([], ["bool"])


def is_false(output: bytes) -> bool:
    return output[:WORD] == bytes(WORD)


def success_topic(data: bytes) -> str | None:
    return _EVENTS.get(data[:4])


class Spending(NamedTuple):
    recipient: str  # of an approval, the spender
    amount: int
    approves: bool


def spending_in(data: bytes) -> Spending | None:
    """None unless the call is `transfer`, `transferFrom` or `approve`. `rflow.token_amount` reads the same in SQL."""
    words = SPENDING_CALLS.get(data[:4])
    if words is None or len(data) != 4 + words * WORD:
        return None
    return Spending("0x" + data[-WORD - 20 : -WORD].hex(), int.from_bytes(data[-WORD:]), data[:4] == _APPROVE)


def effect_of(data: bytes, sender: str) -> Effect | None:
    """None where a success need not show in one number."""
    selector = data[:4]
    words = [data[start : start + WORD] for start in range(4, len(data), WORD)]
    if selector != _TRANSFER_FROM:
        words.insert(0, bytes.fromhex(sender[2:]).rjust(WORD, b"\0"))
    if selector not in (_TRANSFER, _TRANSFER_FROM, _APPROVE) or len(words) != 3:
        return None
    owner, other, amount = words
    if selector == _APPROVE:
        return Effect(_ALLOWANCE + owner + other, int.from_bytes(amount), adds=False)
    return None if owner == other else Effect(_BALANCE_OF + other, int.from_bytes(amount), adds=True)
