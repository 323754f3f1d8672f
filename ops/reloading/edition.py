"""A project as one process has loaded it, and everything that is checked and created before it is put to work."""

import asyncio
import os
from dataclasses import dataclass, field, replace
from functools import cached_property

from rflow.clients.reader import check_reader
from rflow.errors import UserError
from rflow.ops import logs
from rflow.ops.kinds import load_project
from rflow.ops.lists.sources import Readings, first_reading
from rflow.ops.reloading.generations import Generation
from rflow.ops.reloading.outline import Outline
from rflow.ops.reloading.requests import ReloadRequest
from rflow.ops.services import Services, with_servers_of
from rflow.schemas.project import Project
from rflow.sinks.runner.edits import with_earlier_definitions


@dataclass(frozen=True)
class Edition:
    project: Project  # with the addresses of its embedded servers
    outline: Outline
    worked: Project  # for the workers: it also watches what runs from before an edit wait for
    newest: Generation  # as last read; it is another's while this process stands by
    allow_past_payments: bool = False
    request: ReloadRequest | None = None  # to be answered once the workers have started
    previous: "Edition | None" = None  # to go back to if a worker refuses this one as it starts
    readings: Readings = field(default_factory=dict)  # of its lists' sources, made as it was loaded

    @cached_property
    def stands_by(self) -> bool:
        return self.newest.digest != self.outline.digest

    def under(self, newest: Generation) -> "Edition":
        """The same project, to be started afresh now that `newest` has changed. It stands by if that is another's."""
        return replace(self, newest=newest, allow_past_payments=False, request=None, previous=None)


async def load_again(as_loaded: Project, running: Project) -> Project:
    """Reads the project's files. `as_loaded` is the project at the start, without its embedded servers."""
    project = await asyncio.to_thread(load_project, as_loaded.path, os.environ)
    for key, value in _fixed_settings(project).items():
        if value != _fixed_settings(as_loaded)[key]:
            raise UserError(f"`{key}` has changed, which takes a restart")
    project = with_servers_of(running, project)
    logs.also_redact(project.redactor)
    for name, changing in project.lists.items():
        if name in running.lists:
            changing.history = running.lists[name].history  # a million entries take seconds to load
    return project


def _fixed_settings(project: Project) -> dict[str, object]:
    kafka = project.kafka
    return {"name": project.name, "database": project.database_url, "kafka": (kafka.bootstrap, kafka.tls, kafka.sasl)}


async def prepare(services: Services, clock_ahead_seconds: float) -> Project:
    """Returns the project for the workers. It changes nothing that a generation at work would notice."""
    if any(workflow.runs_sql for workflow in services.project.workflows.values()):
        await check_reader(services.database)
    await first_reading(services.project, services.database)
    async with services.database.connection() as conn:
        worked = await with_earlier_definitions(conn, services.project)
    await services.kafka.create_topics(worked.subscribed_networks)
    await services.kafka.check_topics(worked.subscribed_networks, clock_ahead_seconds)
    await services.kafka.widen_matches()
    return worked
