"""Writes an event's table as the files that a Parquet export would write, for `rflow export`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from psycopg.errors import UndefinedColumn, UndefinedTable

from rflow.clients.postgres import Connection, fetch_value, named_sql
from rflow.errors import UserError
from rflow.schemas.project.exports import Lake
from rflow.schemas.project.subscriptions import Source
from rflow.schemas.tables import Column, table_for
from rflow.sinks.exports.lake.folder import EventFolder, folder_of
from rflow.sinks.exports.lake.storage import LakeStorage, naming_failures
from rflow.sinks.tables.layout import escaped_name

SQL = named_sql(__file__)

BATCH_ROWS = 5000
LAST_BLOCK = 2**63 - 1


async def write_table(conn: Connection, lake: Lake, source: Source, network: str, first: int, last: int | None) -> int:
    """Replaces the lake's rows of the event from the first block that the table has. Returns how many were written.

    Earlier rows stay, so a lake keeps what retention has taken from the table.
    """
    table = table_for(source.contract, source.event)
    names = {"table": escaped_name(table.schema, table.name)}
    names["position"] = "tx_index, call_index" if table.of_calls else "log_index"
    blocks = {"network": network, "first": first, "last": LAST_BLOCK if last is None else last}
    try:
        lowest = await fetch_value(conn, SQL["extent"].format(**names), blocks)
        if lowest is None:
            return 0
        with naming_failures(lake):
            folder = EventFolder(LakeStorage(lake), source, network)
            if (row := folder.find_last_row()) and last is not None and (held := row.block_number) > last:
                raise UserError(
                    f"{lake.written}/{folder_of(source, network)} has rows up to block {held}, which --to-block {last} "
                    "would remove; choose another folder"
                )
            columns = ", ".join(map(_as_on_topic, folder.columns.table_columns))
            return await _replace(conn, folder, SQL["rows"].format(columns=columns, **names), blocks, lowest)
    except (UndefinedTable, UndefinedColumn):
        raise UserError(f"`rflow run` has not filled {table.qualified_name} for today's ABI yet") from None


async def _replace(conn: Connection, folder: EventFolder, query: str, blocks: dict[str, Any], lowest: int) -> int:
    count = 0
    block_column = [column.name for column in folder.columns.table_columns].index("block_number")
    try:
        async with aclosing(_whole_blocks(conn, query, blocks, block_column)) as batches:
            async for rows in batches:
                if not count:  # nothing is removed before the query has proved good
                    folder.stage_cut(lowest)
                    _publish(folder)
                    folder.find_last_row()
                folder.add(folder.columns.of_values(list(zip(*rows, strict=True))))
                count += len(rows)
        _publish(folder)
    finally:
        folder.abandon()
    return count


def _publish(folder: EventFolder) -> None:
    folder.close_draft()
    folder.publish()


async def _whole_blocks(
    conn: Connection, query: str, params: dict[str, Any], block_column: int
) -> AsyncGenerator[list[tuple[Any, ...]], None]:
    rows: list[tuple[Any, ...]] = []
    stream: Any = conn.cursor().stream(query, params)
    async with aclosing(stream):
        async for row in stream:
            if len(rows) >= BATCH_ROWS and row[block_column] != rows[-1][block_column]:
                yield rows
                rows = []
            rows.append(row)
    if rows:
        yield rows


def _as_on_topic(column: Column) -> str:
    name = escaped_name(column.name)
    if column.plain_type.startswith("timestamp"):
        return f"extract(epoch FROM {name})::bigint"
    return f"{name}::text" if column.plain_type.startswith("numeric") else name
