"""Reads one entry of an ABI, with the defaults that older compilers rely on."""

from collections.abc import Mapping
from typing import Any, TypeVar

from rflow.abi.entries import AbiEntry, CustomError, Event, Function, UnusableEntry
from rflow.abi.params import Param, UndefinedType, brief, check_nesting, checked_param, named
from rflow.abi.signatures import Definitions, read_signature
from rflow.errors import UserError
from rflow.suggestions import did_you_mean

T = TypeVar("T")

_UNUSED_KINDS = ("constructor", "fallback", "receive", "struct")
_KINDS = ("event", "function", "error", *_UNUSED_KINDS)
_EXPECTED: dict[type, str] = {str: "text", list: "a list", bool: "true or false"}


def read_entry(item: object, definitions: Definitions | None = None) -> AbiEntry | None:
    """Parses one ABI entry. Returns None for an entry that rflow does not use."""
    entry = read_signature(item, definitions or {}) if isinstance(item, str) else _object(item)
    name = _field(entry, "name", "")
    kind = _field(entry, "type", "event" if "anonymous" in entry else "function")
    try:
        return _entry(kind, name, entry)
    except UndefinedType as mistake:
        return UnusableEntry(name, (), kind, str(mistake))


def _entry(kind: str, name: str, entry: Mapping[str, Any]) -> AbiEntry | None:
    match kind:
        case "event":
            return Event(name, named(_params(entry, "inputs", 0)), _field(entry, "anonymous", False))
        case "function":
            return None if _only_for_libraries(entry) else _function(name, entry)
        case "error":
            return CustomError(name, named(_params(entry, "inputs", 0)))
        case _ if kind in _UNUSED_KINDS:
            return None
        case _:
            raise UserError(f"its type is {brief(kind)}, not one of {', '.join(_KINDS)}.{did_you_mean(kind, _KINDS)}")


def _function(name: str, entry: Mapping[str, Any]) -> Function:
    implied = "view" if entry.get("constant") else "payable" if entry.get("payable") else "nonpayable"
    outputs = _params(entry, "outputs", 0)
    return Function(
        name,
        named(_params(entry, "inputs", 0)),
        named(outputs),
        mutability=_field(entry, "stateMutability", implied),
        outputs_named=all(output.name for output in outputs),
    )


def _only_for_libraries(entry: Mapping[str, Any], depth: int = -1) -> bool:
    """Whether the entry is a library function that only contracts can call.

    solc gives the types of such a function as the names of enums, contracts and storage pointers.
    """
    check_nesting(depth)
    params = [_object(item) for key in ("inputs", "outputs", "components") for item in _list(entry, key)]
    kind = _field(entry, "type", "")
    by_name = entry.get("internalType") in (f"enum {kind}", f"contract {kind}") or kind.endswith(" storage")
    return by_name or any(_only_for_libraries(param, depth + 1) for param in params)


def _params(holder: Mapping[str, Any], key: str, depth: int) -> list[Param]:
    return [_param(_object(item), depth) for item in _list(holder, key)]


def _param(item: Mapping[str, Any], depth: int) -> Param:
    check_nesting(depth)
    components = _params(item, "components", depth + 1)
    indexed = depth == 0 and _field(item, "indexed", False)
    return checked_param(_field(item, "name", ""), _field(item, "type", ""), components, indexed)


def _object(item: object) -> Mapping[str, Any]:
    if not isinstance(item, Mapping):
        raise UserError(f"expected an object, not {brief(item)}")
    return item


def _list(holder: Mapping[str, Any], key: str) -> list[object]:
    return _field(holder, key, list[object]())


def _field(holder: Mapping[str, Any], key: str, default: T) -> T:
    value = holder.get(key)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise UserError(f'"{key}" must be {_EXPECTED[type(default)]}, not {brief(value)}')
    return value
