"""What a node's error means for the caller. No I/O.

Providers share no error codes, and an HTTP status often contradicts the body, so the words decide first.
The rules are tried in order: the particular ones come before those whose words they contain.
Only a verdict is final. An error that no rule knows is tried elsewhere, and then again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from rflow.errors import PermanentError, TransientError

LONGEST_TEXT = 1000
LOG_METHODS = frozenset({"eth_getLogs"})
TRACE_METHODS = frozenset({"debug_traceBlockByHash", "debug_traceBlockByNumber"})
FINALITY_TAGS = ("safe", "finalized")


class Action(StrEnum):
    SHRINK_RANGE = "shrink_range"
    SPLIT_ADDRESSES = "split_addresses"
    RETRY_SAME_RANGE = "retry_same_range"  # the node lacks the block so far, or the block was orphaned
    SKIP_BLOCK = "skip_block"  # this height will never have a block
    BACK_OFF = "back_off"
    BACK_OFF_THEN_SHRINK = "back_off_then_shrink"
    BACK_OFF_THEN_SHRINK_THEN_FAIL = "back_off_then_shrink_then_fail"
    UNBATCH = "unbatch"
    FAILOVER_OR_FAIL = "failover_or_fail"
    FAIL = "fail"  # the key is refused
    VERDICT = "verdict"  # about the request itself, such as a revert: any node would say the same
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Refusal:
    action: Action
    suggested_range: tuple[int, int] | None = None  # in order, but perhaps no smaller than the refused one
    limit: int | None = None  # of blocks, addresses or batch items, as the action implies; never of logs or bytes
    # An unknown error or a spent quota: it says nothing about the request, or about which blocks the node has.
    transient: bool = field(default=False, compare=False)


class RpcError(PermanentError):
    """A node's answer was an error that waiting and failing over did not cure."""

    def __init__(self, summary: str, method: str, code: int | None, message: str, data: Any, refusal: Refusal) -> None:
        super().__init__(summary)
        self.method = method
        self.code = code
        self.message = message
        self.data = data
        self.refusal = refusal


class TransientRpcError(RpcError, TransientError):
    """Any refusal other than a revert or a rejected transaction.

    A caller that does not handle it tries again later.
    """


class Misconfigured(TransientError):
    """An endpoint refuses its key or serves another chain. Steps wait for the correction, and an indexer halts."""


_EXECUTING_METHODS = frozenset({"eth_call", "eth_estimateGas", "eth_simulateV1", "eth_sendRawTransaction"})
_REVERT = re.compile(
    r"revert|out ?of ?gas|gas required exceeds|intrinsic gas|opcode|invalid ?jump|bad (instruction|jump)"
    r"|stack ?(under|over)flow|stack limit reached|write protection|return data out of bounds|\bevm error"
    r"|vm exception|out ?of ?fund|insufficient (funds|balance)"
)
_REJECTED_TRANSACTION = re.compile(r"\bnonce\b|underpriced|\bgas\b|already known")
_NO_BLOCK = re.compile(r"null round|(slot|epoch|height)\b.*\bskipped")
_BATCH = re.compile(r"\bbatch")
_ADDRESSES = re.compile(r"(exceed|too many|max|limit)[a-z ]*\b(addresses|topics)|\d addresses")
_NO_TAG = re.compile(
    r"\b(finalized|safe)\b.*\b(not |unknown|unsupported)|(unknown|invalid|unsupported).*\b(finalized|safe)\b"
)
_BAD_PARAMS = re.compile(r"invalid (argument|param|block)")
_NO_METHOD = re.compile(r"\bmethod\b.*\b(not|unsupported|disabled|unavailable)\b|(unsupported|unknown) method")
_PRUNED = re.compile(
    r"prun|missing trie|(most recent|last|latest) \d+ blocks|(data|receipts?|history|state)\b.*\b(not |un)available"
)
_QUOTA = re.compile(r"\b(month|dai)ly\b|quota|payment required|out of credits")
_KEY = re.compile(r"unauthori[sz]ed|authenticat|forbidden|(api|access|personal)[ _-]?(key|token)|invalid project")
_RATE = re.compile(
    r"\brate\b|ratelimit|too many requests|per sec|/ ?s(ec(ond)?)?\b|capacity|throttl|compute units|request limit"
)
_BEHIND = re.compile(
    r"(beyond|after|ahead of|greater than)\b.*\b(head|latest|last accepted)|unknown block|unfinalized|syncing"
    r"|\b(header|blocks?)\b.*\b(not|cannot be) found|invalid block range( params)?$"
    r"|\bblock\b.*\b(doesn.t|does not) exist|blockoutofrange"
)
_SIZE = re.compile(r"\branges?\b|\bblocks\b|\b(logs|results)\b|too (large|big|wide)|response size|smaller")
_TIMEOUT = re.compile(r"timed? ?out|deadline")
_NO_BACKEND = re.compile(r"\bno\b.*\b(backend|upstream|node)s?\b|unhealthy")
_BARE_LIMIT = re.compile(r"limit (exceeded|reached)")

_NUMBER = r"(0x[0-9a-f]+|\d+)"
_SUGGESTION = re.compile(rf"(?:try|should work|suggest)\D*?{_NUMBER}\s*(?:,|-|to|\.\.)\s*{_NUMBER}")
_COUNTS_OUTPUT = re.compile(r"\b(logs|results)\b|response (is )?too|bytes")
_CAP = re.compile(r"(?:max|limit|up to|at most|only|over|than|>)\D*?(\d+)(k?)\b")


def classify(
    status: int | None, code: int | None, message: str, data: Any, method: str, params: Sequence[object] = ()
) -> Refusal:
    text = _text(message, data)
    if _is_verdict(text, status, code, method):  # first, because a contract chooses the words of its revert
        return Refusal(Action.VERDICT)
    action = _by_words(text, code, method, params) or _by_status(status, code, method)
    transient = action is Action.UNKNOWN or (
        action is Action.FAILOVER_OR_FAIL and (402 in (status, code) or bool(_QUOTA.search(text)))
    )
    if action is Action.UNKNOWN and method in LOG_METHODS:  # many nodes have their own words for "too much"
        action = Action.SHRINK_RANGE
    match action:
        case Action.SHRINK_RANGE:
            limit = None if _COUNTS_OUTPUT.search(text) else _cap(text)
            return Refusal(action, _suggestion(text, data), limit, transient)
        case Action.SPLIT_ADDRESSES | Action.UNBATCH:
            return Refusal(action, limit=_cap(text))
    return Refusal(action, transient=transient)


def _is_verdict(text: str, status: int | None, code: int | None, method: str) -> bool:
    """Whether the error is about the call itself.

    A provider's billing error may also say "insufficient balance", and is not.
    """
    if method not in _EXECUTING_METHODS or status in (402, 429):
        return False
    sending = method == "eth_sendRawTransaction"
    return code == 3 or bool(_REVERT.search(text) or (sending and _REJECTED_TRANSACTION.search(text)))


def _text(message: str, data: Any) -> str:
    details = data.values() if isinstance(data, dict) else [data]
    prose = [detail for detail in details if isinstance(detail, str) and not detail.startswith("0x")]
    text = " ".join([message, *prose])[:LONGEST_TEXT].lower().strip(" .")
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", re.sub(r"https?://\S+", "", text))


def _by_words(text: str, code: int | None, method: str, params: Sequence[object]) -> Action | None:
    logs = method in LOG_METHODS
    tagged = code == -39001 or any(param in FINALITY_TAGS for param in params)
    rules = (
        (_NO_BLOCK.search(text), Action.SKIP_BLOCK),
        (_BATCH.search(text), Action.UNBATCH),
        (logs and _ADDRESSES.search(text), Action.SPLIT_ADDRESSES),
        (
            _NO_TAG.search(text) or (tagged and (_BEHIND.search(text) or _BAD_PARAMS.search(text))),
            Action.FAILOVER_OR_FAIL,
        ),
        (_PRUNED.search(text) or _QUOTA.search(text), Action.FAILOVER_OR_FAIL),
        (_RATE.search(text), Action.BACK_OFF),
        (_BEHIND.search(text), Action.RETRY_SAME_RANGE),
        (logs and _SIZE.search(text), Action.SHRINK_RANGE),
        (_NO_METHOD.search(text), Action.FAILOVER_OR_FAIL),
        (_KEY.search(text), Action.FAIL),
        (_TIMEOUT.search(text), Action.SHRINK_RANGE if logs else Action.BACK_OFF),
        (_NO_BACKEND.search(text), Action.BACK_OFF_THEN_SHRINK if logs else Action.BACK_OFF),
        (_BARE_LIMIT.search(text), Action.BACK_OFF_THEN_SHRINK_THEN_FAIL if logs else Action.BACK_OFF),
    )
    return next((action for applies, action in rules if applies), None)


def _by_status(status: int | None, code: int | None, method: str) -> Action:
    numbers = {status, code}
    if numbers & {402, 404, 405, -32601}:
        return Action.FAILOVER_OR_FAIL
    if numbers & {401, 403}:
        return Action.FAIL
    if numbers & {429, 502, 503}:
        return Action.BACK_OFF
    return Action.BACK_OFF if (status or 200) >= 500 and method not in LOG_METHODS else Action.UNKNOWN


def _suggestion(text: str, data: Any) -> tuple[int, int] | None:
    stated = f"try {data.get('from')}, {data.get('to')}".lower() if isinstance(data, dict) else ""
    if not (found := _SUGGESTION.search(text) or _SUGGESTION.search(stated)):
        return None
    first, last = (int(number, 16 if number.startswith("0x") else 10) for number in found.groups())
    return (first, last) if first <= last else None


def _cap(text: str) -> int | None:
    """Returns the limit that an error message states.

    The message may also quote the larger number that was asked for.
    """
    caps = [int(digits) * (1000 if thousands else 1) for digits, thousands in _CAP.findall(text)]
    return min(filter(None, caps), default=None)
