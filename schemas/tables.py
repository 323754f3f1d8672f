"""The name and columns of an event's table. docs/tables.md states the same rules for users."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from rflow.abi import AbiKind, Event, Invocation, Param

SCHEMA_PREFIX = "rflow_indexer_rflow_idx_"
MAX_NAME_BYTES = 63

HEX = 'text COLLATE "C"'


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    argument: Param | None = None

    @property
    def plain_type(self) -> str:
        """The type without its collation."""
        return self.sql_type.partition(" COLLATE")[0]


LOG_COLUMNS = (
    Column("contract_address", HEX),
    Column("network", 'text COLLATE "C"'),
    Column("tx_hash", HEX),
    Column("log_index", "bigint"),
    Column("block_number", "bigint"),
    Column("block_hash", HEX),
    Column("block_timestamp", "timestamp with time zone"),
)

CALL_COLUMNS = (
    Column("from", HEX),
    Column("to", HEX),
    Column("value", "numeric(78,0)"),
    Column("status", "text"),
    Column("gas_used", "bigint"),
    Column("selector", HEX),
    Column("call_type", "text"),
    Column("id", HEX),
    Column("tx_index", "bigint"),
    *(Column("call_index", "bigint") if column.name == "log_index" else column for column in LOG_COLUMNS),
)

_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])")


@dataclass(frozen=True)
class Table:
    """`columns` holds the arguments in declaration order, then `LOG_COLUMNS` or `CALL_COLUMNS`."""

    schema: str
    name: str
    columns: tuple[Column, ...]
    of_calls: bool = False

    @property
    def position(self) -> str:
        """The column that tells the rows of one transaction apart."""
        return "call_index" if self.of_calls else "log_index"

    @property
    def qualified_name(self) -> str:
        """The name for messages. It is not quoted for SQL."""
        return f"{self.schema}.{self.name}"


def table_for(contract: str, event: Event) -> Table:
    of_calls = isinstance(event, Invocation)
    own = CALL_COLUMNS if of_calls else LOG_COLUMNS
    names = _column_names(event.inputs, own)
    arguments = (Column(column, _sql_type(p.stored), p) for column, p in zip(names, event.inputs, strict=True))
    name = stored_name(event, snake_case(event.name))
    return Table(fitted(SCHEMA_PREFIX + contract.lower()), fitted(name), (*arguments, *own), of_calls)


def stored_name(event: Event, spelled: str) -> str:
    """The name of an event's table, or of its folder in a lake, from the event's name as it is spelled there."""
    name = spelled + (f"_{event.selector.hex()}" if event.overloaded else "")
    if isinstance(event, Invocation):
        return f"{name}_calls" if event.of_function else "transactions"
    return name


def snake_case(name: str) -> str:
    return _WORD_START.sub("_", name).lower()


def fitted(name: str) -> str:
    """Shortens a long name and keeps it unique.

    Postgres would cut it silently, and two names that start alike would collide.
    """
    raw = name.encode()
    if len(raw) <= MAX_NAME_BYTES:
        return name
    return f"{raw[: MAX_NAME_BYTES - 9].decode(errors='ignore')}_{sha256(raw).hexdigest()[:8]}"


def _column_names(params: Sequence[Param], own_columns: Sequence[Column]) -> list[str]:
    wanted = [snake_case(param.name) for param in params]
    taken = {*_SYSTEM_COLUMNS, *(column.name for column in own_columns)}
    names = []
    for own in wanted:
        name = own
        while fitted(name) in taken or (name != own and name in wanted):
            name = "arg_" + name
        taken.add(fitted(name))
        names.append(fitted(name))
    return names


def _sql_type(param: Param) -> str:
    match param.kind:
        case AbiKind.UINT | AbiKind.INT:
            return "numeric(78,0)"
        case AbiKind.UFIXED | AbiKind.FIXED:
            return "numeric"
        case AbiKind.BOOL:
            return "boolean"
        case AbiKind.STRING:
            return "text"
        case AbiKind.ARRAY | AbiKind.TUPLE:
            return "jsonb"
        case _:
            return HEX
