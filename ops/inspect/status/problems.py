"""The one account of health, which `/readyz`, `ls`, the dashboard, the metrics and `health.notify` all read.

It has two sources. What a process meets, it notes with `rflow.runtime.health`, and its supervisor stores that in
`rflow.reporters`. What the database shows by itself is found here, so it is known also when no process runs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import msgspec

from rflow.clients.postgres import Connection, fetch_all, fetch_dicts, fetch_value, named_sql
from rflow.ops.inspect.status.exports import ExportStatus, read_exports
from rflow.ops.inspect.status.networks import NetworkStatus, read_networks
from rflow.ops.inspect.status.stalls import NetworkState, stalled_since, state_of
from rflow.schemas.project import Project
from rflow.sinks.payments import holds, pauses
from rflow.sinks.payments.pauses import Pause

SQL = named_sql(__file__)

DATABASE = "database"
KAFKA = "kafka"
CHANNEL = "channel "  # followed by the channel's name
LONGEST_CAUSE = 2000
ALIVE_SECONDS = 10  # a supervisor's problems count for this long after it last stored them
CURRENT_SECONDS = 3  # it stores them every second
EXPORT_STALL_SECONDS = 120


@dataclass(frozen=True)
class Problem:
    name: str  # stays the same while the problem lasts, however its cause is worded
    cause: str
    since: datetime
    network: str | None = None
    workflow: str | None = None
    starting: bool = False  # nothing has failed: a part is not at work yet
    explained_by: str | None = None  # the start of the names of problems that have this one as their effect

    def as_json(self) -> dict[str, Any]:
        named = {"name": self.name, "cause": self.cause, "since": self.since.isoformat()}
        return named | {"network": self.network, "workflow": self.workflow}


@dataclass(frozen=True)
class Reporter:
    """A row of `rflow.reporters`: one `rflow run`."""

    id: str
    roles: list[str]
    problems: list[Problem]
    started_at: datetime
    seen_at: datetime
    silent_seconds: float
    stopped: bool

    @property
    def is_alive(self) -> bool:
        return not self.stopped and self.silent_seconds < ALIVE_SECONDS

    @property
    def is_current(self) -> bool:
        return not self.stopped and self.silent_seconds < CURRENT_SECONDS


@dataclass(frozen=True)
class Account:
    now: datetime
    networks: list[NetworkStatus]
    reporters: list[Reporter]  # the longest-running first
    problems: list[Problem]
    pauses: list[Pause] = field(default_factory=list)  # a person asked for these, so they are not problems
    exports: list[ExportStatus] = field(default_factory=list)


async def read_account(
    conn: Connection, project: Project, *, without: str | None = None, of_workflows: list[Problem] | None = None
) -> Account:
    """`without` names a reporter whose problems are left out, because the caller knows them better.

    `of_workflows` is a recent result of `read_workflow_problems`, for a caller that asks often.
    """
    networks = await read_networks(conn, project, project.subscribed_networks)
    reporters = msgspec.convert(await fetch_dicts(conn, SQL["reporters"]), list[Reporter])
    [(now, read_only)] = await fetch_all(conn, SQL["server"])
    alive = [reporter for reporter in reporters if reporter.is_alive]
    exports = await read_exports(conn, project, networks)
    found = [
        *(problem for status in networks for problem in _of_network(project, status, alive)),
        *await _backlogs(conn, networks, now),
        *await _held_payments(conn, now),
        *(await read_workflow_problems(conn, project) if of_workflows is None else of_workflows),
        *(() if project.bounded else _missing_roles(project, reporters)),  # a bounded job's roles end one by one
        *(problem for reporter in alive if reporter.id != without for problem in reporter.problems),
        # These come last, so that the cause which an export's worker has reported is the one that is told.
        *(problem for status in exports for problem in problems_of_export(status, alive)),
    ]
    if read_only and reporters and not any(reporter.is_current for reporter in reporters):
        found.append(Problem(DATABASE, "the database is read-only", max(each.seen_at for each in reporters)))
    problems = merged(masked(project, problem) for problem in found)
    return Account(now, networks, reporters, problems, await pauses.standing(conn), exports)


def merged(problems: Iterable[Problem]) -> list[Problem]:
    """One problem for each name, oldest first. It has the earliest start, and the first cause that is a failure."""
    by_name: dict[str, Problem] = {}
    for problem in sorted(problems, key=lambda each: each.starting):
        first = by_name.setdefault(problem.name, problem)
        by_name[problem.name] = replace(first, since=min(first.since, problem.since))
    return sorted(by_name.values(), key=lambda problem: (problem.since, problem.name))


def masked(project: Project, problem: Problem) -> Problem:
    cause = project.redactor.text(problem.cause)[:LONGEST_CAUSE]
    return replace(problem, cause=cause.replace("\0", "").encode(errors="replace").decode())


def network_problem_name(network: str) -> str:
    return f"network/{network}"


def _of_network(project: Project, status: NetworkStatus, alive: list[Reporter]) -> Iterator[Problem]:
    name = status.name
    state, reason = state_of(status, project.networks[name], status.lag_blocks)
    since = stalled_since(status)
    if state is NetworkState.NOT_STARTED and alive:
        reason = "no indexer is running"
        since = alive[0].started_at
    if reason:
        yield Problem(network_problem_name(name), f"{name} is {state}: {reason}", since, name, explained_by=KAFKA)
    if stuck := dict.fromkeys(cursor.problem for cursor in status.cursors if cursor.problem):
        yield Problem(f"catchup/{name}", "; ".join(stuck), status.now, name, explained_by=network_problem_name(name))


def problems_of_export(status: ExportStatus, alive: list[Reporter]) -> Iterator[Problem]:
    network = status.network
    if status.stopped:
        yield Problem(status.problem_name, status.stopped, status.stopped_at or network.now, network.name)
    elif status.moved_at and status.lag_blocks != 0 and (sinks := [each for each in alive if "sinks" in each.roles]):
        since = max(status.moved_at, sinks[0].started_at)
        if (network.now - since).total_seconds() > EXPORT_STALL_SECONDS:
            behind = f", and is {status.lag_blocks:,} blocks behind" if status.lag_blocks else ""
            cause = f"export {status.export.name} is not advancing on {network.name}{behind}"
            stalled = network_problem_name(network.name)
            yield Problem(status.problem_name, cause, since, network.name, explained_by=stalled)


async def _backlogs(conn: Connection, networks: list[NetworkStatus], now: datetime) -> list[Problem]:
    behind = {c.subscription.owner: c.backlog for status in networks for c in status.cursors if c.backlog}
    began = dict(await fetch_all(conn, SQL["backlogs"])) if behind else {}
    return [Problem(f"backlog/{name}", cause, began.get(name, now), workflow=name) for name, cause in behind.items()]


async def _held_payments(conn: Connection, now: datetime) -> list[Problem]:
    if not (standing := await holds.standing(conn)):
        return []
    since = await fetch_value(conn, SQL["held_since"], [[hold.target for hold in standing]])
    return [Problem(holds.PROBLEM, "; ".join(map(str, standing)), since or now)]


async def read_workflow_problems(conn: Connection, project: Project) -> list[Problem]:
    """Each statement whose name starts with `problem_` gives rows with the fields of `Problem`."""
    params = {"workflows": list(project.workflows)}
    statements = [sql for name, sql in SQL.items() if name.startswith("problem_")]
    return [Problem(**row) for sql in statements for row in await fetch_dicts(conn, sql, params)]


def _roles_with_work(project: Project) -> set[str]:
    """Leaves out the indexer, whose absence shows on each network."""
    workflows = project.workflows.values()
    work = {
        "sinks": project.subscribed_networks,
        "streams": any(workflow.polls or workflow.trigger.stateful for workflow in workflows),
        "runner": workflows,
    }
    return {role for role, has_work in work.items() if has_work}


def _missing_roles(project: Project, reporters: list[Reporter]) -> Iterator[Problem]:
    """A role that has work but no process while others run, whether its last has gone or it never had one."""
    alive = [reporter for reporter in reporters if reporter.is_alive]
    covered = {role for reporter in alive for role in reporter.roles}
    last_seen = {role: each.seen_at for each in sorted(reporters, key=lambda r: r.seen_at) for role in each.roles}
    for role in _roles_with_work(project) - covered if alive else ():
        since = last_seen.get(role, alive[0].started_at)
        yield Problem(f"role/{role}", f"no process with the {role} role reaches the database", since)
