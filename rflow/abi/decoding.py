"""Decodes any ABI value from hex text to its wire form, with readers planned once per type.

Strangers write the data, so:
- Nothing is read or allocated before its bounds are checked.
- Offsets may overlap, but the work is at most `MAX_EXPANSION` times the size of the data.
- What can be repaired is, and is reported as a flaw. Everything else is a `DecodeError`.

Positions and sizes count hex digits.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from rflow.abi.params import AbiKind, Param
from rflow.errors import PermanentError

WORD = 64
MAX_EXPANSION = 4
MAX_LOG_BYTES = 6 * 2**20  # of a log's values; JSON may spell a byte in six, and the record must fit on a topic

DIRTY_PADDING = "dirty padding masked"
MISSING_PADDING = "final padding missing"
INVALID_UTF8 = "invalid UTF-8 replaced"
HOLDS_NUL = "string holds NUL"

_HEX = re.compile(r"0x[0-9a-f]*")


class DecodeError(PermanentError):
    """The bytes are not a value of the types that the ABI gives."""


class Data:
    """The digits being decoded, the flaws found in them, and how much more may be read."""

    __slots__ = ("allowance", "digits", "flaws", "is_call", "is_capped")

    def __init__(self, text: str, flaws: set[str], *, is_log: bool = False, is_call: bool = False) -> None:
        text = text.lower() or "0x"
        if len(text) % 2 or not _HEX.fullmatch(text):
            raise DecodeError("not 0x and an even number of hex digits")
        self.digits = text[2:]
        self.flaws = flaws
        self.is_call = is_call
        self.allowance = MAX_EXPANSION * (len(text) + WORD)
        self.is_capped = is_log and self.allowance > 2 * MAX_LOG_BYTES
        if self.is_capped:
            self.allowance = 2 * MAX_LOG_BYTES

    def take(self, at: int, size: int) -> str:
        self.require(at + size)
        self.allowance -= size
        if self.allowance < 0:
            if self.is_capped:
                raise DecodeError(f"the values take more than the limit of {MAX_LOG_BYTES // 2**20} MiB")
            raise DecodeError(f"overlapping offsets expand the data more than {MAX_EXPANSION} times")
        return self.digits[at : at + size]

    def number(self, at: int) -> int:
        return int(self.take(at, WORD), 16)

    def padded(self, at: int, size: int) -> str:
        """Reads hex digits that should be followed by zeros up to the end of their 32-byte word."""
        value = self.take(at, size)
        padding = self.digits[at + size : at + size + -size % WORD]
        if len(padding) < -size % WORD:
            self.flaws.add(MISSING_PADDING)
        if padding.strip("0"):
            self.flaws.add(DIRTY_PADDING)
        return value

    def require(self, end: int) -> None:
        if end > len(self.digits):
            raise DecodeError(f"a value, offset or length runs past the {len(self.digits) // 2} bytes of data")


Reader = Callable[[Data, int], Any]
LogDecoder = Callable[[list[str], str], tuple[dict[str, Any], str | None]]


def log_decoder(inputs: Sequence[Param], *, is_call: bool = False) -> LogDecoder:
    names = [param.name for param in inputs]
    indexed = [(param.name, _reader(param.stored)) for param in inputs if param.indexed]
    read_body = tuple_reader([param for param in inputs if not param.indexed])

    def decode(topics: list[str], data: str) -> tuple[dict[str, Any], str | None]:
        if len(topics) != len(indexed) + 1:
            raise DecodeError(f"the log has {len(topics)} topics and the event has {len(indexed) + 1}")
        flaws: set[str] = set()
        values = read_body(Data(data, flaws, is_log=True, is_call=is_call), 0)
        for (name, read), topic in zip(indexed, topics[1:], strict=True):
            if len(topic) != WORD + 2:
                raise DecodeError("a topic is not 32 bytes long")
            values[name] = read(Data(topic, flaws), 0)
        return {name: values[name] for name in names}, "; ".join(sorted(flaws)) or None

    return decode


def tuple_reader(members: Sequence[Param]) -> Callable[[Data, int], dict[str, Any]]:
    plan = []
    head = 0
    for member in members:
        plan.append((member.name, _reader(member), head, member.dynamic))
        head += member.head_words * WORD

    def read_tuple(data: Data, at: int) -> dict[str, Any]:
        return {
            name: read(data, _follow(data, at, at + place, head) if dynamic else at + place)
            for name, read, place, dynamic in plan
        }

    return read_tuple


def _follow(data: Data, start: int, at: int, head: int) -> int:
    offset = data.number(at) * 2
    # Contracts accept such input, so a caller could otherwise use it to hide a call.
    if offset < head and not data.is_call:
        raise DecodeError("an offset points back into the values that hold it")
    return start + offset


def _reader(param: Param) -> Reader:
    match param.kind:
        case AbiKind.TUPLE:
            return tuple_reader(param.components)
        case AbiKind.ARRAY:
            return _array_reader(param)
        case AbiKind.STRING:
            return _read_string
        case AbiKind.BYTES:
            return lambda data, at: "0x" + _read_sized(data, at)
        case AbiKind.FIXED_BYTES:
            return lambda data, at: "0x" + data.padded(at, param.bits // 4)
        case _:
            return _number_reader(param)


def _array_reader(param: Param) -> Reader:
    read = _reader(param.element)
    length = param.length
    step = param.element.head_words * WORD
    dynamic = param.element.dynamic

    def read_array(data: Data, at: int) -> list[Any]:
        count, start = (data.number(at), at + WORD) if length is None else (length, at)
        size = count * step
        data.require(start + size - WORD)  # The last word may lack its padding.
        places = range(start, start + size, step)
        if dynamic:
            return [read(data, _follow(data, start, place, size)) for place in places]
        return [read(data, place) for place in places]

    return read_array


def _number_reader(param: Param) -> Reader:
    """Builds a reader for a type whose value is right-aligned in its 32-byte word."""
    mask = (1 << param.bits) - 1
    sign = 1 << (param.bits - 1) if param.signed else 0
    show = _shown_as(param)
    is_bool = param.kind is AbiKind.BOOL

    def read_number(data: Data, at: int) -> Any:
        word = data.number(at)
        value = ((word & mask) ^ sign) - sign
        if value % (1 << 256) != word or (is_bool and value > 1):
            data.flaws.add(DIRTY_PADDING)
        return show(value)

    return read_number


def _shown_as(param: Param) -> Callable[[int], str | bool]:
    match param.kind:
        case AbiKind.ADDRESS:
            return "0x{:040x}".format
        case AbiKind.BOOL:
            return bool
        case AbiKind.FIXED | AbiKind.UFIXED:
            return lambda value: format(Decimal(f"{value}e-{param.decimals}"), "f")
        case _:
            return str


def _read_sized(data: Data, at: int) -> str:
    return data.padded(at + WORD, data.number(at) * 2)


def _read_string(data: Data, at: int) -> str:
    raw = bytes.fromhex(_read_sized(data, at))
    text = raw.decode(errors="replace")
    if text.encode() != raw:
        data.flaws.add(INVALID_UTF8)
    if "\0" in text:
        data.flaws.add(HOLDS_NUL)
    return text
