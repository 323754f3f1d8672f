"""Every workflow and export on each of its networks, as `rflow ls` shows them."""

from dataclasses import replace
from typing import Any

from rflow.ops.inspect.status.exports import ExportStatus
from rflow.ops.inspect.status.networks import NetworkStatus
from rflow.ops.inspect.status.problems import Account, Problem
from rflow.ops.inspect.status.runs import Counts
from rflow.ops.inspect.status.stalls import NetworkState, state_of, state_of_cursors
from rflow.ops.inspect.status.troubles import Troubles, failure_of
from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import Purpose
from rflow.sinks.payments.holds import Hold, HoldScope

Row = dict[str, Any]

_NO_NETWORK = dict.fromkeys(("network", "cursor", "head", "lag", "state", "problem")) | {"stalled": False}
_NO_RUNS: Row = {"runs": 0, "runs_by_status": {}, "held": [], "retrying": 0, "last_failed_at": None, "pauses": []}


def overview(project: Project, account: Account, counts: Counts, holds: list[Hold], troubles: Troubles) -> list[Row]:
    """Builds the rows of `rflow ls`.

    Exports and `index_events` get rows with no workflow, and a workflow's runs are counted across its networks.
    """
    rows = []
    networks = account.networks
    for name, workflow in project.workflows.items():
        pauses = [pause for pause in account.pauses if pause.concerns(workflow)]
        held = [*map(str, pauses), *(str(hold) for hold in holds if hold.concerns(workflow))]
        runs = {"runs": sum(counts[name].values()), "runs_by_status": counts[name], **troubles[name]}
        positions = _positions(project, networks, name, index=False) or [_NO_NETWORK]
        if any(pause.target.scope is HoldScope.WORKFLOW for pause in pauses):
            positions = [each if each["problem"] else each | {"state": "paused"} for each in positions]
        stopped = {"held": held, "pauses": [pause.as_json() for pause in pauses]}
        rows += [{"workflow": name, "contract": None, **position, **runs, **stopped} for position in positions]
    for name in dict.fromkeys(subscription.owner for subscription in project.indexes):
        positions = _positions(project, networks, name, index=True)
        rows += [{"workflow": None, "contract": name, **each, **_NO_RUNS} for each in positions]
    exports = (export_row(project, status, account.problems) for status in account.exports)
    rows += [{"workflow": None, "contract": None, **each, **_NO_RUNS} for each in exports]
    return [_with_problems(row | {"export": row.get("export")}, account.problems, rows) for row in rows]


def export_row(project: Project, status: ExportStatus, problems: list[Problem]) -> Row:
    """`cursor` is the last block written, and `lag` counts only blocks that are deep enough for the export."""
    state, problem = _state_of_export(project, status)
    failure = next((each.cause for each in problems if each.name == status.problem_name), None)
    return {
        "export": status.export.name,
        "destination": project.redactor.text(str(status.export.destination)),
        "network": status.network.name,
        "cursor": status.written,
        "head": status.network.head,
        "lag": status.lag_blocks,
        "state": "failing" if failure and not status.stopped else state.value,
        "problem": failure or problem,
        "stalled": state in (NetworkState.STALLED, NetworkState.HALTED),
    }


def _state_of_export(project: Project, status: ExportStatus) -> tuple[NetworkState, str | None]:
    if status.stopped:
        return NetworkState.HALTED, status.stopped
    if status.finished:
        return NetworkState.FINISHED, None
    cursor = next(each for each in status.network.cursors if each.subscription.id == status.subscription.id)
    lags = (status.lag_blocks, status.network.lag_of(cursor))
    unfinished = replace(status.network, cursors=(replace(cursor, finished=False),))  # the sink finishes before it
    lag_blocks = None if None in lags else max(filter(None, lags), default=0)
    return state_of(unfinished, project.networks[status.network.name], lag_blocks)


def _with_problems(row: Row, problems: list[Problem], rows: list[Row]) -> Row:
    """Adds the problems of the row's workflow or network, and those that belong to no row in particular."""
    own = [each for each in problems if _concerns(each, row) or not any(_concerns(each, other) for other in rows)]
    row = row | {"problems": [problem.as_json() for problem in own]}
    if row["workflow"] and not row["problem"] and (failure := failure_of(row["workflow"], problems)):
        return row | {"state": "failing", "problem": failure.cause}
    return row


def _concerns(problem: Problem, row: Row) -> bool:
    if problem.workflow:
        return bool(problem.workflow == row["workflow"])
    return problem.network is not None and problem.network == row["network"]


def _positions(project: Project, networks: list[NetworkStatus], owner: str, *, index: bool) -> list[Row]:
    found = (_position(project, status, owner, index) for status in networks)
    return [position for position in found if position]


def _position(project: Project, status: NetworkStatus, owner: str, index: bool) -> Row | None:
    """Returns the position of the owner's subscription that is furthest behind."""
    owned = [c for c in status.cursors if c.subscription.owner == owner]
    indexes = [c for c in owned if c.subscription in project.indexes]
    cursors = indexes if index else [c for c in owned if c.subscription.purpose is not Purpose.INDEX]
    if not cursors:
        return None
    last = min(cursors, key=lambda c: (c.finished, -1 if c.block_number is None else c.block_number))
    state, problem = state_of_cursors(status, project.networks[status.name], cursors)
    return {
        "network": status.name,
        "cursor": last.block_number,
        "head": status.head,
        "lag": status.lag_of(last),
        "state": state.value,
        "problem": problem,
        "stalled": state in (NetworkState.STALLED, NetworkState.HALTED),
    }
