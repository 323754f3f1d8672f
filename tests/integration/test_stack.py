import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import NewTopic

from rflow.clients.kafka import Kafka
from rflow.errors import PermanentError, TransientError
from rflow.ops.stack import Stack, programs
from rflow.schemas.project import KafkaSettings
from tests.harness import eventually
from tests.harness.services import sql

USER = """
import json, pathlib, sys
from rflow.ops.stack import Stack
with Stack(pathlib.Path(sys.argv[1])).use() as servers:
    print(json.dumps([servers.bootstrap, servers.database_url]), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def stack_in(cleanup):
    def make(project_folder):
        stack = Stack(project_folder / ".rflow")
        cleanup.callback(stack.down)
        return stack

    return make


@pytest.fixture
def stack(stack_in, tmp_path):
    return stack_in(tmp_path / "Zoë's project, with spaces" / ("long" * 30))


@pytest.fixture
def command(stack, cleanup):
    """Starts a process that uses the stack until its input is closed."""

    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return cleanup.enter_context(subprocess.Popen([sys.executable, "-c", USER, stack.folder], **pipes))

    return start


def addresses(process):
    return json.loads(process.stdout.readline())


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill9(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: all(map(gone, pids)))


def store(stack, bootstrap, database_url):
    async def produce():
        kafka = Kafka(stack.as_admin(KafkaSettings(bootstrap)), "")
        async with kafka.admin() as admin:
            await admin.create_topics([NewTopic("kept", 1, 1)])
        async with kafka.publisher() as publisher:
            await publisher.publish("kept", [(None, b"record", [])])

    asyncio.run(produce())
    sql(database_url, "CREATE TABLE kept AS SELECT 'row' AS value")


def stored(bootstrap, database_url):
    async def consume():
        async with AIOKafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest") as consumer:
            consumer.assign([TopicPartition("kept", 0)])
            return (await consumer.getone()).value

    return asyncio.run(consume()), sql(database_url, "TABLE kept")[0][0]


def test_commands_started_at_once_share_servers_and_the_last_to_leave_stops_them(stack, command):
    first, second = command(), command()
    shared = addresses(first)
    assert addresses(second) == shared
    pids = stack.pids()
    first.communicate()
    store(stack, *shared)
    with pytest.raises(PermanentError, match="Another rflow command is using"):
        stack.down()
    assert stack.pids() == pids
    second.communicate()
    assert stack.env() is None
    eventually(lambda: gone(pids["kafka"]) and gone(pids["postgres"]))


def test_servers_left_by_a_killed_command_are_adopted_and_killed_ones_are_replaced_with_their_data(stack, command):
    first = command()
    shared, pids = addresses(first), stack.pids()
    store(stack, *shared)
    kill9(first.pid)
    second = command()
    assert (addresses(second), stack.pids()) == (shared, pids)
    kill9(second.pid, *pids.values())
    with stack.use() as servers:
        assert [servers.bootstrap, servers.database_url] == shared
        assert stored(*shared) == (b"record", "row")
    assert stack.pids() == {}


def test_a_dead_broker_is_revived_at_its_address_and_a_frozen_one_is_left_alone(stack):
    with stack.use() as servers:
        store(stack, servers.bootstrap, servers.database_url)
        pids = stack.pids()
        os.kill(pids["kafka"], signal.SIGSTOP)
        assert stack.revive() == []
        kill9(pids["kafka"])
        assert stack.revive() == ["Kafka"]
        assert stack.pids()["postgres"] == pids["postgres"]
        assert stored(servers.bootstrap, servers.database_url) == (b"record", "row")
    assert (stack.revive(), stack.pids()) == ([], {})


@pytest.mark.long
def test_pinned_servers_outlive_their_users_and_follow_a_moved_folder(stack_in, tmp_path):
    before, after = stack_in(tmp_path / "before"), stack_in(tmp_path / "after")
    servers = before.up()
    with before.use(kafka=False):
        store(before, servers.bootstrap, servers.database_url)
    assert before.env() == servers
    old_pids = before.pids().values()
    (tmp_path / "before").rename(tmp_path / "after")
    with after.use() as moved:
        assert stored(moved.bootstrap, moved.database_url) == (b"record", "row")
    assert all(map(gone, old_pids))
    after.down()
    assert after.env() is None


def test_postgres_is_revived_though_a_backend_outlived_it(stack):
    with stack.use(kafka=False) as servers, psycopg.connect(servers.database_url) as connection:
        backend = connection.info.backend_pid
        os.kill(backend, signal.SIGSTOP)
        kill9(stack.pids()["postgres"])
        assert stack.revive() == ["Postgres"]
        assert gone(backend)
        assert sql(servers.database_url, "SELECT 1") == [(1,)]
        connection.close()


def test_a_copy_of_a_running_project_gets_a_server_of_its_own(stack, stack_in, tmp_path):
    with stack.use(kafka=False) as original:
        sql(original.database_url, "CREATE TABLE kept AS SELECT 1")
        shutil.copytree(stack.folder, tmp_path / "copy" / ".rflow")
        copy = stack_in(tmp_path / "copy")
        assert copy.env() is None
        copy.down()
        with copy.use(kafka=False) as copied:
            sql(copied.database_url, "DROP TABLE kept")
        assert sql(original.database_url, "TABLE kept") == [(1,)]


def test_a_pid_and_a_port_that_now_belong_to_another_program_are_left_alone(stack):
    with stack.use(kafka=False) as servers:
        port = urlsplit(servers.database_url).port
    record = stack.folder / "postgres" / "launch.json"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger, socket.create_server(("127.0.0.1", port)):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"pid": stranger.pid}))
        (stack.folder / "postgres" / "data" / "postmaster.pid").write_text(f"{stranger.pid}\n")
        with stack.use(kafka=False) as servers:
            assert urlsplit(servers.database_url).port != port
        assert stranger.poll() is None


def test_postgres_alone_is_private_durable_and_unprivileged_in_a_folder_only_its_owner_may_enter(stack_in, tmp_path):
    (tmp_path / "closed").mkdir(mode=0o700)
    stack = stack_in(tmp_path / "closed")
    with stack.use(kafka=False) as servers:
        assert (servers.bootstrap, list(stack.pids())) == (None, ["postgres"])
        assert 0 not in psutil.Process(stack.pids()["postgres"]).uids()
        settings = "SELECT current_setting('fsync'), current_setting('synchronous_commit'), getdatabaseencoding()"
        assert sql(servers.database_url, settings) == [("on", "on", "UTF8")]
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(servers.database_url, password="guess")
    assert (tmp_path / "closed").stat().st_mode & 0o777 == 0o700
    assert (stack.folder / "postgres" / "password").stat().st_mode & 0o777 == 0o600


def test_a_server_that_cannot_start_says_why(stack):
    with stack.use(kafka=False):
        (stack.folder / "postgres" / "data" / "PG_VERSION").write_text("9.6\n")
    with pytest.raises(TransientError, match=r"Postgres stopped as it started.*incompatible"), stack.use(kafka=False):
        pass


def test_a_folder_in_a_newer_format_is_refused(stack):
    stack.folder.mkdir(parents=True)
    (stack.folder / "format").write_text("2\n")
    with pytest.raises(PermanentError, match="has format 2"), stack.use():
        pass


def test_a_failed_install_names_its_log_and_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setenv("RFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RFLOW_CONDA_CHANNEL", (tmp_path / "no-such-channel").as_uri())
    for _ in range(2):
        with pytest.raises(PermanentError, match=r"Could not install Postgres.*install\.log"):
            programs.postgres()


def test_kafkas_own_tools_run_and_show_that_every_record_is_flushed(stack):
    with stack.use(postgres=False) as servers:
        options = ["--bootstrap-server", servers.bootstrap, "--describe", "--all", "--broker", "1"]
        settings = subprocess.check_output(programs.kafka_tool("kafka.admin.ConfigCommand", *options), text=True)
    assert " log.flush.interval.messages=1 " in settings
    assert (stack.folder / "kafka" / "password").read_text() not in settings
