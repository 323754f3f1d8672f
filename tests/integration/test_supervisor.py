"""`rflow run` as a process tree: how it starts, what it serves, what it survives and how it ends."""

import json
import os
import pty
import re
import signal
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Proxy, eventually
from tests.harness.project import COMMAND


class Chain:
    def __init__(self, node):
        self.node, self.url, self.token = node, node.url, node.deploy("Token")

    def mint(self, value):
        self.node.send(self.token, "mint", self.node.accounts[0], value)


@pytest.fixture
def chain(anvil):
    return Chain(anvil())


def config(webhook, *, trigger="", network="", **chains):
    """One workflow for each chain, named as its network is."""
    networks = "".join(
        f"\n  {name}: {{ chain_id: {chain.node.chain_id}, rpc: '{chain.url}', poll_interval: 100ms, {network} }}"
        for name, chain in chains.items()
    )
    workflows = "".join(
        f"\n  {name}:\n    trigger: {{ event: {{ contract: Token, name: Transfer, network: {name}, start_block: 0, "
        f"{trigger} }} }}\n"
        f"    steps: [{{ notify: {{ channel: hook, message: '{name} ${{{{ trigger.args.value }}}}' }} }}]"
        for name in chains
    )
    addresses = ", ".join(f"{name}: '{chain.token}'" for name, chain in chains.items())
    return (
        f"networks:{networks}\ncontracts: {{ Token: {{ abi: erc20, address: {{ {addresses} }} }} }}\n"
        f"channels: {{ hook: {{ webhook: '{webhook.url}' }} }}\nworkflows:{workflows}\n"
    )


def served_at(process):
    process.wait_for_log("serving on")
    return re.search(r"serving on (\S+)", process.log)[1]


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def metric(url, name, **labels):
    families = text_string_to_metric_families(get(f"{url}/metrics")[1])
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def workers_of(process):
    """In the order of their forks, also if the pids have wrapped."""
    return sorted(psutil.Process(process.pid).children(), key=lambda worker: (worker.pid < process.pid, worker.pid))


def is_gone(worker):
    with suppress(psutil.NoSuchProcess):
        return worker.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.long
def test_a_bounded_job_ends_by_itself_also_one_role_at_a_time(project, chain, webhook):
    chain.mint(1)
    chain.mint(2)
    made = project(config(webhook, trigger=f"end_block: {chain.node.head}", a=chain))
    made.run("run", "--role", "indexer", check=True)
    made.run("run", "--role", "sinks,streams", check=True)
    assert [run["status"] for run in made.json("runs")] == ["pending", "pending"]
    made.run("run", "--role", "runner", check=True)
    assert sorted(webhook.messages) == ["a 1", "a 2"]

    chain.mint(3)
    made.rewrite(config(webhook, trigger=f"end_block: {chain.node.head}", a=chain))
    made.run("run", check=True)
    assert sorted(webhook.messages) == ["a 1", "a 2", "a 3"]
    (row,) = made.json("ls")
    assert (row["cursor"], row["lag"], row["state"], row["runs"]) == (chain.node.head, 0, "finished", 3)


def test_health_and_metrics_are_served_until_sigterm(project, chain, webhook):
    running = project(config(webhook, a=chain)).start("run", "--http", "127.0.0.1:0")
    url = served_at(running)
    running.wait_for_log("ready")
    chain.mint(1)
    eventually(lambda: metric(url, "rflow_runs", workflow="a", status="succeeded") == 1)
    eventually(lambda: metric(url, "rflow_block_to_run_seconds_count") == 1)
    eventually(lambda: metric(url, "rflow_matched_block", network="a") == chain.node.head)
    eventually(lambda: metric(url, "rflow_consumer_lag") == metric(url, "rflow_lag_blocks") == 0)
    assert metric(url, "rflow_rpc_calls_total", network="a") > 0
    assert [get(f"{url}/{probe}")[0] for probe in ("healthz", "readyz")] == [200, 200]
    assert get(f"{url}/metrics", Host="example.org")[0] == 403
    workers = workers_of(running)
    assert running.stop() == 0
    assert all(map(is_gone, workers)) and " error " not in running.log and "Traceback" not in running.log


def test_a_dead_node_is_named_without_its_key_and_a_token_guards_the_details(project, chain, webhook):
    chain.node.stop()
    chain.url += "/v2/the-providers-key"
    made = project(config(webhook, a=chain), env={"RFLOW_HTTP_TOKEN": "sesame"})
    running = made.start("run", "--http", "127.0.0.1:0")
    url, host = served_at(running), urlsplit(chain.url).netloc
    eventually(lambda: host in get(f"{url}/readyz", Authorization="Bearer sesame")[1])
    status, body = get(f"{url}/readyz")
    assert (status, json.loads(body)) == (503, {"ok": False})
    assert [get(f"{url}/metrics", Authorization=f"Bearer {token}")[0] for token in ("sesame", "oats")] == [200, 401]
    assert running.log.count(host) == 1 and "the-providers-key" not in running.log + made.run("ls").stdout


@pytest.mark.parametrize("server", ["database", "Kafka broker"])
def test_a_server_that_is_away_at_the_start_is_one_line_and_status_1(project, chain, webhook, proxy, server):
    made = project(config(webhook, a=chain))
    name = "RFLOW_DATABASE_URL" if server == "database" else "RFLOW_KAFKA"
    line = proxy(made.env[name])
    line.cut()
    result = made.run("run", env={name: line.url})
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"the {server} at {line.address}" in result.stderr
    assert urlsplit(made.database_url).password not in result.stderr


def test_dead_and_frozen_workers_are_replaced_on_the_project_as_it_was_loaded(project, chain, webhook):
    made = project(config(webhook, a=chain))
    running = made.start()
    running.wait_for_log("ready")
    made.write("rflow.yaml", "no longer: [valid")
    indexer, sinks, runner = workers_of(running)
    sinks.kill()
    runner.terminate()
    indexer.suspend()
    chain.mint(1)
    eventually(lambda: webhook.messages == ["a 1"])
    assert "the indexer worker was frozen" in running.log

    workers = workers_of(running)
    workers[0].suspend()
    os.kill(running.pid, signal.SIGKILL)
    eventually(lambda: all(map(is_gone, workers)))


def test_a_stalled_network_holds_up_no_other_and_sends_two_messages(project, anvil, webhook, cleanup):
    a, b = Chain(anvil(1001, 0.5)), Chain(anvil(1002, 0.5))
    line = cleanup.enter_context(Proxy(b.url))
    b.url = line.url
    made = project(config(webhook, network="stall: { after: 15s, notify: hook }", a=a, b=b))
    first, second = made.start(), made.start("run", "--http", "off", "--role", "runner")
    first.wait_for_log("ready")

    def alerts():
        return [message for message in webhook.messages if message.startswith(f"{made.name}: b ")]

    line.cut()
    a.mint(1)
    eventually(lambda: "a 1" in webhook.messages and alerts())
    rows = {row["network"]: row for row in made.json("ls")}
    assert (rows["a"]["stalled"], rows["b"]["stalled"]) == (False, True) and line.address in rows["b"]["problem"]
    assert second.stop() == 0
    made.start("run", "--http", "off", "--role", "runner").wait_for_log("ready")
    line.restore()
    eventually(lambda: "recovered" in alerts()[-1])
    assert len(alerts()) == 2 and "has stalled" in alerts()[0]


@pytest.mark.parametrize("fault", ["cut", "freeze"])
def test_a_database_that_stays_away_is_a_stall_too(project, anvil, webhook, proxy, fault):
    chain = Chain(anvil(1001, 0.5))
    made = project(config(webhook, network="stall: { after: 15s, notify: hook }", a=chain))
    line = proxy(made.database_url)
    made.env["RFLOW_DATABASE_URL"] = line.url
    running = made.start("run", "--http", "127.0.0.1:0")
    running.wait_for_log("ready")
    getattr(line, fault)()
    eventually(lambda: webhook.messages and f"{line.address} is unavailable" in get(f"{served_at(running)}/readyz")[1])
    chain.mint(1)
    line.restore()
    eventually(lambda: "a 1" in webhook.messages and any("recovered" in message for message in webhook.messages))
    stalled, recovered = (message for message in webhook.messages if message != "a 1")
    assert stalled.startswith(f"{made.name}: a has stalled: the database at {line.address} is unavailable: ")
    assert recovered.startswith(f"{made.name}: a has recovered")


def test_when_every_network_has_halted_the_reason_is_sent_and_the_status_is_1(project, chain, webhook):
    chain.mint(1)
    text = config(webhook, trigger="end_block: 2", network="stall: { after: 1h, notify: hook }", a=chain)
    made = project(text)
    made.run("run", "--role", "indexer", check=True)
    made.rewrite(text.replace("31337", "31338").replace("end_block: 2", "end_block: 3"))
    result = made.run("run", "--role", "indexer")
    assert result.returncode == 1 and "error: a has halted" in result.stderr
    assert ["31338" in message for message in webhook.messages] == [True]
    made.rewrite(text)
    made.run("run", check=True)
    assert "a 1" in webhook.messages


def test_a_backfill_draws_a_bar_on_a_terminal_and_ctrl_c_stops_it(project, chain, webhook):
    chain.node.mine(100)
    made = project(config(webhook, a=chain))
    screen, terminal = pty.openpty()
    words = [COMMAND, "run", "--http", "off", "--role", "indexer"]
    running = subprocess.Popen(words, cwd=made.folder, env=made.env | {"TERM": "xterm"}, stderr=terminal)
    os.close(terminal)
    try:
        shown = b""
        while b"blocks to go" not in shown:
            shown += os.read(screen, 4096)
        assert b"catching up" not in shown
        running.send_signal(signal.SIGINT)
        assert running.wait(60) == 0
    finally:
        running.kill()
        os.close(screen)


@pytest.mark.long
def test_two_commands_share_the_embedded_servers_and_a_broker_that_is_away_costs_nothing(project, chain, webhook):
    made = project(config(webhook, a=chain), embedded=True)
    runs = [made.start("run", "--role", roles) for roles in ("indexer", "sinks,streams,runner")]
    for running in runs:
        running.wait_for_log("ready", timeout=240)
    pids, url = made.stack.pids(), served_at(runs[0])
    assert url != served_at(runs[1])
    started = [child for running in runs for child in workers_of(running) if child.name() in ("java", "postgres")]
    assert sorted(server.pid for server in started) == sorted(pids.values())
    assert "export RFLOW_KAFKA=127.0.0.1:" in made.run("stack", "env").stdout

    os.kill(pids["kafka"], signal.SIGSTOP)
    try:
        chain.mint(1)
        time.sleep(30)
        eventually(lambda: "Kafka broker" in get(f"{url}/readyz")[1])
    finally:
        os.kill(pids["kafka"], signal.SIGKILL)
    chain.mint(2)
    eventually(lambda: sorted(webhook.messages) == ["a 1", "a 2"], timeout=120)
    assert not any("starting another" in running.log for running in runs)
    assert [running.stop() for running in runs] == [0, 0]
    assert made.stack.pids() == {}
