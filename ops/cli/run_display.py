"""How `rflow runs` and its subcommands read runs and print them."""

from rflow.clients.postgres import Connection
from rflow.errors import UserError
from rflow.ops.cli.options import choose
from rflow.ops.cli.output import print_json, print_outline, print_table
from rflow.ops.inspect.hashes import HashPattern
from rflow.ops.inspect.status.activity import completed, find_senders
from rflow.ops.inspect.status.runs import Run, count_runs, named_first, read_run, with_items
from rflow.schemas.project import Project
from rflow.sinks.approvals import key_for

# The order in which `runs show` prints the fields that it knows. What a run did comes before what fired it.
_RUN_FIELDS = (
    *("key", "workflow", "status", "state", "reason", "error", "held", "failed_at", "wake_at"),
    *("phase", "reorg_note", "approvals", "steps"),
)
_STEP_FIELDS = ("id", "kind", "status", "details", "attempts", "error", "failed_at")


async def check_workflow(conn: Connection, project: Project, name: str | None) -> None:
    """A workflow that has left the project is still known while it has runs."""
    if name is not None and name not in project.workflows:
        choose("workflow", name, {**project.workflows, **await count_runs(conn)})


async def one_run(conn: Connection, project: Project, key: str) -> Run:
    """`key` may also be the hash of one of the run's payments, or the short id under which it asked for approval."""
    pattern = HashPattern.parse(key)
    senders = await find_senders(conn, pattern) if pattern and pattern.is_whole else []
    run = await read_run(conn, senders[0]["run_key"] if senders else await key_for(conn, key))
    if found := await completed(conn, project, [await with_items(conn, run)] if run else []):
        return found[0]
    advice = "`rflow why` finds the runs that a transaction fired" if pattern else "`rflow runs` lists them"
    raise UserError(f"there is no run with the key '{key}': {advice}")


def print_runs(found: list[Run]) -> None:
    if not found:
        return print("No runs.")
    columns = {
        "CREATED": "created_at",
        "WORKFLOW": "workflow",
        "STATUS": "state",
        "KEY": "key",
        "FAILED": "failed_at",
        "REASON": "reason",
    }
    print_table(list(columns), ([run[name] for name in columns.values()] for run in found))


def print_run(run: Run, as_json: bool) -> None:
    if as_json:
        return print_json(run)
    steps = [named_first(step, _STEP_FIELDS) for step in run["steps"]]
    repeated = {"reason": None} if run["reason"] == run["error"] or run["held"] else {}
    state = {"state": None} if run["state"] == run["status"] else {}
    print_outline(named_first(run | {"steps": steps} | repeated | state, _RUN_FIELDS))
