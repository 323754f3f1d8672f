"""Retries or cancels many runs at once, and moves failed runs to today's definition of their workflow.

Each function works in the caller's transaction, with a number of statements that does not grow with the runs.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, fetch_dicts, named_sql
from rflow.errors import UserError
from rflow.schemas.project import Project
from rflow.schemas.project.loader import restore_workflow
from rflow.schemas.project.workflows import Handler, Workflow
from rflow.sinks.payments.past.record import is_recorded
from rflow.sinks.payments.past.terms import payment_digests
from rflow.sinks.runner.control import cancel_runs, retry_runs
from rflow.sinks.runner.definitions import stored_definition
from rflow.sinks.runner.step_pairing import pair_steps

SQL = named_sql(__file__)

RETRY_STATUSES = ("failed", "cancelled")  # a cancelled run's status is `failed`, but it is retried only if asked for
CANCEL_STATUSES = ("pending", "running", "waiting")


@dataclass(frozen=True)
class RunSelection:
    key: str | None = None
    workflow: str | None = None
    status: str | None = None
    since: datetime | None = None  # of the failure for a retry, and of the claim for a cancellation


@dataclass
class Repair:
    keys: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by workflow
    refused: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by reason

    @property
    def every_key(self) -> list[str]:
        return [key for keys in self.keys.values() for key in keys]


async def cancel_selected(conn: Connection, selection: RunSelection) -> Repair:
    repair = Repair()
    for key, workflow in await fetch_all(conn, SQL["lock_unfinished"], vars(selection)):
        repair.keys[workflow].append(key)
    await cancel_runs(conn, repair.every_key)
    return repair


async def retry_selected(conn: Connection, selection: RunSelection, today: Project | None = None) -> Repair:
    """With `today`, the runs resume with that project's steps."""
    repair = Repair()
    keys = [key for (key,) in await fetch_all(conn, SQL["lock_failed"], vars(selection))]
    for alike in await fetch_dicts(conn, SQL["alike"], {"keys": keys}):
        try:
            if alike["unmatched"]:
                raise UserError("its filter failed, so the event may not be a match, and it has no step to resume")
            if today:
                await _move(conn, today, alike)
        except UserError as refusal:
            repair.refused[str(refusal)] += alike["keys"]
        else:
            repair.keys[alike["workflow"]] += alike["keys"]
    await retry_runs(conn, repair.every_key)
    return repair


async def _move(conn: Connection, project: Project, alike: dict[str, Any]) -> None:
    """Gives today's definition to runs that have the same definition and have finished the same steps."""
    if (workflow := project.workflows.get(alike["workflow"])) is None:
        raise UserError(f"the project file has no workflow {alike['workflow']}")
    if workflow.version == alike["version"]:
        return
    if alike["in_flight"]:
        raise UserError("a step is still in flight. Try again when it has ended")
    if workflow.pays and not await is_recorded(conn, project, workflow):
        raise UserError(f"the payments of {workflow.name} have an edit that is not deployed yet. Deploy it first")
    assert project.kinds, "a project is loaded with its kinds"
    earlier = await stored_definition(conn, alike["version"])
    pairing = pair_steps(earlier, workflow, Handler(alike["handler"]), list(project.kinds.steps))
    deeds = {"repeating": "begun its items", "unapproved": "not been approved", "paying": "signed a payment"}
    labels = pairing.relabel(alike["finished"], {label: deed for key, deed in deeds.items() for label in alike[key]})
    params = {
        "keys": alike["keys"],
        "workflow": workflow.name,
        "version": workflow.version,
        "definition": workflow.definition,
        "labels": Jsonb(labels),
        "step_names": Jsonb(pairing.step_names(alike["step_names"] or {}, workflow.version)),
        "same_payments": _has_same_payments(project, workflow, earlier),
    }
    await conn.execute(SQL["move"], params)


def _has_same_payments(project: Project, workflow: Workflow, earlier_definition: str) -> bool:
    """Whether leave to pay for the past, which was given for the earlier definition, covers today's payments."""
    try:
        earlier = restore_workflow(project, workflow.name, earlier_definition)
    except UserError:
        return False
    return set(payment_digests(workflow).values()) <= set(payment_digests(earlier).values())
