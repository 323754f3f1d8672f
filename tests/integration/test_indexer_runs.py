"""Whole runs on anvil that lean on the indexer: factories, endpoints, nodes that lack logs, and a chain reset."""

import json
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from rflow.ops.demo.chain import artifact_path
from tests.harness.listener import free_port
from tests.harness.projects import ALICE, BOB, notify, outlast_grace, project_text, reached, start_ready

KEY = "s3cr3t-api-key"
POOLS = f'abi: "{artifact_path("Pool")}", factory: {{ contract: Factory, event: PoolCreated }}'


@pytest.fixture
def gateway(chain, cleanup):
    """Stands before anvil. `gateway.on_logs(filter)` may give the fields of another answer to `eth_getLogs`."""
    made = SimpleNamespace(chain_id=chain.chain_id, on_logs=lambda wanted: None)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(body := self.rfile.read(int(self.headers["Content-Length"])))
            logs = isinstance(request, dict) and request["method"] == "eth_getLogs"
            if fields := logs and made.on_logs(request["params"][0]):
                answer = json.dumps({"id": request["id"], **fields}).encode()
            else:
                passed_on = urllib.request.Request(chain.url, body, {"Content-Type": "application/json"})
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(passed_on) as reply:
                    answer = reply.read()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    made.url = f"http://127.0.0.1:{server.server_port}/v2/{KEY}"
    return made


def workflow(name, extra="", contract="Token"):
    event, field = ("Swap", "amount0") if contract == "Pool" else ("Transfer", "value")
    said = f"{name} ${{{{ trigger.args.{field} }}}}"
    return f"""
        {name}:
          trigger: {{ event: {{ contract: {contract}, name: {event}, {extra} }} }}
          steps: {notify(said)}
          on_reorg: {notify("undone " + said)}
    """


def test_a_factory_added_to_a_running_network_catches_up_and_loses_an_orphaned_child(
    project, chain, webhook, eventually
):
    token, factory = chain.deploy("Token"), chain.deploy("Factory", chain.deploy("Pool"))
    contracts = {"Token": token, "Factory": factory, "Pool": POOLS}
    chain.send(factory, "createPoolAndSwap", ALICE, BOB, 1, 0)
    chain.mine(30)
    made = project(project_text(chain, webhook, {"Token": token}, workflow("mints"), "reorg_window: 8"))
    process = start_ready(made)
    eventually(lambda: reached(made, chain.head))
    assert process.stop() == 0

    chain.send(factory, "createPoolAndSwap", ALICE, BOB, 2, 0)
    chain.send(token, "mint", ALICE, 3)
    both = workflow("mints") + workflow("swaps", "start_block: earliest", "Pool")
    made.rewrite(project_text(chain, webhook, contracts, both, "reorg_window: 8"))
    start_ready(made)
    eventually(lambda: sorted(webhook.messages) == ["mints 3", "swaps 1", "swaps 2"])

    chain.send(factory, "createPoolAndSwap", ALICE, BOB, 4, 0)
    eventually(lambda: "swaps 4" in webhook.messages)
    chain.reorg(1)
    outlast_grace(made, chain)
    eventually(lambda: "undone swaps 4" in webhook.messages)
    assert made.sql("SELECT count(*) FROM rflow.children") == [(2,)]
    chain.send(factory, "createPoolAndSwap", ALICE, BOB, 5, 0)
    eventually(lambda: reached(made, chain.head))
    assert sorted(webhook.messages) == ["mints 3", "swaps 1", "swaps 2", "swaps 4", "swaps 5", "undone swaps 4"]


def test_a_websocket_wakes_a_slow_poller_and_a_lost_endpoint_fails_over(project, chain, webhook, proxy, eventually):
    token, first, second = chain.deploy("Token"), proxy(chain.url), proxy(chain.url)
    text = project_text(chain, webhook, {"Token": token}, workflow("mints"), f'ws: "{chain.ws}"')
    endpoints = json.dumps([f"{line.url}/?key={KEY}" for line in (first, second)])
    made = project(text.replace(f'"{chain.url}", poll_interval: 50ms', f"{endpoints}, poll_interval: 10m"))
    process = start_ready(made)
    for value, lost, other in ((1, first, second), (2, second, first)):
        other.restore()
        lost.cut()
        chain.send(token, "mint", ALICE, value)
        eventually(lambda: len(webhook.messages) == value)  # noqa: B023
    assert webhook.messages == ["mints 1", "mints 2"]
    assert KEY not in process.log


def test_a_log_left_out_is_found_after_a_crash_and_ls_names_a_pruned_catch_up(
    project, chain, gateway, webhook, eventually
):
    token = chain.deploy("Token")
    chain.send(token, "mint", ALICE, 1)
    chain.mine(70)
    live = workflow("head") + workflow("deep", "confirmations: 4")
    made = project(project_text(gateway, webhook, {"Token": token}, live))
    process = start_ready(made)
    gateway.on_logs = lambda wanted: {"result": []}
    chain.send(token, "mint", ALICE, 2)
    eventually(lambda: reached(made, chain.head))
    gateway.on_logs = lambda wanted: None
    chain.send(token, "mint", ALICE, 3)
    eventually(lambda: webhook.messages == ["head 3"] and reached(made, chain.head))
    process.kill9()

    pruned = {"error": {"code": -32000, "message": f"history has been pruned for /v2/{KEY}"}}
    gateway.on_logs = lambda wanted: pruned if wanted.get("fromBlock") == "0x1" else None
    made.rewrite(project_text(gateway, webhook, {"Token": token}, live + workflow("old", "start_block: 1")))
    chain.mine(4)
    made.start()
    eventually(lambda: reached(made, chain.head) and len(webhook.messages) == 4)
    assert sorted(webhook.messages) == ["deep 2", "deep 3", "head 2", "head 3"]
    assert made.sql("SELECT count(*) FROM rflow.claims WHERE standing <> 'canonical'") == [(0,)]
    eventually(lambda: made.sql("SELECT FROM rflow.networks WHERE lane_problems <> '[]'"))
    table = made.run("ls", check=True).stdout
    assert "'old' cannot catch up" in table and "pruned" in table and KEY not in table
    assert {row["workflow"]: row["state"] for row in made.json("ls")} == {
        "head": "live",
        "deep": "live",
        "old": "stalled",
    }


def test_refetch_after_anvil_restarts_lets_the_running_workflow_fire_on_the_new_chain(
    project, anvil, webhook, eventually
):
    old = anvil(31337, None, "--timestamp", "1700000000", port=(port := free_port()))
    token = old.deploy("Token")
    old.mine(20)
    text = project_text(old, webhook, {"Token": token}, workflow("mints", "network: [main, side]"))
    side = f'  side: {{ chain_id: 5, rpc: "{anvil(5).url}" }}\n'  # or `rflow run` would end with its only network
    made = project(text.replace("channels:", side + "channels:"))
    start_ready(made)
    old.send(token, "mint", ALICE, 1)
    eventually(lambda: webhook.messages == ["mints 1"])
    old.stop()
    new = anvil(port=port)
    new.deploy("Token")
    eventually(lambda: made.sql("SELECT halted FROM rflow.networks WHERE network = 'main'") == [(True,)])
    assert "--to-block 0 --refetch" in made.run("ls", check=True).stdout
    made.run("rewind", "--network", "main", "--to-block", 0, "--refetch", check=True)
    new.send(token, "mint", ALICE, 2)
    eventually(lambda: "mints 2" in webhook.messages)
    new.mine(4)
    eventually(lambda: sorted(webhook.messages) == ["mints 1", "mints 2", "undone mints 1"])
