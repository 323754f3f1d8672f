"""The alarms that are on, and what each window or silence holds."""

from collections.abc import Mapping
from typing import Any

from rflow.clients.postgres import Connection, fetch_dicts, named_sql
from rflow.ops.dashboard.correlations import PAGE_ROWS, like_pattern
from rflow.schemas import keys
from rflow.schemas.exact_json import numbers_as_text
from rflow.schemas.project import Project
from rflow.streams.operators.alarms import SUMMARY, AlarmTrigger

SQL = named_sql(__file__)


async def find_alarms(conn: Connection, project: Project, query: Mapping[str, str]) -> dict[str, Any]:
    """`q` is part of a workflow's name or of a key. Each row has the `total` that the search found."""
    recovering = {name: each.trigger for name, each in project.workflows.items() if each.trigger.recovers}
    params = {"workflows": list(recovering), "like": like_pattern(query.get("q")), "limit": PAGE_ROWS}
    rows = await fetch_dicts(conn, SQL["alarms"], params)
    summaries = [
        keys.correlator_row_prefix(name, f"{trigger.key}:state") + SUMMARY
        for name, trigger in recovering.items()
        if isinstance(trigger, AlarmTrigger)
    ]
    held = await fetch_dicts(conn, SQL["summaries"], {"keys": summaries})
    return {
        "rows": [row | {"key": numbers_as_text(row["key"]), "values": numbers_as_text(row["values"])} for row in rows],
        "triggers": [row | {"trigger": recovering[row["workflow"]].describe()} for row in held],
    }
