"""What runs are doing and what their steps did, in the same words for `runs`, `why` and the dashboard."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from rflow.clients.postgres import Connection, fetch_dicts, named_sql
from rflow.expr.errors import shorten
from rflow.ops.inspect.hashes import HashPattern
from rflow.schemas.project import Project
from rflow.schemas.project.workflows import Handler
from rflow.schemas.runs import Status
from rflow.sinks.approvals import command_target
from rflow.sinks.engine.details import as_stored
from rflow.sinks.payments.describing import describe_payment

SQL = named_sql(__file__)

LONGEST_REASON = 500

Json = dict[str, Any]


async def read_activity(conn: Connection, keys: Iterable[str]) -> dict[str, Json]:
    """By run key: `state`, `reason`, `failed_at`, `wake_at`, `phase`, `reorg_note`, and `approvals` if it has asked.

    `state` is the status, except that an unfinished run may be `paused`, `held`, `retrying` or `awaiting approval`.
    """
    return {row["key"]: _activity(row) for row in await fetch_dicts(conn, SQL["activity"], {"keys": list(keys)})}


async def with_activity(conn: Connection, runs: list[Json]) -> list[Json]:
    """Adds the fields of `read_activity`, and leaves out a run that has been pruned since it was read."""
    activity = await read_activity(conn, (run["key"] for run in runs))
    return [run | activity[run["key"]] for run in runs if run["key"] in activity]


async def completed(conn: Connection, project: Project, runs: list[Json]) -> list[Json]:
    """Adds what each run is doing, and what its payments paid."""
    return await _with_payments(conn, project, await with_activity(conn, runs))


async def _with_payments(conn: Connection, project: Project, runs: list[Json]) -> list[Json]:
    """Puts what was really signed into the details of each paying step, also of one that was stored without details."""
    rows = await fetch_dicts(conn, SQL["payments"], {"keys": [run["key"] for run in runs]})
    payments = {(row["run_key"], row["step"]): row for row in rows}

    def with_payment(run: Json, step: Json) -> Json:
        payment = payments.get((run["key"], step.get("id")))
        return step | {"details": _paid(project, payment, step.get("details", {}))} if payment else step

    return [run | {"steps": [with_payment(run, step) for step in run["steps"]]} for run in runs]


async def find_senders(conn: Connection, pattern: HashPattern) -> list[Json]:
    """The payments that have such a hash, each with its `run_key`, `workflow` and `step`."""
    return await fetch_dicts(conn, SQL["senders"], {"like": pattern.like})


def network_named(project: Project, chain_id: int) -> str:
    names = (network.name for network in project.networks.values() if network.chain_id == chain_id)
    return next(names, f"chain {chain_id}")


def _paid(project: Project, payment: Json, stored: Json) -> Json:
    network = network_named(project, payment["chain_id"])
    paid = describe_payment(project, network, payment["recipient"], payment["data"], int(payment["value"]))
    if "token" not in paid:
        call = {name: stored.get(name) for name in ("function", "args")}
        paid |= call if call["function"] else {"data": "0x" + payment["data"].hex()}
    place = {"network": network, "signer": payment["signer"], "transaction": payment["tx_hash"]}
    return as_stored(paid | place, project.redactor)


def _activity(row: Json) -> Json:
    state, reason = _state(row)
    failed_at = row["finished_at"] if state == Status.FAILED else None
    if state == "retrying" and "failed_at" in row["step"]:
        failed_at = datetime.fromisoformat(row["step"]["failed_at"])
    return {
        "state": state,
        "reason": reason and shorten(reason, LONGEST_REASON),
        "failed_at": failed_at,
        "wake_at": row["wake_at"] if state in ("retrying", Status.WAITING) else None,
        "phase": row["phase"],
        "reorg_note": _reorg_note(row),
        **({"approvals": row["approvals"]} if row["approvals"] else {}),
    }


def _state(row: Json) -> tuple[str, str | None]:
    step = row["step"]
    if row["finished_at"]:
        return row["status"], row["error"]
    if row["paused"]:
        return "paused", "a reorg has put its event in doubt"
    if row["workflow_paused"] and row["status"] != Status.RUNNING:
        return "held", "its workflow is paused until `rflow resume`"
    if row["held"]:
        return "held", f"payments are held: {row['held']}"
    if step and step.get("error"):
        attempts = f" (attempt {step['attempts']})" if step.get("attempts") else ""
        return "retrying", f"{step['id']}{attempts}: {step['error']}"
    if request := row["awaiting"]:
        target = command_target(request["run_id"], request["step"], request["needs_step"])
        return "awaiting approval", f"`rflow runs approve {target}`: {request['message']}"
    if step and row["status"] == Status.WAITING:
        details = "; ".join(f"{name} {value}" for name, value in step.get("details", {}).items())
        return row["status"], f"{step['id']}: {details or step['kind']}"
    return row["status"], row["error"]


def _reorg_note(row: Json) -> str | None:
    """One sentence on what a reorg has to do with the run."""
    if row["status"] == Status.ORPHANED:
        return "A reorg took its event off the chain. Steps that had already run were not undone."
    if row["paused"] and not row["finished_at"]:
        return "A reorg has put its event in doubt, so it starts no new step until that is settled."
    if not (reorg := row["reorg"]):
        return None
    taken = (
        f"A reorg of depth {reorg['depth']} above block {reorg['fork_block']} on {reorg['network']} "
        "took back an event of the first run"
    )
    if row["handler"] == Handler.ON_RETURN:
        return f"{taken}. The event has come back, late or changed, and this run carries out `on_return`."
    return f"{taken}, and this run carries out `on_reorg`."
