"""Runs as users see them: JSON in which no amount can be rounded by its reader."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.schemas.exact_json import loads, numbers_as_text
from rflow.schemas.runs import Status

SQL = named_sql(__file__)

_AMOUNT_HOLDERS = frozenset({"args", "output", "result", "previous", "context", "item"})
_LARGEST_SAFE_INTEGER = 2**53

Run = dict[str, Any]
Counts = dict[str, dict[str, int]]


async def read_runs(
    conn: Connection, *, workflow: str | None = None, status: str | None = None, limit: int | None = None
) -> list[Run]:
    """Returns the matching runs, newest first."""
    params = {"key": None, "workflow": workflow, "status": status, "limit": limit}
    return [shown(row) for row in await _fetch_runs(conn, params)]


async def read_run(conn: Connection, key: str) -> Run | None:
    rows = await _fetch_runs(conn, {"key": key, "workflow": None, "status": None, "limit": 1})
    return shown(rows[0]) if rows else None


async def with_items(conn: Connection, run: Run, most: int | None = None) -> Run:
    """Lists, after each `for_each` step, its items that have ended: all of them, or the last `most`."""
    steps = []
    for step in run["steps"]:
        steps.append(step)
        if step.get("item_count"):
            rows = await fetch_all(conn, SQL["items"], {"key": run["key"], "step": step["id"], "limit": most})
            steps += shown({"steps": [entry for (entry,) in reversed(rows)]})["steps"]
    return run | {"steps": steps}


async def count_runs(conn: Connection) -> Counts:
    """Counts runs by workflow and status. A workflow with no runs has zero of each."""
    counts: Counts = defaultdict(lambda: {status.value: 0 for status in Status})
    for workflow, status, count in await fetch_all(conn, SQL["counts"]):
        counts[workflow][status] = count
    return counts


def shown(row: dict[str, Any]) -> Run:
    return dict(_exact(row | ({"steps": _without_sealed(row["steps"])} if "steps" in row else {})))


def named_first(fields: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The same fields, with those that are named at the front and in that order."""
    return {name: fields[name] for name in names if name in fields} | fields


async def _fetch_runs(conn: Connection, params: dict[str, Any]) -> list[dict[str, Any]]:
    cursor = conn.cursor(row_factory=dict_row)
    set_json_loads(_loads_or_empty, cursor)
    return await (await cursor.execute(SQL["runs"], params)).fetchall()


def _loads_or_empty(encoded: bytes | str) -> Any:
    """A run whose journal is nested too deeply to parse is still listed."""
    try:
        return loads(encoded)
    except RecursionError:
        return [] if encoded[:1] in (b"[", "[") else {}


def _without_sealed(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Removes the sealed copies of outputs and items, which only the runner reads."""
    return [{name: value for name, value in step.items() if not name.startswith("sealed")} for step in steps]


def _exact(value: Any) -> Any:
    match value:
        case dict():
            return {key: (numbers_as_text if key in _AMOUNT_HOLDERS else _exact)(item) for key, item in value.items()}
        case list():
            return [_exact(item) for item in value]
        case Decimal():
            return numbers_as_text(value)
        case int() if abs(value) >= _LARGEST_SAFE_INTEGER:
            return str(value)
    return value
