"""The embedded Kafka: one process that is both broker and KRaft controller, on loopback only."""

import os
import re
import secrets
import shutil
import signal
import socket
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

from rflow.ops.stack import programs
from rflow.ops.stack.files import publish
from rflow.ops.stack.server import HOST, Launch, Server
from rflow.schemas.errors import Failure

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    # Kafka counts on replicas in place of fsync. With none, a power loss could leave a cursor ahead of its topic.
    "log.flush.interval.messages": 1,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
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
# Metadata, version 4, with no client id and for no topics.
METADATA_REQUEST = struct.pack(">ihhihi?", 15, 3, 4, 0, -1, 0, False)
BROKER_COUNT = slice(8, 12)


class Kafka(Server):
    name = "Kafka"
    port_count = 2
    stop_signal = signal.SIGTERM

    def install(self) -> None:
        programs.kafka_java()

    def address(self, port: int) -> str:
        return f"{HOST}:{port}"

    def answers(self, port: int) -> bool:
        try:
            with socket.create_connection((HOST, port), timeout=2) as connection, connection.makefile("rb") as replies:
                connection.sendall(METADATA_REQUEST)
                reply = replies.read(min(int.from_bytes(replies.read(4)), 4096))
        except OSError:
            return False
        return int.from_bytes(reply[BROKER_COUNT]) == 1 and self._cluster_id() in reply

    def prepare(self, launch: Launch, run: Callable[[list[str]], None]) -> list[str]:
        _write_properties(self.folder / "log4j2.properties", LOGGING)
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
        broker, controller = map(self.address, launch.ports)
        places = {
            "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{broker}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": data.name,  # Relative, since a comma in the project's path would split it.
        }
        _write_properties(self.folder / "server.properties", SETTINGS | places)

    def _cluster_id(self) -> bytes:
        identity = self.data / "meta.properties"
        if not identity.exists() or not (found := re.search(rb"^cluster\.id=(\S+)", identity.read_bytes(), re.M)):
            raise Failure(f"The embedded Kafka's data is damaged: {identity} names no cluster.")
        return found[1]


def _write_properties(path: Path, properties: Mapping[str, object]) -> None:
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
