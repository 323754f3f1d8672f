"""Whole runs in which a node or an edit offers old events to a workflow that pays."""

import json
import threading
import urllib.request
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rflow.clients.postgres import MIGRATIONS
from rflow.clients.rpc import Rpc
from rflow.indexer.adapters.node import RpcNode
from rflow.indexer.adapters.survey import survey
from rflow.indexer.follow.present import Present
from rflow.schemas.project import Network
from tests.harness import eventually

HEADER = """
networks:
  local: { chain_id: 31337, rpc: "${RPC}", poll_interval: 100ms }
contracts:
  Vault: { abi: ./vault.json, address: "${VAULT}" }
signers:
  payer: { private_key: "${KEY}" }
channels:
  log: { console: true }
"""
SAY = "{ notify: { channel: log, message: hello } }"


def pay(base, network="local"):
    """The vault counts the payments of each number: here, the deposit's amount plus the workflow's base."""
    call = f'contract: Vault, function: pay, args: ["${{{{ trigger.args.amount + {base} }}}}"], value: 1'
    return f"{{ send_transaction: {{ network: {network}, signer: payer, {call} }} }}"


def workflow(name, *steps, trigger="", more="", network="local"):
    event = f"{{ contract: Vault, name: Deposit, network: {network}, {trigger} }}"
    return f"  {name}: {{ trigger: {{ event: {event} }}, steps: [{', '.join(steps)}], {more} }}\n"


class Desk:
    def __init__(self, chain, project, env=None):
        self.chain, self.vault, self.amounts = chain, chain.deploy("Vault"), []
        env = {"RPC": chain.url, "VAULT": self.vault.address, "KEY": chain.keys[1], **(env or {})}
        self.made = project(HEADER, {"vault.json": self.vault.abi_path}, env=env)

    def deposit(self, *amounts):
        for amount in amounts:
            self.chain.send(self.vault, "deposit", self.chain.accounts[2], amount)
        self.amounts += amounts

    def start(self, *workflows, header=HEADER, flags=()):
        self.made.rewrite(f"{header}workflows:\n{''.join(workflows)}")
        running = self.made.start("run", "--http", "off", *flags)
        running.wait_for_log("ready")
        return running

    def paid(self, base):
        """The amounts that were paid for, each as often as it was."""
        return [one for one in self.amounts for _ in range(self.chain.call(self.vault, "payments", base + one))]

    def settle(self, runs):
        """Waits until there are this many runs, and each has ended or sleeps for long, as a held one does."""
        idle = "finished_at IS NOT NULL OR wake_at > now() + interval '1 minute'"
        counts = f"SELECT count(*), count(*) FILTER (WHERE {idle}) FROM rflow.runs"
        eventually(lambda: (found := self.made.sql(counts)[0])[0] == found[1] >= runs, 90)


class SyncingNode(ThreadingHTTPServer):
    """Stands before a node and, until `syncing` is cleared, answers as geth does at the start of a sync."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), SyncingHandler)
        self.target, self.syncing, self.polls = target, True, 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def answer(self, request):
        if self.syncing and request["method"] == "eth_syncing":
            return {"id": request["id"], "result": {"currentBlock": "0x0", "highestBlock": "0x0"}}
        if self.syncing and request["method"] == "eth_getBlockByNumber" and request["params"][0] == "latest":
            self.polls += 1
            request = request | {"params": ["0x0", False]}
        asked = urllib.request.Request(self.target, json.dumps(request).encode(), {"Content-Type": "application/json"})
        with urllib.request.urlopen(asked) as reply:
            return json.load(reply)


class SyncingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = [*map(self.server.answer, asked)] if isinstance(asked, list) else self.server.answer(asked)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def syncing_node(cleanup):
    def start(target):
        node = cleanup.enter_context(SyncingNode(target))
        threading.Thread(target=node.serve_forever, daemon=True).start()
        cleanup.callback(node.shutdown)
        return node

    return start


def test_latest_is_not_pinned_to_a_syncing_node_and_the_wait_is_shown(anvil, project, syncing_node):
    desk = Desk(anvil(), project)
    desk.deposit(1, 2, 3, 4, 5)
    alone, first = syncing_node(desk.chain.url), syncing_node(desk.chain.url)
    networks = f'''  local: {{ chain_id: 31337, rpc: "{alone.url}" }}
  spare: {{ chain_id: 31337, rpc: ["{first.url}", "${{RPC}}"] }}
contracts:'''
    header = "networks:\n" + networks + HEADER.partition("contracts:")[2]
    workflows = workflow("a", pay(1000, "spare")) + workflow("b", pay(2000, "spare"), network="spare")
    desk.made.rewrite(f"{header}workflows:\n{workflows}")
    running = desk.made.start()
    eventually(lambda: alone.polls > 3 and desk.made.sql("SELECT 1 FROM rflow.starts WHERE network = 'spare'"), 60)
    waiting = {row["workflow"]: row for row in desk.made.json("ls")}["a"]

    alone.syncing = first.syncing = False
    running.wait_for_log("ready")
    desk.deposit(6)
    eventually(lambda: 6 in desk.paid(1000) and 6 in desk.paid(2000), 60)
    desk.settle(2)
    assert (desk.paid(1000), desk.paid(2000)) == ([6], [6])
    assert desk.made.sql("SELECT count(*) FROM rflow.runs") == [(2,)]
    assert (waiting["state"], "is syncing" in waiting["problem"]) == ("stalled", True)


def test_no_edit_pays_for_the_past_without_the_flag_and_downtime_is_paid_as_before(anvil, project):
    desk = Desk(anvil(), project)
    listed = 'where: "${{ trigger.args.amount in lists.amounts }}"'
    same, returns = workflow("same", pay(1000)), workflow("returns", pay(2000))
    running = desk.start(
        same,
        returns,
        workflow("widened", pay(3000), trigger=listed),
        workflow("gains", SAY, more="concurrency: 1"),
        workflow("reworded", SAY, pay(5000)),
        header=f"{HEADER}lists: {{ amounts: [11, 12, 13] }}\n",
    )
    desk.deposit(1, 11)
    desk.settle(9)
    running.stop()

    desk.deposit(2, 12)
    desk.made.run("rewind", "--network", "local", "--to-earliest", check=True)
    header = f"{HEADER}lists: {{ amounts: [1, 2, 3, 11, 12, 13] }}\n"
    edited = [
        same,
        workflow("widened", pay(3000), trigger=listed),
        workflow("gains", SAY, pay(4000), more="concurrency: 1"),
        workflow("reworded", SAY.replace("hello", "hi"), SAY, pay(5000)),
    ]
    running = desk.start(*edited, header=header)
    desk.deposit(3)
    eventually(lambda: all({3, 12} <= set(desk.paid(base)) for base in (1000, 3000, 5000)), 60)  # in either order
    eventually(lambda: desk.made.sql("SELECT 1 FROM rflow.runs WHERE workflow = 'gains' AND steps -> 1 IS NOT NULL"))
    assert desk.paid(3000) == [11, 12, 3]
    eventually(lambda: desk.paid(4000) or desk.made.sql("SELECT count(*) FROM rflow.held_runs") == [(3,)])
    assert desk.paid(4000) == []
    held = {row["workflow"]: row["held"] for row in desk.made.json("ls") if row["held"]}
    assert (sorted(held), "--allow-past-payments" in held["gains"][0]) == (["gains", "widened"], True)
    assert len(desk.made.json("runs", "cancel-past", "gains")["cancelled"]) == 2
    desk.settle(22)
    assert (desk.paid(1000), desk.paid(4000), desk.paid(5000)) == ([1, 11, 2, 12, 3], [3], [1, 11, 2, 12, 3])
    running.stop()

    running = desk.start(*edited, returns, header=header)
    desk.deposit(13)
    desk.settle(30)
    assert (desk.paid(2000), desk.paid(3000)) == ([1, 11, 13], [11, 12, 3, 13])
    running.stop()

    desk.start(*edited, returns, header=header, flags=["--allow-past-payments"])
    eventually(lambda: desk.paid(2000) == desk.paid(3000) == desk.amounts, 60)
    assert desk.paid(4000) == [3, 13]


def forget_terms(made):
    """Leaves the database as the migration finds and leaves one in which no terms were ever recorded."""
    [migration] = MIGRATIONS.glob("*_payment_terms.sql")
    made.sql("DROP TABLE rflow.payment_terms_starts, rflow.payment_terms")
    made.sql("ALTER TABLE rflow.runs DROP COLUMN may_pay_past")
    made.sql(migration.read_text())


def test_after_an_upgrade_an_unchanged_workflow_catches_up_and_an_edited_one_is_held(anvil, project):
    desk = Desk(anvil(), project)
    same = workflow("same", pay(1000))
    deep = workflow("deep", pay(2000), trigger="confirmations: 20")
    rare = workflow("rare", pay(3000), trigger='where: "${{ trigger.args.amount > 1 }}"')
    running = desk.start(same, deep, rare, workflow("gains", SAY))
    desk.deposit(1)
    desk.settle(2)
    running.stop()
    forget_terms(desk.made)

    desk.deposit(2)
    desk.start(same, deep, rare, workflow("gains", pay(4000)))
    desk.deposit(3)
    desk.chain.mine(20)
    desk.settle(11)
    assert [desk.paid(base) for base in (1000, 2000, 3000, 4000)] == [[1, 2, 3], [1, 2, 3], [2, 3], [3]]


async def test_an_idle_fork_with_an_old_head_is_believed_at_once(anvil):
    chain = anvil(1, None, "--timestamp", "1600000000")
    chain.mine(3)
    assert await last_past_block(1, chain.url) == 3


async def test_a_recording_is_believed_at_once(mainnet_node):
    node = mainnet_node()
    assert await last_past_block(node.chain_id, node.url) == node.last


async def last_past_block(chain_id, url):
    network = Network("main", chain_id, (url,))
    async with Rpc(network) as rpc:
        return await Present(network, RpcNode(rpc), partial(survey, network)).last_past_block(0)
