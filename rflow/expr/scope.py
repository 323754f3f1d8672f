"""The names that an expression may use, and the values among them that are fixed when the project loads.

Known values are never changed after a Scope has seen them: they are prepared once per object, whichever Scope asks.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any

from rflow.expr.arithmetic import is_digits
from rflow.expr.changing import Changing
from rflow.expr.errors import Misfit
from rflow.expr.functions import Builtin
from rflow.expr.types import ADDRESS, HEX, QUOTED, TEXT, ListOf, Record, Type, ValueKind, either
from rflow.expr.values import ADDRESS_LENGTH, fold_case, is_hex, key_text, kind_of, trim_hex

SECRETS = "secrets"
CACHED_COLLECTIONS = 4096


@dataclass(frozen=True, slots=True)
class Scope:
    roots: Mapping[str, Type]  # supplied at evaluation
    known: Mapping[str, Any] = field(default_factory=dict, repr=False)  # fixed at compile time
    hints: Mapping[str, str] = field(default_factory=dict)  # why a root is not allowed here
    changing: Mapping[str, Changing] = field(default_factory=dict, repr=False)  # more entries of `lists`
    event_root: str | None = None  # the event at whose block those are read; None: as they are now
    stored: bool = False  # the workflow of a run that has started, which must open even if validate now refuses it
    blame: Callable[[Misfit, str], None] | None = None  # reports a known value where it is written, given who reads it
    functions: Mapping[str, Builtin] = field(default_factory=dict, repr=False)  # those that depend on the project


class Same:
    """A cache key for a list or dict. It holds the object, so that its id cannot be reused."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value


def literal_type(value: Any) -> Type:
    if not isinstance(value, str):
        return Type(kind_of(value))
    if is_hex(value):
        return ADDRESS if len(value) == ADDRESS_LENGTH else HEX
    return TEXT


def prepare(value: Any, secret: bool) -> tuple[Any, Type]:
    """A known value in plain form, with its type."""
    match kind_of(value):
        case ValueKind.LIST | ValueKind.OBJECT:
            return _prepare_collection(Same(value), secret)
        case ValueKind.TEXT if secret:
            return str(value), TEXT
        case ValueKind.TEXT:
            text = fold_case(trim_hex(str(value)))
            return text, QUOTED if is_digits(text) else literal_type(text)
        case ValueKind.NUMBER if not isinstance(value, Decimal):
            value = int(value)
    return value, literal_type(value)


def prepared_key(key: Any) -> str:
    return key_text(trim_hex(key) if isinstance(key, str) else key)


@lru_cache(CACHED_COLLECTIONS)
def _prepare_collection(collection: Same, secret: bool) -> tuple[Any, Type]:
    if isinstance(collection.value, Mapping):
        entries = {prepared_key(key): prepare(inner, secret) for key, inner in collection.value.items()}
        fields = {key: type_ for key, (_, type_) in entries.items()}
        return {key: inner for key, (inner, _) in entries.items()}, Record(fields)
    items = [prepare(item, secret) for item in collection.value]
    return [item for item, _ in items], ListOf(either(type_ for _, type_ in items))
