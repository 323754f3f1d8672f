"""The project-wide values under `state`."""

from typing import Any

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.schemas.expr.values import key_text
from rflow.schemas.steps import Step
from rflow.sinks.steps.inputs import paths_under

SQL = named_sql(__file__)


async def read_state(conn: Connection, step: Step) -> dict[str, Any]:
    """The keys that the step names, or every key if it computes one."""
    paths = paths_under("state", step)
    if not paths:
        return {}
    if () in paths:
        return dict(await fetch_all(conn, SQL["everything"]))
    return dict(await fetch_all(conn, SQL["named"], [[key_text(path[0]) for path in paths]]))


async def lock_state(conn: Connection) -> None:
    await conn.execute(SQL["lock"])


async def write_state(conn: Connection, key: str, value: Any, run_key: str) -> None:
    await conn.execute(SQL["write"], {"key": Jsonb(key), "value": Jsonb(value), "run_key": run_key})
