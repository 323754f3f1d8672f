"""The Parquet columns of an event: those of its table, in types that keep every value exact.

A number too wide for DECIMAL(38) is decimal text, with a double named `NAME_approx` beside it. Parquet's wider decimals
are not used, because DuckDB and others read them as doubles without saying so.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

import pyarrow as pa

from rflow.abi import AbiKind, Param
from rflow.schemas.export_records import argument_names, attribute_of, free_name
from rflow.schemas.project.subscriptions import Source
from rflow.schemas.records import Log
from rflow.schemas.tables import table_for
from rflow.sinks.tables.rows import YEAR_10000

APPROX = "_approx"
FOLDER_COLUMNS = ("network", "date")  # readers take these from the path
DECIMAL_DIGITS = 38
DECIMAL_BITS = 120  # the widest ABI type whose every value has at most 38 digits

Arrays = list[tuple[str, "pa.Array[Any]"]]  # with the suffix that each adds to a name

_WEI = Param("value", "uint256")


class LakeColumns:
    def __init__(self, source: Source) -> None:
        self._arguments = argument_names(source, FOLDER_COLUMNS)
        self.table_columns = [c for c in table_for(source.contract, source.event).columns if c.name != "network"]
        self._of_log = [column for column in self.table_columns if not column.argument]
        self.schema = self.of_values([[] for _ in self.table_columns]).schema

    def of_logs(self, logs: Sequence[Log]) -> pa.Table:
        arguments = [[log.args[param.name] for log in logs] for param in self._arguments.values()]
        fields = [list(map(attrgetter(attribute_of(each.name)), logs)) for each in self._of_log]
        return self.of_values([*arguments, *fields])

    def of_values(self, values: Sequence[Sequence[Any]]) -> pa.Table:
        """Takes the values of each of `table_columns`, in the form that they have on the log topic."""
        count = len(self._arguments)
        arguments = zip(self._arguments.items(), values[:count], strict=True)
        found = [(name, _arrays(param.stored, each)) for (name, param), each in arguments]
        for column, each in zip(self._of_log, values[count:], strict=True):
            found.append((column.name, _own_arrays(column.plain_type, each)))
        return pa.table(_named(found))


def _named(found: Iterable[tuple[str, Arrays]]) -> "dict[str, pa.Array[Any]]":
    """Where an argument is itself named like another's approximation, the approximation gives way."""
    by_name = dict(found)
    named: dict[str, pa.Array[Any]] = {}
    for name, arrays in by_name.items():
        for suffix, array in arrays:
            named[free_name(name + suffix, [*by_name, *named]) if suffix else name] = array
    return named


def _own_arrays(sql_type: str, values: Sequence[Any]) -> Arrays:
    if sql_type.startswith("numeric"):
        return _arrays(_WEI, values)
    if sql_type.startswith("timestamp"):
        seconds = pa.array([each if each is not None and 0 <= each < YEAR_10000 else None for each in values], "int64")
        return [("", seconds.cast(pa.timestamp("s", "UTC")).cast(pa.timestamp("us", "UTC")))]
    return [("", pa.array(values, pa.int64() if sql_type == "bigint" else pa.string()))]


def _arrays(param: Param, values: Sequence[Any]) -> Arrays:
    """A value is None where an event table has gained the column after the row."""
    match param.kind:
        case AbiKind.ARRAY:
            offsets = pa.array(accumulate((len(each or ()) for each in values), initial=0), pa.int32())
            items = _arrays(param.element, [item for each in values for item in each or ()])
            return [(suffix, pa.ListArray.from_arrays(offsets, array, mask=_nulls(values))) for suffix, array in items]
        case AbiKind.TUPLE:
            members = _named(
                (member.name, _arrays(member, [each and each.get(member.name) for each in values]))
                for member in param.components
            )
            return [("", pa.StructArray.from_arrays(list(members.values()), list(members), mask=_nulls(values)))]
        case AbiKind.BOOL:
            return [("", pa.array(values, pa.bool_()))]
        case AbiKind.UINT | AbiKind.INT | AbiKind.UFIXED | AbiKind.FIXED:
            text = pa.array(values, pa.string())
            exact = _exact_type(param)
            return [("", text.cast(exact))] if exact else [("", text), (APPROX, text.cast(pa.float64()))]
    return [("", pa.array(values, pa.string()))]


def _nulls(values: Sequence[Any]) -> Any:
    return pa.array([each is None for each in values], pa.bool_())


def _exact_type(param: Param) -> pa.DataType | None:
    """Only signed types, since Spark, Athena and others lack unsigned ones."""
    bits = param.bits + (not param.signed)
    if bits <= 64 and not param.decimals:
        return pa.int32() if bits <= 32 else pa.int64()
    fits = param.bits <= DECIMAL_BITS and param.decimals <= DECIMAL_DIGITS
    return pa.decimal128(DECIMAL_DIGITS, param.decimals) if fits else None
