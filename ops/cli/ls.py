from datetime import datetime
from typing import TYPE_CHECKING, Any

from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json, load, with_services

if TYPE_CHECKING:
    from rflow.ops.services import Services
    from rflow.sinks.payments.pauses import Pause


def command(config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show each workflow's cursor, lag and runs, each export, and every pause and problem.

    Example: rflow ls --json
    """
    from rflow.ops.cli.output import cell, print_json, print_table

    rows, pauses = with_services(load(config), _read)
    if as_json:
        return print_json(rows)
    first_rows = {row["workflow"]: row for row in reversed(rows)}
    lines = [_line(row, is_first=first_rows[row["workflow"]] is row) for row in rows]
    print_table(["WORKFLOW", "NETWORK", "CURSOR", "HEAD", "LAG", "STATE", "RUNS"], lines)
    for pause in pauses:
        print(f"\npaused, since {cell(pause.since)}:\n  {cell(str(pause))}")
    problems = {problem["name"]: problem for row in rows for problem in row["problems"]}
    for name, problem in problems.items():
        print(f"\n{cell(name)}, since {cell(datetime.fromisoformat(problem['since']))}:\n  {cell(problem['cause'])}")


async def _read(services: "Services") -> tuple[list[dict[str, Any]], list["Pause"]]:
    from rflow.ops.inspect.status.overview import overview
    from rflow.ops.inspect.status.problems import read_account
    from rflow.ops.inspect.status.runs import count_runs
    from rflow.ops.inspect.status.troubles import read_troubles
    from rflow.sinks.payments import holds

    project = services.project
    async with services.database.connection() as conn:
        account = await read_account(conn, project)
        troubles = await read_troubles(conn, project.workflows)
        rows = overview(project, account, await count_runs(conn), await holds.standing(conn), troubles)
    return rows, account.pauses


def _line(row: dict[str, Any], *, is_first: bool) -> list[object]:
    """Runs are counted across a workflow's networks, so only its first row shows them."""
    position = [row[name] for name in ("network", "cursor", "head", "lag", "state")]
    if not row["workflow"]:
        return [f"(export {row['export']})" if row["export"] else f"({row['contract']})", *position, None]
    return [row["workflow"], *position, _runs(row) if is_first else ""]


def _runs(row: dict[str, Any]) -> str:
    from rflow.ops.cli.output import cell

    notes = {
        "waiting": f" ({row['retrying']} retrying)" if row["retrying"] else "",
        "failed": f" (last at {cell(row['last_failed_at'])})",
    }
    counts = row["runs_by_status"].items()
    return ", ".join(f"{count} {status}{notes.get(status, '')}" for status, count in counts if count) or "0"
