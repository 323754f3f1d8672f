"""Brings an event's table in line with its ABI, by adding only. A table that is already right is not locked."""

from psycopg.sql import SQL, Composable, Composed, Identifier

from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.errors import PermanentError
from rflow.schemas.tables import Column, Table, fitted

QUERIES = named_sql(__file__)


def _statement(name: str, **parts: Composable) -> Composed:
    return SQL(QUERIES[name]).format(**parts)


def identifier(table: Table) -> Identifier:
    return Identifier(table.schema, table.name)


def escaped_name(*parts: str) -> str:
    """A table's or column's name, quoted for a statement that has parameters, where a % must be doubled."""
    return Identifier(*parts).as_string().replace("%", "%%")


async def lay_out(conn: Connection, table: Table) -> None:
    stored = dict(await fetch_all(conn, QUERIES["columns"], (table.schema, table.name)))
    if not stored:
        await _create(conn, table)
        return
    for column in table.columns:
        if column.name not in stored:
            await conn.execute(_statement("add_column", table=identifier(table), column=_definition(column)))
        elif stored[column.name] != column.plain_type:
            raise PermanentError(_clash(table, column, stored[column.name]))


async def _create(conn: Connection, table: Table) -> None:
    if not await fetch_all(conn, QUERIES["schema_exists"], (table.schema,)):
        await conn.execute(_statement("create_schema", schema=Identifier(table.schema)))
    # Indexes and tables share a namespace. No event's name has a dot, so these names cannot clash with a table's.
    key, index = (Identifier(fitted(f"{table.name}.{purpose}")) for purpose in ("key", "time"))
    columns = SQL(", ").join(map(_definition, table.columns))
    position = Identifier(table.position)
    await conn.execute(_statement("create_table", table=identifier(table), columns=columns, key=key, position=position))
    await conn.execute(_statement("create_time_index", table=identifier(table), index=index))


def _definition(column: Column) -> Composable:
    return Identifier(column.name) + SQL(" " + column.sql_type)


def _clash(table: Table, column: Column, stored_type: str) -> str:
    old = Identifier(column.name).as_string()
    aside = Identifier(fitted(f"{column.name}_old")).as_string()
    return (
        f"column {column.name} of {table.qualified_name} is {stored_type}, but the ABI now needs {column.plain_type}. "
        "Restore the ABI, or keep the old values under another name and start again: "
        f"ALTER TABLE {identifier(table).as_string()} RENAME COLUMN {old} TO {aside}"
    )
