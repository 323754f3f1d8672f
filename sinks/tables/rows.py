"""Turns logs into the text that COPY reads. Every stored log passes through here.

Numbers and hex come from our own decoder and are written as they are. Whatever a contract can choose is escaped.
No argument's name is put in the generated source. Names are passed in as variables, so an ABI cannot inject code.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, cast

from rflow.abi import AbiKind, Param
from rflow.schemas import exact_json
from rflow.schemas.records import Log, Transaction
from rflow.schemas.tables import Table

RowWriter = Callable[[Sequence[Log]], bytes]

YEAR_10000 = 253_402_300_800  # in Unix seconds; a later time is stored as null

# The fields after the arguments are in the order of LOG_COLUMNS or CALL_COLUMNS.
_SOURCE = r"""
def write_rows(logs):
    rows = []
    number = block_hash = None
    for log in logs:
        if log.block_number != number or log.block_hash != block_hash:
            number, block_hash, network = log.block_number, log.block_hash, text(log.network)
            block = f"{{number}}\t{{block_hash}}\t{{timestamp(log.block_timestamp)}}\n"
        args = log.args
        try:
            values = f"{values}"
        except KeyError:
            args = dict(zip(names, args.values(), strict=True))
            values = f"{values}"
        rows.append(f"{{values}}{call}{{log.address}}\t{{network}}\t{{log.tx_hash}}\t{{log.log_index}}\t{{block}}")
    return "".join(rows).encode()
"""


def row_writer(table: Table) -> RowWriter:
    """Generates a function that turns logs into the table's rows.

    A log published before its arguments were renamed is read by position.
    """
    params = [column.argument for column in table.columns if column.argument]
    values = "".join(f"{{{_conversion(param)}(args[name{place}])}}\\t" for place, param in enumerate(params))
    scope: dict[str, Any] = {f"name{place}": param.name for place, param in enumerate(params)}
    scope.update(names=[param.name for param in params], text=_text, jsonb=_jsonb, timestamp=_timestamp, call=_call)
    exec(_SOURCE.format(values=values, call="{call(log)}" if table.of_calls else ""), scope)
    return cast(RowWriter, scope["write_rows"])


def _call(call: Transaction) -> str:
    fields = (
        call.sender,
        call.to,
        call.value,
        call.status,
        call.gas_used,
        call.selector,
        call.call_type,
        call.id,
        call.tx_index,
    )
    return "".join("\\N\t" if field is None else f"{_text(field)}\t" for field in fields)


def _conversion(param: Param) -> str:
    # A hash is escaped because a log published before the argument became indexed holds the value itself.
    if param.hashed or param.kind is AbiKind.STRING:
        return "text"
    return "jsonb" if param.kind in (AbiKind.ARRAY, AbiKind.TUPLE) else ""


def _text(value: object) -> str:
    escaped = str(value).replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")
    return escaped.replace("\0", "\ufffd")


def _jsonb(value: object) -> str:
    return exact_json.dumps(value).decode().replace("\\", "\\\\")


@lru_cache(maxsize=4096)
def _timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat() if 0 <= seconds < YEAR_10000 else "\\N"
