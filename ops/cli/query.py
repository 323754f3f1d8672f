from typing import TYPE_CHECKING, Annotated

import typer

from rflow.errors import UserError
from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json, load, with_services

if TYPE_CHECKING:
    from rflow.ops.cli.row_output import RowPrinter
    from rflow.ops.services import Services


def command(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One read-only statement.")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a header line.")] = False,
    timeout: Annotated[int, typer.Option(metavar="SECONDS", min=1, max=86400, help="When to give up.")] = 60,
) -> None:
    """Query the event tables and the journal. Rows are printed as they come.

    Example: rflow query "select count(*) from rflow_indexer_rflow_idx_usdc.transfer"
    """
    from rflow.clients.read_only import QueryFailed, QueryTimedOut
    from rflow.ops.cli.row_output import CsvPrinter, JsonPrinter, TablePrinter

    if as_json and as_csv:
        raise UserError("give either --json or --csv")
    printer: RowPrinter = JsonPrinter() if as_json else CsvPrinter() if as_csv else TablePrinter()
    try:
        with_services(load(config), lambda services: _print_rows(services, sql, timeout, printer))
    except QueryTimedOut:
        raise
    except QueryFailed as error:
        raise UserError(str(error)) from None


async def _print_rows(services: "Services", sql: str, timeout_seconds: int, printer: "RowPrinter") -> None:
    from contextlib import aclosing

    from rflow.clients.postgres import Connection
    from rflow.clients.read_only import QueryFailed, allow_slow_reading, in_snapshot, last_column_names, stream_rows

    begun = False

    async def read(conn: Connection) -> None:
        nonlocal begun
        if begun:  # `in_snapshot` tries again after a missing right, which would print the rows twice
            raise QueryFailed("the query failed after its first rows, for lack of a right or a table; run it again")
        await allow_slow_reading(conn)
        async with aclosing(stream_rows(conn, sql, ())) as rows:
            async for row, _ in rows:
                if not begun:
                    printer.begin(list(row))
                    begun = True
                printer.row(list(row.values()))
        if not begun:
            printer.begin(last_column_names(conn))
        printer.end()

    await in_snapshot(services.database, read, timeout_seconds)
