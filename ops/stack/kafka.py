"""The embedded Kafka: one process that is both broker and KRaft controller, on loopback only.

Its ports are, in order, the readers', the controller's and rflow's own. `kafka_access` says who may do what on each.
"""

import os
import re
import secrets
import shutil
import signal
import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rflow.errors import PermanentError, TransientError
from rflow.ops.stack import kafka_access, programs
from rflow.ops.stack.files import publish, write_private
from rflow.ops.stack.server import HOST, Launch, Server
from rflow.schemas.project import KafkaSettings, Sasl

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    # Kafka counts on replicas in place of fsync. With none, a power loss could leave a cursor ahead of its topic.
    "log.flush.interval.messages": 1,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # Retention frees whole segments, and a start after a crash reads the last one again.
    "log.segment.bytes": 128 << 20,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # A broker that was killed cannot register again until its old session has run out.
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 500,
    # The only voter has nobody to wait for.
    "controller.quorum.election.timeout.ms": 200,
    "controller.quorum.election.backoff.max.ms": 200,
}
LOGGING = {
    "appender.file.type": "RollingFile",
    "appender.file.name": "file",
    "appender.file.fileName": "log/kafka.log",
    "appender.file.filePattern": "log/kafka.log.%i",
    "appender.file.layout.type": "PatternLayout",
    "appender.file.layout.pattern": "%d %p %m (%c{1})%n",
    "appender.file.policy.type": "SizeBasedTriggeringPolicy",
    "appender.file.policy.size": "10MB",
    "appender.file.strategy.type": "DefaultRolloverStrategy",
    "appender.file.strategy.max": 2,
    "rootLogger.level": "WARN",
    "rootLogger.appenderRef.file.ref": "file",
}
# Metadata, version 8, with no client id and for no topics. It asks what the client may do to the cluster.
METADATA_REQUEST = struct.pack(">ihhihi???", 17, 3, 8, 0, -1, 0, False, True, False)
BROKER_COUNT = slice(8, 12)
CLUSTER_RIGHTS = slice(-4, None)


class EmbeddedKafka(Server):
    name = "Kafka"
    port_count = 3
    folder_mode = 0o700
    stop_signal = signal.SIGTERM

    @property
    def _password_file(self) -> Path:
        return self.folder / "password"

    def install(self) -> None:
        programs.kafka_java()

    def address(self, port: int) -> str:
        return f"{HOST}:{port}"

    def as_admin(self, settings: KafkaSettings) -> KafkaSettings | None:
        """The settings with rflow's own port and login, if they name this broker's port for readers."""
        launch = self._launch_at(settings.bootstrap)
        if launch is None or self._outdated(launch):
            return None
        login = Sasl(kafka_access.MECHANISM, kafka_access.ADMIN, self._password())
        return replace(settings, bootstrap=self.address(launch.ports[2]), sasl=login)

    def is_outdated_at(self, bootstrap: str | None) -> bool:
        """Whether this broker runs at the address as an earlier rflow started it, open to every writer."""
        launch = self._launch_at(bootstrap)
        return launch is not None and self._outdated(launch) and self._running() is not None

    def _launch_at(self, bootstrap: str | None) -> Launch | None:
        try:
            launch = self._last_launch()
        except OSError:  # A stack that cannot be read, such as another user's, gives no right to write.
            return None
        if launch and bootstrap in (self.address(launch.ports[0]), f"localhost:{launch.ports[0]}"):
            return launch
        return None

    def answers(self, port: int) -> bool:
        """Whether the broker serves readers. If it is up and lacks the readers' ACLs, they are added."""
        try:
            with socket.create_connection((HOST, port), timeout=2) as connection, connection.makefile("rb") as replies:
                connection.sendall(METADATA_REQUEST)
                reply = replies.read(min(int.from_bytes(replies.read(4)), 4096))
        except OSError:
            return False
        if int.from_bytes(reply[BROKER_COUNT]) != 1 or self._cluster_id() not in reply:
            return False
        if int.from_bytes(reply[CLUSTER_RIGHTS]) >> kafka_access.Operation.DESCRIBE & 1:
            return True
        if admin := self.as_admin(KafkaSettings(self.address(port))):
            with suppress(TransientError):  # The caller asks again.
                kafka_access.let_readers_in(admin)
        return False

    def prepare(self, launch: Launch, run: Callable[[list[str]], None]) -> list[str]:
        _write_properties(self.folder / "log4j2.properties", LOGGING)
        if not self._password_file.exists():
            write_private(self._password_file, secrets.token_hex(16))
        client = kafka_access.client_properties(self.address(launch.ports[2]), self._password())
        _write_properties(self.folder / "admin.properties", client)
        if not self.data.exists():
            self._create(launch, run)
        self._configure(launch, self.data)
        flags = ["-Xms128m", "-Xmx768m", "-XX:+ExitOnOutOfMemoryError", "-Dlog4j2.configurationFile=log4j2.properties"]
        return [*programs.kafka_java(), *flags, f"-Dlaunch={launch.tag}", "kafka.Kafka", "server.properties"]

    def _create(self, launch: Launch, run: Callable[[list[str]], None]) -> None:
        draft = self.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        self._configure(launch, draft)
        cluster_id = f"{secrets.token_hex(11)[:21]}A"  # 16 bytes in base64, never starting with a dash.
        run(programs.kafka_tool("kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "server.properties"))
        for file in filter(Path.is_file, draft.rglob("*")):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        publish(draft, self.data)

    def _configure(self, launch: Launch, data: Path) -> None:
        readers, controller, admin = map(self.address, launch.ports)
        access = kafka_access.broker_properties(readers, controller, admin, self._password())
        places = {
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": data.name,  # Relative, since a comma in the project's path would split it.
        }
        _write_properties(self.folder / "server.properties", SETTINGS | access | places)

    def _password(self) -> str:
        try:
            return self._password_file.read_text().strip()
        except FileNotFoundError:
            raise PermanentError(
                f"The embedded Kafka's password is gone from {self._password_file}. "
                "After `rflow stack down`, the next start makes a new one."
            ) from None

    def _cluster_id(self) -> bytes:
        identity = self.data / "meta.properties"
        if not identity.exists() or not (found := re.search(rb"^cluster\.id=(\S+)", identity.read_bytes(), re.M)):
            raise PermanentError(f"The embedded Kafka's data is damaged: {identity} names no cluster.")
        return found[1]


def _write_properties(path: Path, properties: Mapping[str, object]) -> None:
    write_private(path, "".join(f"{name}={value}\n" for name, value in properties.items()))
