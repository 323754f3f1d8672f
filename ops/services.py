"""A project's database and broker, whether the user named them or rflow runs them."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from rflow.clients.postgres import Database
from rflow.ops import logs
from rflow.ops.stack import Stack
from rflow.schemas.project import Project

if TYPE_CHECKING:
    from rflow.clients.kafka import Kafka


@dataclass(frozen=True)
class Services:
    project: Project  # with the addresses of its embedded servers
    database: Database

    @cached_property
    def kafka(self) -> "Kafka":
        from rflow.clients.kafka import Kafka  # most commands need no broker, and are spared the import

        return Kafka(self.project.kafka, self.project.name)


@contextmanager
def addressed(project: Project, *, kafka: bool, stack: Stack | None = None) -> Iterator[Project]:
    """Starts or adopts the embedded servers that are needed, and yields the project with their addresses."""
    stack = stack or Stack(project.state_folder)
    with stack.use(kafka=kafka and not project.kafka.bootstrap, postgres=not project.database_url) as servers:
        redactor = project.redactor.including([urlsplit(servers.database_url or "").password or ""])
        logs.redact_with(redactor)
        yield replace(
            project,
            kafka=replace(project.kafka, bootstrap=project.kafka.bootstrap or servers.bootstrap),
            database_url=project.database_url or servers.database_url,
            redactor=redactor,
        )


def database_of(project: Project, size: int = 10) -> Database:
    assert project.database_url is not None, "the project has been through `addressed`"
    return Database(project.database_url, size)


@asynccontextmanager
async def connected(project: Project) -> AsyncIterator[Services]:
    database = database_of(project)
    await database.migrate(project.name)
    async with database:
        yield Services(project, database)
