"""The servers that every side shares, and a fresh folder, database and webhook for each trial."""

import asyncio
import json
import os
import secrets
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
from psycopg.sql import SQL, Composed, Identifier

from rflow.clients.kafka import Kafka
from rflow.clients.postgres import named_sql
from rflow.errors import PermanentError
from rflow.ops.stack import Stack
from rflow.ops.supervisor.worker_spec import Role, WorkerSpec, default_workers
from rflow.schemas.project import KafkaSettings
from tests.bench.jobs import Job
from tests.bench.receiver import Receiver
from tests.bench.workload import Json, Workload

QUERIES = named_sql(__file__)
RFLOW = Path(sys.executable).with_name("rflow")
FOREIGN_SETTINGS = ("RFLOW_KAFKA", "RFLOW_DATABASE_URL", "ENVIO_")  # they could name servers that are not ours


@dataclass(frozen=True)
class Rig:
    folder: Path
    stack: Stack
    bootstrap: str
    database_url: str
    pids: dict[str, int]
    scale: float
    rounds: int
    with_envio: bool = True

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    @contextmanager
    def trial(self) -> Iterator["Trial"]:
        name = f"bench_{secrets.token_hex(4)}"
        (self.folder / name).mkdir()
        with psycopg.connect(self.database_url, autocommit=True) as admin, Receiver() as receiver:
            admin.execute(query("create_database", name=Identifier(name)))
            admin.execute(query("checkpoint"))
            yield Trial(self, name, self.folder / name, receiver)
            admin.execute(query("drop_database", name=Identifier(name)))
        asyncio.run(self._delete_topics(name))

    async def _delete_topics(self, project: str) -> None:
        settings = self.stack.as_admin(KafkaSettings(self.bootstrap))
        assert settings is not None, "the benchmarks' broker is an embedded one"
        async with Kafka(settings, project).admin() as admin:
            await admin.delete_topics([topic for topic in await admin.list_topics() if project in topic])


@dataclass(frozen=True)
class Trial:
    rig: Rig
    name: str
    folder: Path
    receiver: Receiver

    @property
    def database_url(self) -> str:
        return urlsplit(self.rig.database_url)._replace(path=f"/{self.name}").geturl()

    def start(self, command: Sequence[str | Path], stages: Sequence[str], node_pid: int, **env: str) -> Job:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(FOREIGN_SETTINGS)}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is not compiled anew at each start
        return Job(command, self.folder, inherited | env, stages, self.rig.pids | {"node": node_pid})

    def write_project(self, project: Json) -> None:
        document = {"name": self.name, "channels": {"hook": {"webhook": self.receiver.url}}, **project}
        (self.folder / "rflow.yaml").write_text(json.dumps(document, indent=1))

    def rflow(self, project: Json, node_pid: int, *, own_stack: bool = False) -> Job:
        self.write_project(project)
        broker = {"RFLOW_KAFKA": self.rig.bootstrap, "RFLOW_STACK": str(self.rig.stack.folder)}
        servers = {} if own_stack else broker | {"RFLOW_DATABASE_URL": self.database_url}
        stateful = sum("window" in each["trigger"] for each in project.get("workflows", {}).values())
        spec = WorkerSpec(frozenset(Role), tuple(project["networks"]), False, default_workers(), stateful)
        spec = replace(spec, exported=spec.networks if project.get("exports") else ())
        workers = sorted(spec.by_process(), key=lambda worker: Role.RUNNER in worker.roles)  # it is forked last
        stages = ["supervisor", *(worker.name.replace("+streams", "") for worker in workers)]
        return self.start([RFLOW, "run", "--http", "127.0.0.1:0"], stages, node_pid, **servers)

    def beside(self) -> "Trial":
        """The same project and servers with another folder, as on a second machine."""
        (folder := self.folder / "beside").mkdir()
        return replace(self, folder=folder)

    def check_rows(self, workload: Workload, tables: Iterable[Identifier]) -> None:
        with psycopg.connect(self.database_url) as conn:
            totals = [row for table in tables for row in conn.execute(query("totals", table=table))]
        expect("rows", sum(count for count, _ in totals), workload.logs)
        expect("as the sum of the values", sum(int(value) for _, value in totals), workload.value)

    def waiting_runs(self) -> int:
        with psycopg.connect(self.database_url) as conn:
            [(count,)] = conn.execute(query("count_waiting"))
        return int(count)

    def check_deliveries(self, count: int) -> None:
        expect("webhooks", self.receiver.count, count)
        expect("different run keys", len({delivery.run_key for delivery in self.receiver.deliveries()}), count)


def query(statement: str, /, **names: Identifier) -> Composed:
    return SQL(QUERIES[statement]).format(**names)


def transfer_tables(contracts: Iterable[str]) -> list[Identifier]:
    return [Identifier(f"rflow_indexer_rflow_idx_{name.lower()}", "transfer") for name in contracts]


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise PermanentError(f"found {found:,} {what}, and expected {wanted:,}")
