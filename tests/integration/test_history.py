"""The log as a product: offset resets, rewind, replay, `why`, and readers that use no rflow code."""

import asyncio
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import jsonschema
import pytest

from examples.analytics.totals import read
from rflow.clients.kafka import Kafka
from rflow.ops.stack import programs
from rflow.schemas.project import KafkaSettings
from rflow.schemas.record_schemas import record_schemas
from tests.harness.projects import ALICE, BOB, notify, outlast_grace, project_text, reached, start_ready
from tests.harness.services import delete_topics

ROOT = Path(__file__).parents[2]
TRANSFERS = "rflow_indexer_rflow_idx_token.transfer"
STATE = ["rflow.runs", "rflow.claims", "rflow.trigger_throttle", "rflow.composite_matches", "rflow.held_events"]


def workflows(floor=10):
    undo = notify("undo ${{ trigger.args.value }}")
    return f"""
        large:
          trigger:
            event: {{ contract: Token, name: Transfer, where: "${{{{ trigger.args.value > {floor} }}}}" }}
          steps: {notify("large ${{ trigger.args.value }}")}
          on_reorg: {undo}
        noisy:
          trigger:
            event: {{ contract: Token, name: Transfer, throttle: {{ threshold: {{ count: 2, window: 1h }} }} }}
          steps: {notify("noisy ${{ trigger.args.value }}")}
        deep:
          trigger: {{ event: {{ contract: Vault, name: Deposit, confirmations: 200 }} }}
          steps: {notify("deep")}
        pair:
          trigger:
            all:
              within: 1h
              events:
                - {{ id: deposit, event: {{ contract: Vault, name: Deposit }} }}
                - id: paid
                  event:
                    contract: Token
                    name: Transfer
                    where: "${{{{ event.args.to == events.deposit.args.user }}}}"
          steps: {notify("pair ${{ events.paid.args.value }}")}
          on_reorg: {undo}
    """


class Story:
    """Event, throttled and composite workflows that have run through a reorg, and are now stopped."""

    def __init__(self, project, chain, webhook, eventually):
        self.chain, self.webhook, self.eventually = chain, webhook, eventually
        self.token, self.vault = chain.deploy("Token"), chain.deploy("Vault")
        self.made = made = project(self.text())
        self.topic = f"rflow.{made.name}.logs.main"
        process = start_ready(made)
        self.sent = {value: self.mint(BOB, value) for value in (5, 20)}
        chain.send(self.vault, "deposit", ALICE, 1)
        self.sent[30] = self.mint(ALICE, 30)
        eventually(lambda: "pair 30" in webhook.messages and "large 30" in webhook.messages)
        chain.reorg(1)
        outlast_grace(made, chain)
        chain.send(self.vault, "deposit", ALICE, 2)
        self.sent[40] = self.mint(ALICE, 40)
        self.sent["open"] = chain.send(self.vault, "deposit", BOB, 3)["transactionHash"]
        eventually(lambda: webhook.messages.count("undo 30") == 2 and reached(made, chain.head))
        assert process.stop() == 0
        assert sorted(webhook.messages) == [
            "large 20", "large 30", "large 40", "noisy 20", "noisy 5", "pair 30", "pair 40", "undo 30", "undo 30"
        ]  # fmt: skip
        webhook.requests.clear()

    def text(self, **options):
        return project_text(self.chain, self.webhook, {"Token": self.token, "Vault": self.vault}, workflows(**options))

    def mint(self, to, value):
        return self.chain.send(self.token, "mint", to, value)["transactionHash"]

    def snapshot(self, *tables):
        return {table: self.made.sql(f"SELECT t::text FROM {table} AS t ORDER BY 1") for table in tables}

    def group_offsets(self):
        async def read():
            async with Kafka(KafkaSettings(self.made.bootstrap), self.made.name).admin() as admin:
                groups = [group for group, *_ in await admin.list_consumer_groups() if self.made.name in group]
                return {group: await admin.list_consumer_group_offsets(group) for group in groups}

        return asyncio.run(read())

    def run_until_read(self):
        """A new block marks the end of the topic."""
        process = start_ready(self.made)
        self.chain.mine()
        behind = "SELECT FROM rflow.cursors WHERE next_block IS NOT NULL"
        self.eventually(lambda: reached(self.made, self.chain.head) and not self.made.sql(behind))
        assert process.stop() == 0
        return process.log


@pytest.fixture
def story(project, anvil, webhook, eventually):
    return Story(project, anvil(), webhook, eventually)


def has_reset(command):
    """The tool refuses while a member that did not get to say goodbye is still in the group."""
    return "inactive" not in subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def test_kafkas_own_reset_tool_rebuilds_a_dropped_table_and_fires_nothing(story, webhook):
    made, before = story.made, story.snapshot(TRANSFERS, *STATE)
    made.sql(f"DROP TABLE {TRANSFERS}")
    for group in (story.topic, f"rflow.{made.name}.matches", f"rflow.{made.name}.runs"):
        reset = ("--bootstrap-server", made.bootstrap, "--group", group, "--all-topics", "--reset-offsets")
        tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
        command = programs.kafka_tool(tool, *reset, "--to-earliest", "--execute")
        story.eventually(partial(has_reset, command))
    log = story.run_until_read()
    assert f"{story.topic}: the offset was reset" in log and ".matches: the offset was reset" in log
    assert story.snapshot(TRANSFERS, *STATE) == before
    assert webhook.requests == []


def test_a_rewind_gives_a_widened_filter_what_it_missed_and_a_lost_topic_is_refilled(story, webhook):
    made, before = story.made, story.snapshot(TRANSFERS)
    made.rewrite(story.text(floor=0))
    made.run("rewind", "--network", "main", "--to-block", 4, check=True)
    story.run_until_read()
    assert webhook.messages == []
    made.run("rewind", "--network", "main", "--to-earliest", check=True)
    story.run_until_read()
    assert webhook.messages == ["large 5"]

    delete_topics(made.bootstrap, story.topic)
    made.sql(f"DROP TABLE {TRANSFERS}")
    refused = made.run("rewind", "--network", "main", "--to-block", 3)
    assert refused.returncode == 1 and "--to-block 3 --from-node" in refused.stderr
    made.run("rewind", "--network", "main", "--to-block", 3, "--from-node", check=True)
    assert "recreated" in story.run_until_read()
    assert story.snapshot(TRANSFERS) == before
    assert webhook.messages == ["large 5"]


def test_a_dry_replay_lists_what_happened_from_the_topic_alone_and_changes_nothing(story, webhook):
    made, blocks = story.made, ("--from-block", 3, "--to-block", story.chain.head)
    before = story.snapshot(TRANSFERS, "rflow.checkpoints", "rflow.clocks", *STATE)
    offsets = story.group_offsets()
    from_block_one = made.json("replay", "large", "--from-block", 0, "--to-block", story.chain.head)["runs"]
    story.chain.stop()
    for name in ("large", "noisy", "pair"):
        happened = {run["key"]: run["status"] for run in made.json("runs", "--workflow", name)}
        assert {run["key"]: run["status"] for run in made.json("replay", name, *blocks)["runs"]} == happened
    assert len(from_block_one) == 4
    assert made.json("replay", "large", *blocks, "--diff") == {"runs": []}

    edited = story.text(floor="0 and trigger.args.value < 35").replace("large ${{", "big ${{")
    made.rewrite(edited)
    changes = [
        (run["change"], run["trigger"]["args"]["value"])
        for run in made.json("replay", "large", *blocks, "--diff")["runs"]
    ]
    assert changes == [("added", "5"), ("changed", "20"), ("changed", "30"), ("removed", "40")]
    made.sql(f"INSERT INTO rflow.tokens VALUES (31337, '{story.token.address}', 'STORED', 1)")
    made.rewrite(edited.replace("undo ${{ trigger.args.value", "undo ${{ token_amount(25, trigger.address)"))
    assert "undo 2.5 STORED" in made.run("replay", "large", *blocks, check=True).stdout
    assert story.snapshot(TRANSFERS, "rflow.checkpoints", "rflow.clocks", *STATE) == before
    assert offsets[story.topic] and story.group_offsets() == offsets
    assert webhook.requests == []

    for _ in range(2):
        made.run("replay", "large", *blocks, "--live", check=True)
    assert webhook.messages == ["big 5"]


def test_why_names_each_outcome_and_any_client_can_read_the_topics(story):
    made = story.made

    def why(tx_hash):
        return {verdict["workflow"]: verdict["outcome"] for verdict in made.json("why", tx_hash)}

    assert why(story.sent[5]) == {"large": "filtered", "noisy": "fired", "deep": "not seen", "pair": "filtered"}
    assert made.json("why", story.sent[5])[0]["values"] == {"trigger.args.value": "5"}
    assert why(story.sent[30]).items() >= {"large": "orphaned", "pair": "orphaned"}.items()
    assert why(story.sent[40]) == {"large": "fired", "noisy": "throttled", "deep": "not seen", "pair": "fired"}
    assert why(story.sent["open"]).items() >= {"deep": "awaiting depth", "pair": "waiting in a correlation"}.items()
    assert set(why("0x" + "0" * 64).values()) == {"not seen"}

    schemas = {name: json.loads((ROOT / "docs/schemas" / name).read_text()) for name in record_schemas()}
    assert schemas == record_schemas()
    records = list(read(made.bootstrap, story.topic))
    assert {record["type"] for record in records} == {"log", "progress", "reorg"}
    for record in records:
        jsonschema.validate(record, schemas["logs.v1.json"])
    commands = made.run("tail", "runs", "--from-start", "--limit", 9, "--json", check=True).stdout.splitlines()
    for command in commands:
        jsonschema.validate(json.loads(command), schemas["runs.v1.json"])
    assert "Token.Transfer" in made.run("tail", "--from-start", "--limit", 1, check=True).stdout

    example = [sys.executable, ROOT / "examples/analytics/totals.py", made.bootstrap, story.topic, "value"]
    totals = json.loads(subprocess.run(example, check=True, capture_output=True).stdout)
    assert [(int(totals["Token.Transfer"]),)] == made.sql(f"SELECT sum(value) FROM {TRANSFERS}") == [(65,)]
