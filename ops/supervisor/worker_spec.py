"""What one `rflow run` is to do, and how that is divided among its worker processes.

The pool sizes keep one or two workers of each kind within 30 Postgres connections, however many networks there are.
`docs/operations.md` has the sum.
"""

import os
import sys
from dataclasses import dataclass, replace
from enum import StrEnum
from importlib import import_module

from rflow.ops.reloading import generations
from rflow.schemas.project import Project
from rflow.schemas.records import Topics


class Role(StrEnum):
    """In the order in which an event passes through them."""

    INDEXER = "indexer"
    SINKS = "sinks"
    STREAMS = "streams"
    RUNNER = "runner"


PROCESSES = ({Role.INDEXER}, {Role.SINKS, Role.STREAMS}, {Role.RUNNER})
MODULES = {
    Role.INDEXER: ("rflow.indexer.service",),
    Role.SINKS: ("rflow.sinks.claims.outbox", "rflow.sinks.claims.sink", "rflow.sinks.retention"),
    Role.STREAMS: (
        "rflow.sinks.claims.for_streams",
        "rflow.streams.polling.poller",
        "rflow.streams.runtime.operator_agent",
    ),
    Role.RUNNER: ("rflow.sinks.runner",),
}
# The roles that run once for each network. Their components report health as `indexer/NAME` and `sink/NAME`.
NETWORK_COMPONENTS = {Role.INDEXER: "indexer", Role.SINKS: "sink"}

MOST_DEFAULT_WORKERS = 8  # with more, one machine would use most of Postgres's default of 100 connections
SUPERVISOR_CONNECTIONS = 3
RUNNER_CONNECTIONS = 7
POLL_CONNECTIONS = 4
INDEXER_CONNECTIONS = 4  # this and the next are divided among a machine's workers
SINK_CONNECTIONS = 6
EXPORT_CONNECTIONS = 2
LEAST_CONNECTIONS = 2


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, MOST_DEFAULT_WORKERS)


@dataclass(frozen=True)
class WorkerSpec:
    roles: frozenset[Role]
    networks: tuple[str, ...]  # those that it may be given
    allow_past_payments: bool = False
    workers: int = 1  # how many processes of this machine share these roles
    stateful_workflows: int = 0
    number: int = 1  # which of them this is
    generation: str | None = None  # the digest of the project, by which a newer generation fences it
    exported: tuple[str, ...] = ()  # those of its networks that have exports
    exporting: bool = False  # this is the process of the sinks role that runs the exports, and nothing else

    @property
    def fence(self) -> tuple[str, str] | None:
        lock = generations.RUNNERS if Role.RUNNER in self.roles else generations.WORKERS
        return (self.generation, lock) if self.generation else None

    @property
    def name(self) -> str:
        if self.exporting:
            return "exports"
        roles = "+".join(role for role in Role if role in self.roles)
        return roles if self.workers == 1 else f"{roles} {self.number}"

    @property
    def pool_size(self) -> int:
        """The most connections that its pool may open."""
        if self.exporting:
            return EXPORT_CONNECTIONS
        if Role.RUNNER in self.roles:
            return RUNNER_CONNECTIONS
        total = INDEXER_CONNECTIONS if Role.INDEXER in self.roles else SINK_CONNECTIONS
        return max(LEAST_CONNECTIONS, total // self.workers)

    def topics_read(self, topics: Topics) -> list[str]:
        logs = [topics.logs(network) for network in self.networks if Role.SINKS in self.roles]
        return [*logs, topics.matches] if Role.STREAMS in self.roles else logs

    def by_process(self) -> list["WorkerSpec"]:
        """One spec for each process to fork. No role gets more processes than it has networks or workflows for."""
        wanted = self.roles if self.networks else self.roles - {Role.INDEXER}
        counts = {roles: self._processes_for(roles) for together in PROCESSES if (roles := wanted & together)}
        processes = [
            replace(self, roles=roles, workers=count, number=number)
            for roles, count in counts.items()
            for number in range(1, count + 1)
        ]
        if Role.SINKS in self.roles and self.exported:  # apart, so that converting rows delays no workflow
            processes.append(replace(self, roles=frozenset({Role.SINKS}), workers=1, exporting=True))
        return processes

    def _processes_for(self, roles: frozenset[Role]) -> int:
        networks = 0 if roles.isdisjoint(NETWORK_COMPONENTS) else len(self.networks)
        workflows = self.stateful_workflows if Role.STREAMS in roles else 0
        return max(1, min(self.workers, networks + workflows))


@dataclass(frozen=True)
class RunOptions:
    """The options of `rflow run`."""

    roles: frozenset[Role]
    networks: tuple[str, ...] | None  # None: all that the project has, also after a reload
    workers: int
    allow_past_payments: bool = False
    watch: bool = False

    def spec_for(self, project: Project, generation: str, allow_past_payments: bool) -> WorkerSpec:
        networks = [name for name in project.subscribed_networks if self.networks is None or name in self.networks]
        stateful = sum(workflow.trigger.stateful for workflow in project.workflows.values())
        exported = tuple(name for name in networks if any(export.on(name) for export in project.exports.values()))
        spec = WorkerSpec(self.roles, tuple(networks), allow_past_payments, self.workers, stateful)
        return replace(spec, generation=generation, exported=exported)

    def import_components(self) -> None:
        """Done once, before any fork, so that workers share the memory and a replacement starts at once."""
        for module in ("uvloop", *(module for role in self.roles for module in MODULES[role])):
            import_module(module)
