"""`rflow runs approve`, `reject` and `--awaiting-approval`."""

import getpass

from rflow.errors import UserError
from rflow.ops.cli.output import cell, print_json, print_table
from rflow.ops.cli.run_display import check_workflow, one_run
from rflow.ops.inspect.status.activity import completed
from rflow.ops.inspect.status.runs import read_run
from rflow.ops.services import Services
from rflow.sinks import approvals
from rflow.sinks.approvals import Decision

LONGEST_TEXT = 500


async def answer(
    services: Services, key: str, step: str | None, by: str | None, reason: str | None, *, approve: bool, as_json: bool
) -> None:
    decision = Decision.APPROVED if approve else Decision.REJECTED
    by = (_login_name() if by is None else by).strip()
    for flag, text in (("--by", by), ("--reason", reason)):
        if text is not None and not (text.isprintable() and 0 < len(text) <= LONGEST_TEXT):
            raise UserError(f"{flag} must be one line of 1 to {LONGEST_TEXT} characters")
    async with services.database.transaction() as conn:
        key = await approvals.key_for(conn, key)
        await approvals.decide(conn, key, step, decision, by, reason and services.project.redactor.text(reason))
        run = await one_run(conn, services.project, key)
    if as_json:
        return print_json(run)
    print(f"{decision.capitalize()} by {cell(by)}: {cell(run['approvals'][-1]['message'])}")


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container that runs under an arbitrary user id
        raise UserError("this user has no login name, so say who answers with --by NAME") from None


async def print_awaiting(services: Services, workflow: str | None, limit: int | None, *, as_json: bool) -> None:
    async with services.database.connection() as conn:
        await check_workflow(conn, services.project, workflow)
        requests = await approvals.awaiting(conn, workflow, limit)
        if as_json:
            runs = [run for request in requests if (run := await read_run(conn, request["run_key"]))]
            return print_json(await completed(conn, services.project, runs))
    if not requests:
        return print("No run awaits approval.")
    columns = {"ID": "target", "WORKFLOW": "workflow", "EXPIRES": "expires_at", "MESSAGE": "message"}
    print_table(list(columns), ([request[name] for name in columns.values()] for request in requests))
    shown = f"These are the first {len(requests)} of {requests[0]['total']}. " * (requests[0]["total"] > len(requests))
    print(f"{shown}Answer with `rflow runs approve ID` or `rflow runs reject ID`.")
