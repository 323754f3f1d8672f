"""Records which stateful triggers and `wait_for` steps had work left when their last slice ended."""

from typing import Any

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, named_sql

SQL = named_sql(__file__)

TRIGGER = "all"  # the part that stands for a workflow's trigger; a step's part is the id of its subscription


async def note_backlog(conn: Connection, workflow: str, part: str, resume: dict[str, Any] | None = None) -> None:
    await conn.execute(SQL["note"], {"workflow": workflow, "part": part, "resume": Jsonb(resume or {})})


async def clear_backlog(conn: Connection, workflow: str, part: str) -> None:
    await conn.execute(SQL["clear"], {"workflow": workflow, "part": part})


async def read_backlog(conn: Connection, workflow: str, part: str) -> dict[str, Any] | None:
    """The `resume` that was noted, or None if there is no backlog."""
    rows = await fetch_all(conn, SQL["resume"], {"workflow": workflow, "part": part})
    return rows[0][0] if rows else None
