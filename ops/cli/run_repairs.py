"""`rflow runs retry` and `cancel`: choosing the runs, and saying what became of them."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from rflow.clients.postgres import Connection
from rflow.errors import UserError
from rflow.ops.cli.output import cell, print_json
from rflow.ops.cli.run_display import check_workflow
from rflow.schemas.project import Project
from rflow.schemas.project.loader import values
from rflow.sinks.runner import control, repairs
from rflow.sinks.runner.repairs import Repair, RunSelection


def selection_of(
    key: str | None, workflow: str | None, status: str | None, since: str | None, *, retry: bool
) -> RunSelection:
    if (key is None) == all(option is None for option in (workflow, status, since)):
        raise UserError("give a run's KEY, or else choose runs with --workflow, --status or --since")
    if status is not None:
        statuses = repairs.RETRY_STATUSES if retry else repairs.CANCEL_STATUSES
        if (status := status.lower()) not in statuses:
            raise UserError(f"--status must be one of {', '.join(statuses)} here, not '{cell(status)}'")
    return RunSelection(key, workflow, status, None if since is None else _instant(since))


def _instant(text: str) -> datetime:
    with suppress(values.Expected):
        return datetime.now(UTC) - timedelta(seconds=values.duration(text))
    with suppress(ValueError):
        instant = datetime.fromisoformat(text)
        return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
    raise UserError(f"--since must be a duration such as 2h, or a time such as 2026-01-05T09:00Z, not '{cell(text)}'")


async def repair_runs(
    conn: Connection, project: Project, selection: RunSelection, retry: bool, current_definition: bool
) -> Repair:
    """Works in the caller's transaction, which a dry run rolls back."""
    await check_workflow(conn, project, selection.workflow)
    if selection.key is not None:
        await (control.check_retry if retry else control.check_cancel)(conn, selection.key)
    if not retry:
        return await repairs.cancel_selected(conn, selection)
    repair = await repairs.retry_selected(conn, selection, project if current_definition else None)
    if selection.key is not None and repair.refused:
        raise UserError(f"the run {selection.key} cannot be retried: {next(iter(repair.refused))}")
    return repair


def print_repair(repair: Repair, verb: str, *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        refused = [{"key": key, "reason": reason} for reason, keys in repair.refused.items() for key in keys]
        return print_json({verb: repair.every_key, "refused": refused, "dry_run": dry_run})
    print(f"{_runs(repair.every_key)} {'would be ' * dry_run}{verb}.")
    for workflow, keys in repair.keys.items():
        print(f"  {cell(workflow)}: {len(keys)}, such as {cell(keys[0])}")
    for reason, keys in repair.refused.items():
        print(f"{_runs(keys)} cannot be {verb}, such as {cell(keys[0])}: {cell(reason)}")


def _runs(keys: list[str]) -> str:
    return f"{len(keys)} {'run' if len(keys) == 1 else 'runs'}"
