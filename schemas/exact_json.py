"""JSON in which no number passes through a float, and which Postgres will store."""

import re
from decimal import Decimal
from typing import Any

import msgspec

_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_NUL = re.compile(rb"(?<!\\)((?:\\\\)*)\\u0000")


def dumps(value: object) -> bytes:
    """A NUL, which jsonb refuses, becomes U+FFFD."""
    encoded = _encode(value)
    return _NUL.sub(rb"\1\\ufffd", encoded) if b"\\u0000" in encoded else encoded


def loads(encoded: bytes | str) -> Any:
    return _decode(encoded)


def numbers_as_text(value: Any) -> Any:
    """For readers whose JSON parser would round a large number."""
    match value:
        case bool():
            return value
        case int():
            return str(value)
        case Decimal():
            return format(value, "f")
        case dict():
            return {key: numbers_as_text(item) for key, item in value.items()}
        case list():
            return [numbers_as_text(item) for item in value]
    return value
