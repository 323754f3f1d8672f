"""JSON in which no number passes through a float, and which Postgres will store and give back."""

import json
import re
from decimal import Decimal
from typing import Any

import msgspec

from rflow.errors import PermanentError

DEEPEST = 100  # lists and objects inside one another; the functions that walk a value are recursive
MOST_DIGITS = 4000  # Python refuses to print or parse an int of more than 4,300
MOST_CHARACTERS = 16 * 2**20  # of text and digits; Postgres writes numbers out in full, so `1e3000` counts 3,001
MOST_ITEMS = 2**20


_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_SURROGATE = re.compile("[\ud800-\udfff]")


class Unstorable(PermanentError):
    """A value is too large or too deeply nested to be stored and read again."""


def dumps(value: object) -> bytes:
    """Encodes a value. A NUL or a lone surrogate, both of which jsonb refuses, becomes U+FFFD."""
    try:
        encoded = _encode(value)
    except UnicodeEncodeError:
        encoded = _encode(_without_surrogates(msgspec.to_builtins(value, builtin_types=[Decimal])))
    has_nul = b"\\" in encoded and b"\\u0000" in encoded  # the first search is much the quicker
    return _without_nuls(encoded) if has_nul else encoded


def loads(encoded: bytes | str) -> Any:
    """Decodes JSON. Fractions become Decimals, and so does a whole number with too many digits for an int."""
    try:
        return _decode(encoded)
    except msgspec.DecodeError:  # the slower parser also reads vast whole numbers and lone surrogates
        return _without_surrogates(json.loads(encoded, parse_int=_whole, parse_float=Decimal, parse_constant=_refuse))


def loads_foreign(text: str) -> Any:
    """Decodes JSON from an outside service. A number that is too large to store is kept as its original text.

    Raises `ValueError` if the text is not JSON, and `Unstorable` if it is beyond the limits.
    """
    try:
        value = json.loads(text, parse_int=_whole_or_text, parse_float=_decimal_or_text, parse_constant=_refuse)
    except RecursionError:
        raise _too_deep() from None
    check_storable(value)
    return _without_surrogates(value) if "\\ud" in text.lower() else value


def check_storable(value: Any) -> None:
    """Raises `Unstorable` for a value that is beyond the limits above."""
    level = [value]
    characters = 0
    items = 0
    for _ in range(DEEPEST + 1):
        characters += sum(_digits(item) for item in level if isinstance(item, Decimal))
        characters += sum(len(item) for item in level if isinstance(item, str))
        holders = [item for item in level if isinstance(item, dict | list | tuple)]
        items += sum(map(len, holders))
        if characters > MOST_CHARACTERS or items > MOST_ITEMS:
            limits = f"{MOST_CHARACTERS:,} characters or {MOST_ITEMS:,} items"
            raise Unstorable(f"the value cannot be stored: it has more than {limits}")
        if not holders:
            return
        level = [item for holder in holders for item in (holder.values() if isinstance(holder, dict) else holder)]
    raise _too_deep()


def numbers_as_text(value: Any, depth: int = 0) -> Any:
    """Turns numbers into strings, for readers whose JSON parser would round them.

    What is nested too deeply becomes JSON text.
    """
    match value:
        case bool():
            return value
        case int():
            return str(value)
        case Decimal():
            return format(value, "f")
        case dict() | list() if depth > DEEPEST:
            return dumps(value).decode()
        case dict():
            return {key: numbers_as_text(item, depth + 1) for key, item in value.items()}
        case list():
            return [numbers_as_text(item, depth + 1) for item in value]
    return value


def _too_deep() -> Unstorable:
    return Unstorable(f"the value cannot be stored: it is nested more than {DEEPEST} levels deep")


def _digits(number: Decimal) -> int:
    """Returns how many digits the number has when written without an exponent."""
    exponent = number.as_tuple().exponent
    return max(number.adjusted() + 1, 1) + max(-exponent, 0) if isinstance(exponent, int) else 0


def _whole(text: str) -> int | Decimal:
    return int(text) if len(text) <= MOST_DIGITS else Decimal(text)


def _whole_or_text(text: str) -> int | str:
    return int(text) if len(text) <= MOST_DIGITS else text


def _decimal_or_text(text: str) -> Decimal | str:
    try:
        number = Decimal(text)
    except ArithmeticError:
        return text
    return number if _digits(number) <= MOST_DIGITS else text


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _without_nuls(encoded: bytes) -> bytes:
    """Escaped backslashes are set aside first, as a byte that JSON never holds, so that the text \\u0000 survives."""
    return encoded.replace(b"\\\\", b"\0").replace(b"\\u0000", "\ufffd".encode()).replace(b"\0", b"\\\\")


def _without_surrogates(value: Any) -> Any:
    match value:
        case str():
            return _SURROGATE.sub("\ufffd", value)
        case dict():
            return dict(zip(map(_without_surrogates, value), map(_without_surrogates, value.values()), strict=True))
        case list() | tuple():
            return list(map(_without_surrogates, value))
    return value
