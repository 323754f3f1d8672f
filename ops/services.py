"""A project's database and broker, whether the user named them or rflow runs them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from rflow.clients.postgres import Database
from rflow.ops import logs
from rflow.ops.stack import Stack
from rflow.schemas.project import KafkaSettings, Project

if TYPE_CHECKING:
    from rflow.clients.kafka import Kafka

T = TypeVar("T")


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
    embedded_kafka = kafka and (not project.kafka.bootstrap or stack.has_outdated_broker_at(project.kafka.bootstrap))
    with stack.use(kafka=embedded_kafka, postgres=not project.database_url) as servers:
        settings = replace(project.kafka, bootstrap=servers.bootstrap or project.kafka.bootstrap)
        admin = _as_admin(settings, stack) if kafka else None
        passwords = [urlsplit(servers.database_url or "").password, admin.sasl.password if admin and admin.sasl else ""]
        redactor = project.redactor.including([password or "" for password in passwords])
        logs.redact_with(redactor)
        database_url = project.database_url or servers.database_url
        yield replace(project, kafka=admin or settings, database_url=database_url, redactor=redactor)


def with_servers_of(running: Project, project: Project) -> Project:
    """Gives a reloaded project the addresses and logins that `addressed` found for the running one."""
    login = running.kafka.sasl
    kafka = replace(project.kafka, bootstrap=running.kafka.bootstrap, tls=running.kafka.tls, sasl=login)
    embedded_password = "" if project.database_url else urlsplit(running.database_url or "").password
    redactor = project.redactor.including([embedded_password or "", login.password if login else ""])
    return replace(project, kafka=kafka, database_url=running.database_url, redactor=redactor)


def _as_admin(settings: KafkaSettings, own: Stack) -> KafkaSettings | None:
    """If the settings name an embedded broker's address for readers, the address and login with which rflow writes."""
    return own.as_admin(settings) or (Stack(settings.stack).as_admin(settings) if settings.stack else None)


def database_of(project: Project, size: int = 10, fence: tuple[str, str] | None = None) -> Database:
    assert project.database_url is not None, "the project has been through `addressed`"
    return Database(project.database_url, size, fence)


@asynccontextmanager
async def connected(project: Project) -> AsyncIterator[Services]:
    database = database_of(project)
    await database.migrate(project.name)
    async with database:
        yield Services(project, database)


def run_connected(project: Project, work: Callable[[Services], Awaitable[T]], *, kafka: bool = False) -> T:
    """Runs `work` with the migrated database, and the broker if asked. Embedded servers run for that long."""

    async def connect_and_work(project: Project) -> T:
        async with connected(project) as services:
            return await work(services)

    with addressed(project, kafka=kafka) as complete:
        return asyncio.run(connect_and_work(complete))
