"""The project-wide values under `state`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.schemas.expr.errors import Fault
from rflow.schemas.expr.terms import Context, Term
from rflow.schemas.expr.values import key_text
from rflow.schemas.steps import Step
from rflow.sinks.steps.inputs import expressions_of, paths_under

SQL = named_sql(__file__)

WHOLE = ("state",)


async def read_state(conn: Connection, step: Step, context: Context) -> dict[str, Any]:
    """The entries that the step can read in this context."""
    if not (paths := paths_under("state", step)):
        return {}
    computed = [key for expression in expressions_of(step) for key in _computed_keys(expression.term)]
    if None in computed:
        return dict(await fetch_all(conn, SQL["everything"]))
    keys = [key_text(path[0]) for path in paths if path]
    for key in filter(None, computed):
        with suppress(Fault, ArithmeticError, RecursionError):  # the step meets it too, if it gets that far
            keys.append(key_text(key.run(context)))
    return {keys[place - 1]: value for place, value in await fetch_all(conn, SQL["named"], [Jsonb(keys)])}


async def lock_state(conn: Connection) -> None:
    await conn.execute(SQL["lock"])


async def write_state(conn: Connection, key: str, value: Any, run_key: str) -> None:
    await conn.execute(SQL["write"], {"key": Jsonb(key), "value": Jsonb(value), "run_key": run_key})


def _computed_keys(term: Term) -> Iterator[Term | None]:
    """Those in `state[key]` and `key in state`. None stands for a use that needs every entry."""
    if WHOLE not in term.paths:
        return
    match term.operator, term.operands:
        case ("[]", (base, key)) | ("in" | "not in", (key, base)) if base.path == WHOLE:
            yield None if any(path[0] == "state" for path in key.paths) else key
        case _, ():
            yield None
        case _:
            for operand in term.operands:
                yield from _computed_keys(operand)
