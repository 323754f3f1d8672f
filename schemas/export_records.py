"""The flat record of a `topic` export, and its JSON Schema. Arguments have the names of the event table's columns."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from rflow.abi import AbiKind, Invocation, Param
from rflow.schemas.project.subscriptions import Source
from rflow.schemas.records import Log
from rflow.schemas.tables import table_for

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NULLABLE: Schema = {"type": ["string", "null"]}
_COUNT: Schema = {"type": "integer", "minimum": 0}


def _hex(digits: int) -> Schema:
    return _TEXT | {"pattern": f"^0x[0-9a-f]{{{digits}}}$"}


LOG_FIELDS: dict[str, Schema] = {
    "id": _TEXT | {"description": "With `contract` and `signature`, it is unique."},
    "network": _TEXT,
    "chain_id": _COUNT,
    "contract": _TEXT,
    "event": _TEXT,
    "signature": _TEXT,
    "contract_address": _hex(40),
    "tx_hash": _hex(64),
    "tx_index": _COUNT,
    "log_index": _COUNT,
    "block_number": _COUNT,
    "block_hash": _hex(64),
    "block_timestamp": _COUNT | {"description": "Unix time, in seconds."},
}
CALL_FIELDS: dict[str, Schema] = {
    **{"call_index" if name == "log_index" else name: schema for name, schema in LOG_FIELDS.items()},
    "from": _hex(40),
    "to": _hex(40) | _NULLABLE,
    "value": _TEXT | {"pattern": "^[0-9]+$"},
    "status": _TEXT | {"enum": ["succeeded", "failed"]},
    "gas_used": _COUNT,
    "selector": _hex(8) | _NULLABLE,
    "call_type": _TEXT,
}
_ATTRIBUTES = {"event": "name", "contract_address": "address", "from": "sender", "call_index": "log_index"}


def attribute_of(field: str) -> str:
    """The attribute of a `Log` or `Transaction` that has the value of a record's field or a table's column."""
    return _ATTRIBUTES.get(field, field)


def free_name(name: str, taken: Iterable[str]) -> str:
    """Puts `arg_` before a name until no other has it, as the event tables do."""
    others = set(taken)
    while name in others:
        name = f"arg_{name}"
    return name


def argument_names(source: Source, reserved: Iterable[str]) -> dict[str, Param]:
    """The event's arguments by their column names. One that has a reserved name is renamed."""
    columns = {c.name: c.argument for c in table_for(source.contract, source.event).columns if c.argument}
    own = set(reserved)
    return {free_name(name, [*own, *columns]) if name in own else name: param for name, param in columns.items()}


def record_fields(source: Source) -> dict[str, Schema]:
    own = _own_fields(source)
    return own | {name: _of_param(param.stored) for name, param in argument_names(source, own).items()}


def _own_fields(source: Source) -> dict[str, Schema]:
    return CALL_FIELDS if isinstance(source.event, Invocation) else LOG_FIELDS


def record_maker(source: Source) -> Callable[[Log], dict[str, Any]]:
    own = _own_fields(source)
    values_of = attrgetter(*map(attribute_of, own))
    arguments = [(name, param.name) for name, param in argument_names(source, own).items()]

    def record_of(log: Log) -> dict[str, Any]:
        record = dict(zip(own, values_of(log), strict=True))
        for name, in_log in arguments:
            record[name] = log.args[in_log]
        return record

    return record_of


def record_schema(title: str, sources: Iterable[Source]) -> Schema:
    """Describes the records of these events. With one event it is a plain object, which more tools can read."""
    variants = list(map(_of_source, sources))
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return head | (variants[0] if len(variants) == 1 else {"oneOf": variants}) | {"title": title}


def _of_source(source: Source) -> Schema:
    named = {"contract": source.contract, "event": source.event.name, "signature": source.event.signature}
    fixed = {name: _TEXT | {"const": value} for name, value in named.items()}
    return {"title": f"{source.contract}.{source.event.name}", **_object(record_fields(source) | fixed)}


def _object(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _of_param(param: Param) -> Schema:
    return _of_kind(param) | {"description": param.canonical}


def _of_kind(param: Param) -> Schema:
    match param.kind:
        case AbiKind.TUPLE:
            return _object({member.name: _of_param(member) for member in param.components})
        case AbiKind.ARRAY:
            size = {} if param.length is None else {"minItems": param.length, "maxItems": param.length}
            return {"type": "array", "items": _of_param(param.element), **size}
        case AbiKind.BOOL:
            return {"type": "boolean"}
        case AbiKind.STRING:
            return _TEXT
        case AbiKind.BYTES:
            return _TEXT | {"pattern": "^0x[0-9a-f]*$"}
        case AbiKind.ADDRESS | AbiKind.FIXED_BYTES:
            return _hex(param.bits // 4)
    fraction = r"(\.[0-9]+)?" if param.decimals else ""
    return _TEXT | {"pattern": f"^{'-?' * param.signed}[0-9]+{fraction}$"}
