from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rflow.errors import UserError
from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json, choose, group, load, with_services

if TYPE_CHECKING:
    from rflow.ops.services import Services

LIMIT_FOR_PEOPLE = 100

Key = Annotated[str, typer.Argument(metavar="KEY", help="A run's key, as `rflow runs` lists it.")]
OptionalKey = Annotated[str | None, typer.Argument(metavar="[KEY]", help="One run's key, in place of the filters.")]
OnlyWorkflow = Annotated[str | None, typer.Option(metavar="NAME", help="Only this workflow's.")]
Asked = Annotated[str, typer.Argument(metavar="KEY", help="A run's key, or the short id that its request gives.")]
AskingStep = Annotated[
    str | None, typer.Option("--step", metavar="ID", help="The step that asks. Needed after a run's first request.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who answers. Default: your login name.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]

command = group(no_args_is_help=False)


@command.callback(invoke_without_command=True)
def runs(
    context: typer.Context,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    workflow: OnlyWorkflow = None,
    status: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only pending, running, waiting, succeeded, failed or orphaned ones."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="At most this many: 100, or all with --json.")
    ] = None,
    awaiting_approval: Annotated[
        bool, typer.Option("--awaiting-approval", help="Only those that wait for a person.")
    ] = False,
) -> None:
    """List runs, newest first, or act on them.

    Example: rflow runs --workflow whale --status failed
    """
    if awaiting_approval and (context.invoked_subcommand or status):
        raise UserError("--awaiting-approval only lists runs, and goes with --workflow, --limit and --json alone")
    if context.invoked_subcommand:
        context.meta.update(json=as_json, workflow=workflow, status=status, limit=limit)
        return
    from rflow.ops.cli.output import print_json
    from rflow.ops.cli.run_display import print_runs
    from rflow.schemas.runs import Status

    status = status and choose("status", status.lower(), list(Status))
    most = LIMIT_FOR_PEOPLE if limit is None and not as_json else limit
    if awaiting_approval:
        return with_services(load(config), lambda services: _awaiting(services, workflow, most, as_json))
    found = with_services(load(config), lambda services: _list(services, workflow, status, most))
    if as_json:
        return print_json(found)
    print_runs(found)
    if limit is None and len(found) == LIMIT_FOR_PEOPLE:
        print(f"These are the newest {LIMIT_FOR_PEOPLE}; --limit shows more.")


@command.command()
def show(context: typer.Context, key: Key, config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show what one run did, and its trigger. KEY may also be the hash of one of its payments.

    Example: rflow runs show schedule:report:2026-01-05T09:00:00+00:00
    """
    _print_run(with_services(load(config), lambda services: _one(services, key)), as_json or context.meta["json"])


@command.command()
def retry(
    context: typer.Context,
    key: OptionalKey = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    workflow: OnlyWorkflow = None,
    status: Annotated[
        str | None, typer.Option(metavar="NAME", help="failed, the default, or cancelled for those that were.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only those that failed since then: 2h, or 2026-01-05T09:00Z.")
    ] = None,
    current_definition: Annotated[
        bool, typer.Option("--current-definition", help="Resume with the steps that the project file has now.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Take failed runs up again. Steps that finished are not repeated.

    Example: rflow runs retry --workflow whale --since 2h --current-definition
    """
    filters = {"workflow": workflow, "status": status, "since": since}
    _repair(context, config, key, filters, as_json, retry=True, current_definition=current_definition, dry_run=dry_run)


@command.command()
def cancel(
    context: typer.Context,
    key: OptionalKey = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    workflow: OnlyWorkflow = None,
    status: Annotated[str | None, typer.Option(metavar="NAME", help="Only pending, running or waiting ones.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only those claimed since then: 2h, or 2026-01-05T09:00Z.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """End runs that have not finished.

    Example: rflow runs cancel --workflow payout --dry-run
    """
    filters = {"workflow": workflow, "status": status, "since": since}
    _repair(context, config, key, filters, as_json, retry=False, current_definition=False, dry_run=dry_run)


def _repair(
    context: typer.Context,
    config: Path,
    key: str | None,
    filters: dict[str, str | None],
    as_json: bool,
    *,
    retry: bool,
    current_definition: bool,
    dry_run: bool,
) -> None:
    from rflow.ops.cli.run_display import one_run
    from rflow.ops.cli.run_repairs import print_repair, repair_runs, selection_of

    if context.meta["limit"] is not None:
        raise UserError("--limit only narrows the list of runs; it does not limit a retry or a cancellation")
    filters = {name: context.meta.get(name) if value is None else value for name, value in filters.items()}
    selection = selection_of(key, **filters, retry=retry)
    as_json = as_json or context.meta["json"]

    async def work(services: "Services") -> None:
        async with services.database.connection() as conn, conn.transaction(force_rollback=dry_run):
            repair = await repair_runs(conn, services.project, selection, retry, current_definition)
            run = await one_run(conn, services.project, key) if key is not None and not dry_run else None
        if run:
            return _print_run(run, as_json)
        print_repair(repair, "retried" if retry else "cancelled", dry_run=dry_run, as_json=as_json)

    with_services(load(config), work)


@command.command()
def approve(
    context: typer.Context,
    key: Asked,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    step: AskingStep = None,
    by: By = None,
    reason: Reason = None,
) -> None:
    """Let a run that awaits approval go on.

    Example: rflow runs approve 3f9a2c1b7d --by alice
    """
    from rflow.ops.cli.run_approvals import answer

    as_json = as_json or context.meta["json"]
    with_services(load(config), lambda services: answer(services, key, step, by, reason, approve=True, as_json=as_json))


@command.command()
def reject(
    context: typer.Context,
    key: Asked,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    step: AskingStep = None,
    by: By = None,
    reason: Reason = None,
) -> None:
    """Fail the step at which a run awaits approval.

    Example: rflow runs reject 3f9a2c1b7d --reason "not our customer"
    """
    from rflow.ops.cli.run_approvals import answer

    as_json = as_json or context.meta["json"]
    with_services(
        load(config), lambda services: answer(services, key, step, by, reason, approve=False, as_json=as_json)
    )


@command.command("cancel-past")
def cancel_past(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="WORKFLOW")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """End a workflow's runs whose payments are held because their events are past.

    Example: rflow runs cancel-past payout
    """
    from rflow.ops.cli.output import print_json

    keys = with_services(load(config), lambda services: _cancel_past(services, name))
    if as_json or context.meta["json"]:
        return print_json({"cancelled": keys})
    print(f"{len(keys)} {'run' if len(keys) == 1 else 'runs'} cancelled.")


async def _cancel_past(services: "Services", name: str) -> list[str]:
    from rflow.ops.cli.run_display import check_workflow
    from rflow.sinks.runner.control import cancel_past_runs

    async with services.database.connection() as conn:
        await check_workflow(conn, services.project, name)
        return await cancel_past_runs(conn, services.project, name)


async def _list(services: "Services", workflow: str | None, status: str | None, limit: int | None) -> list[Any]:
    from rflow.ops.cli.run_display import check_workflow
    from rflow.ops.inspect.status.activity import completed
    from rflow.ops.inspect.status.runs import read_runs

    async with services.database.connection() as conn:
        await check_workflow(conn, services.project, workflow)
        found = await read_runs(conn, workflow=workflow, status=status, limit=limit)
        return await completed(conn, services.project, found)


async def _awaiting(services: "Services", workflow: str | None, limit: int | None, as_json: bool) -> None:
    from rflow.ops.cli.run_approvals import print_awaiting

    await print_awaiting(services, workflow, limit, as_json=as_json)


async def _one(services: "Services", key: str) -> dict[str, Any]:
    from rflow.ops.cli.run_display import one_run

    async with services.database.transaction() as conn:
        return await one_run(conn, services.project, key)


def _print_run(run: dict[str, Any], as_json: bool) -> None:
    from rflow.ops.cli.run_display import print_run

    print_run(run, as_json)
