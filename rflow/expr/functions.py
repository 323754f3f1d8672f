"""The functions that an expression may call. `default` is not here, since it does not evaluate its arguments first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from math import floor
from typing import Any

from eth_hash.auto import keccak as keccak256

from rflow.expr import readable
from rflow.expr.arithmetic import MAX_JOINED_LENGTH, Number, add, divide, multiply, negate, number, parse_number, whole
from rflow.expr.errors import Fault, choices
from rflow.expr.types import ADDRESS, BOOL, BYTES32, NUMBER, TEXT, Type, ValueKind
from rflow.expr.values import ADDRESS_LENGTH, is_hex, kind_of, render

MAX_DECIMALS = 255  # a token's decimals() is a uint8
UNITS = {"wei": 0, "kwei": 3, "mwei": 6, "gwei": 9, "szabo": 12, "finney": 15, "ether": 18, "eth": 18}


@dataclass(frozen=True, slots=True)
class Builtin:
    usage: str
    call: Callable[..., Any]
    result: Type
    parameters: tuple[tuple[ValueKind, ...], ...]  # the kinds that each may have
    optional: int = 0
    repeats: bool = False  # the last parameter may be given any number of times
    total: bool = False  # never fails on arguments of the right kinds
    items: ValueKind | None = None  # the kind of the items in the list that it takes
    # The rest are for the functions that a project adds to a scope, which take the context before their arguments.
    reads: str | None = None  # a root that its result depends on
    trusted: bool = False  # the result has no text but the project's own, and checked hex


def _text(value: Any) -> str:
    if kind_of(value) is not ValueKind.TEXT:
        raise Fault("expected text, not {}", value)
    return str(value)


def _amount(value: Any) -> Number:
    if not isinstance(value, str):
        return number(value)
    return number(int(value, 16)) if is_hex(value) and len(value) > 2 else parse_number(value.strip())


def _scale(decimals: Any) -> int:
    if isinstance(decimals, str) and not decimals.isdigit():
        if decimals.lower() not in UNITS:
            raise Fault("{} is not a unit. " + choices("", UNITS), decimals)
        decimals = UNITS[decimals.lower()]
    places = whole(_amount(decimals))
    if not 0 <= places <= MAX_DECIMALS:
        raise Fault(f"decimals must be from 0 to {MAX_DECIMALS}, not {{}}", decimals)
    scale: int = 10**places
    return scale


def _wei(amount: Any, decimals: Any = 18) -> Number:
    units = multiply(_amount(amount), _scale(decimals))
    if units != int(units):
        raise Fault("{} has more fraction digits than its decimals allow", amount)
    return number(int(units))


def _format_units(value: Any, decimals: Any = 18) -> Decimal:
    return Decimal(render(divide(_amount(value), _scale(decimals))))


def _round(value: Any, places: Any = 0) -> Number:
    scale = _scale(number(places))
    exact = Fraction(number(value))
    units = floor(abs(exact) * scale + Fraction(1, 2)) * (-1 if exact < 0 else 1)
    return number(units) if scale == 1 else divide(units, scale)


def _length(value: Any) -> int:
    if kind_of(value) not in (ValueKind.TEXT, ValueKind.LIST, ValueKind.OBJECT):
        raise Fault("{} has no length", value)
    return len(value)


def _absolute(value: Any) -> Number:
    return negate(value) if number(value) < 0 else number(value)


def _numbers(values: tuple[Any, ...]) -> list[Number]:
    listed = values[0] if len(values) == 1 and kind_of(values[0]) is ValueKind.LIST else values
    if not listed:
        raise Fault("an empty list has no smallest or largest number")
    return [number(value) for value in listed]


def _list(value: Any) -> Sequence[Any]:
    if kind_of(value) is not ValueKind.LIST:
        raise Fault("expected a list, not {}", value)
    items: Sequence[Any] = value
    return items


def _sum(values: Any) -> Any:
    return reduce(add, map(number, _list(values)), 0)


def _join(values: Any, separator: Any = ", ") -> str:
    texts = [render(value) for value in _list(values)]
    if sum(map(len, texts)) + len(_text(separator)) * (len(texts) - 1) > MAX_JOINED_LENGTH:
        raise Fault(f"the result is longer than the limit of {MAX_JOINED_LENGTH:,}")
    return _text(separator).join(texts)


def _checksum(value: Any) -> str:
    if not is_hex(_text(value)) or len(value) != ADDRESS_LENGTH:
        raise Fault("{} is not an address", value)
    digits = value[2:].lower()
    marks = keccak256(digits.encode()).hex()
    return "0x" + "".join(digit.upper() if mark >= "8" else digit for digit, mark in zip(digits, marks, strict=False))


def _keccak(value: Any) -> str:
    if not is_hex(_text(value)):
        return "0x" + keccak256(value.encode(errors="replace")).hex()
    if len(value) % 2:
        raise Fault("{} has an odd number of hex digits", value)
    return "0x" + keccak256(bytes.fromhex(value[2:])).hex()


def _bytes32(value: Any) -> str:
    """Pads as Solidity does: a number or an address on the left, text and other bytes on the right."""
    if not isinstance(value, str):
        if not 0 <= whole(number(value)) < 2**256:
            raise Fault("{} does not fit in 32 bytes", value)
        return f"0x{whole(value):064x}"
    digits = value[2:].lower() if is_hex(value) else value.encode(errors="replace").hex()
    if len(digits) > 64 or len(digits) % 2:
        raise Fault("{} is not a whole number of bytes, from 0 to 32", value)
    is_address = is_hex(value) and len(value) == ADDRESS_LENGTH
    return "0x" + (digits.rjust(64, "0") if is_address else digits.ljust(64, "0"))


def _starts_with(value: Any, start: Any) -> bool:
    head = _text(value)[: len(_text(start))]
    return head.lower() == str(start).lower() if is_hex(start) else head == str(start)


_TEXT = (ValueKind.TEXT,)
_NUMBER = (ValueKind.NUMBER,)
_LIST = (ValueKind.LIST,)
_AMOUNT = (ValueKind.NUMBER, ValueKind.TEXT)
_NUMBERS = (ValueKind.NUMBER, ValueKind.LIST)
_SIZED = (ValueKind.TEXT, ValueKind.LIST, ValueKind.OBJECT)

FUNCTIONS: Mapping[str, Builtin] = {
    "wei": Builtin("wei(amount, decimals)", _wei, NUMBER, (_AMOUNT, _AMOUNT), optional=1),
    "format_units": Builtin("format_units(value, decimals)", _format_units, NUMBER, (_AMOUNT, _AMOUNT), optional=1),
    "round": Builtin("round(number, places)", _round, NUMBER, (_NUMBER, _NUMBER), optional=1),
    "lower": Builtin("lower(text)", lambda value: _text(value).lower(), TEXT, (_TEXT,), total=True),
    "upper": Builtin("upper(text)", lambda value: _text(value).upper(), TEXT, (_TEXT,), total=True),
    "len": Builtin("len(value)", _length, NUMBER, (_SIZED,), total=True),
    "min": Builtin("min(a, b, ...)", lambda *values: min(_numbers(values)), NUMBER, (_NUMBERS,), repeats=True),
    "max": Builtin("max(a, b, ...)", lambda *values: max(_numbers(values)), NUMBER, (_NUMBERS,), repeats=True),
    "sum": Builtin("sum(list)", _sum, NUMBER, (_LIST,), items=ValueKind.NUMBER),
    "any": Builtin("any(list)", lambda values: any(_list(values)), BOOL, (_LIST,), total=True),
    "all": Builtin("all(list)", lambda values: all(_list(values)), BOOL, (_LIST,), total=True),
    "join": Builtin("join(list, separator)", _join, TEXT, (_LIST, _TEXT), optional=1),
    "abs": Builtin("abs(number)", _absolute, NUMBER, (_NUMBER,), total=True),
    "int": Builtin("int(value)", lambda value: number(int(_amount(value))), NUMBER, (_AMOUNT,)),
    "str": Builtin("str(value)", render, TEXT, (tuple(ValueKind),), total=True),
    "checksum": Builtin("checksum(address)", _checksum, ADDRESS, (_TEXT,)),
    "keccak": Builtin("keccak(text)", _keccak, BYTES32, (_TEXT,)),
    "bytes32": Builtin("bytes32(value)", _bytes32, BYTES32, (_AMOUNT,)),
    "text": Builtin("text(bytes)", readable.text_in, TEXT, (_TEXT,)),
    "format_number": Builtin("format_number(number)", readable.format_number, TEXT, (_NUMBER,)),
    "format_time": Builtin("format_time(seconds)", readable.format_time, TEXT, (_NUMBER,)),
    "format_duration": Builtin("format_duration(seconds)", readable.format_duration, TEXT, (_NUMBER,)),
    "starts_with": Builtin("starts_with(text, start)", _starts_with, BOOL, (_TEXT, _TEXT), total=True),
}
