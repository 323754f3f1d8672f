"""Numbers, times and bytes as people read them."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from rflow.expr.arithmetic import number
from rflow.expr.errors import Fault
from rflow.expr.values import is_hex, render

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def format_number(value: Any) -> str:
    return format(Decimal(render(number(value))), ",f")


def format_time(seconds: Any) -> str:
    """A time beyond the calendar, such as a deadline of 2**256 - 1, stays a number so that its alert is still sent."""
    try:
        return (_EPOCH + timedelta(seconds=int(number(seconds)))).isoformat(" ").removesuffix("+00:00") + " UTC"
    except OverflowError:
        return f"Unix time {render(seconds)}"


def format_duration(seconds: Any) -> str:
    left = abs(int(number(seconds)))
    parts = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        parts += [f"{count:,} {unit}"] if count else []
    return ("-" if seconds <= -1 else "") + (" ".join(parts) or "0 s")


def text_in(data: Any) -> str:
    """The text that bytes hold, without the zeros that pad it."""
    if not isinstance(data, str) or not is_hex(data) or len(data) % 2:
        raise Fault("{} is not a whole number of bytes", data)
    return bytes.fromhex(data[2:]).rstrip(b"\0").decode(errors="replace")
