"""Exports through the installed command, read by confluent-kafka and DuckDB."""

import csv
import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import jsonschema
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.harness import CHAIN, eventually
from tests.harness.exports import (
    BUCKET,
    duck,
    exported_through,
    lake_files,
    lake_rows,
    local_s3,
    topic_messages,
    topic_records,
)
from tests.harness.fake_chain import topic
from tests.harness.projects import ALICE, BOB, notify, project_text, start_ready

ROOT = Path(__file__).parents[2]
POLYGON = "polygon-13522175-13522230"
LARGEST = 2**256 - 1
COLUMNS = ("block_number", "log_index", "block_hash", "tx_hash", "value")


def with_exports(made, text, **exports):
    """`TOPIC` stands for the prefix of the topics that are deleted after the test."""
    lines = "".join(f"  {name}: {{ {settings} }}\n" for name, settings in exports.items())
    made.rewrite(text + "exports:\n" + lines.replace("TOPIC", f"rflow.{made.name}"))


def reset_offsets(made, name):
    """As Kafka's own tool does. The broker refuses until the group's killed member has timed out."""
    with closing(Consumer({"bootstrap.servers": made.bootstrap, "group.id": name, "log_level": 0})) as consumer:
        try:
            return consumer.commit(offsets=[TopicPartition(name, 0, 0)], asynchronous=False)
        except KafkaException:
            return None


def canonical_logs(signature, last):
    with gzip.open(CHAIN / f"{POLYGON}.jsonl.gz") as lines:
        logs = [log for line in lines for log in json.loads(line)["logs"]]
    return sorted(
        (int(log["blockNumber"], 16), int(log["logIndex"], 16), log["blockHash"], log["transactionHash"], value)
        for log in logs
        if log["topics"][:1] == [topic(signature)] and len(log["topics"]) == 3 and int(log["blockNumber"], 16) <= last
        for value in [str(int(log["data"], 16))]
    )


def test_the_polygon_reorg_with_kills_a_freeze_a_reset_and_a_rewind_leaves_exactly_the_canonical_logs(
    project, replay_node, webhook
):
    node = replay_node(POLYGON, timeline=True)
    made = project("")
    shared = f"events: [Coin.Transfer, Coin.Approval], confirmations: 5, start_block: {node.first}"
    with_exports(
        made,
        project_text(node, webhook, {"Coin": "abi: erc20, address: any"}, ""),
        clean=f"{shared}, topic: TOPIC.clean, key: contract_address, partitions: 3",
        lake=f"{shared}, parquet: lake, every: 100ms",
    )
    clean = f"rflow.{made.name}.clean"
    sinks = ("run", "--role", "sinks", "--http", "off")
    start_ready(made, "run", "--role", "indexer", "--http", "off")

    def advance_to(block):
        while not (head := node.rpc("replay_advance"))["done"]:
            eventually(lambda: made.sql("SELECT FROM rflow.blocks WHERE block_hash = %s", [head["hash"]]))
            if made.sql("SELECT FROM rflow.blocks WHERE block_number >= %s", [block]):
                return

    def is_exported(head):
        return exported_through(made, "clean", "lake") >= head - 5

    # Each life of the exports' worker dies after its first write, before the checkpoint says so.
    crashing = made.start(*sinks, env={"RFLOW_CRASH_AT": "after_export_write"})
    advance_to(node.first + 15)
    eventually(lambda: crashing.log.count("exports worker was killed") >= 2)
    crashing.kill9()
    eventually(lambda: reset_offsets(made, f"rflow.{made.name}.logs.main"))

    zombie = made.start(*sinks)
    advance_to(node.first + 25)
    eventually(lambda: is_exported(node.first + 25))
    assert "the offset was reset" in zombie.log
    advance_to(node.first + 28)
    os.killpg(zombie.pid, signal.SIGSTOP)
    made.start(*sinks)
    advance_to(node.first + 40)
    eventually(lambda: is_exported(node.first + 40))
    os.killpg(zombie.pid, signal.SIGCONT)
    made.run("rewind", "--network", "main", "--to-earliest", check=True)
    advance_to(node.last + 1)
    eventually(lambda: is_exported(node.last))

    assert made.sql("SELECT FROM rflow.reorgs")
    messages = topic_messages(made.bootstrap, clean)
    records = [json.loads(message.value()) for message in messages]
    for event in ("Transfer", "Approval"):
        expected = canonical_logs(f"{event}(address,address,uint256)", node.last - 5)
        assert sorted(tuple(map(each.get, COLUMNS)) for each in records if each["event"] == event) == expected
        assert sorted(lake_rows(made.folder / "lake/Coin" / event, ", ".join(COLUMNS))) == expected
        assert len(lake_files(made.folder / "lake/Coin" / event)) == 1
    assert str(LARGEST) in [value for *_, value in expected]
    by_key = defaultdict(list)
    for message, record in zip(messages, records, strict=True):
        assert message.key().decode() == record["contract_address"]
        by_key[message.key()].append((message.partition(), record["block_number"], record["log_index"]))
    assert all(places == sorted(places) and places[0][0] == places[-1][0] for places in by_key.values())
    assert len({message.partition() for message in messages}) == 3
    validator = jsonschema.Draft202012Validator(made.json("export", "--schema", "clean"))
    assert all(map(validator.is_valid, records[::10])) and not validator.is_valid(records[0] | {"value": 1})


def test_an_export_added_later_fills_its_history_and_a_deep_reorg_stops_it_until_it_is_mended(
    project, chain, token, webhook
):
    alerts = f"""
        alert:
          trigger: {{ event: {{ contract: Token, name: Transfer }} }}
          steps: {notify("${{ trigger.args.value }}")}
    """
    text = project_text(chain, webhook, {"Token": token}, alerts)
    for value in (1, 2, 3):
        chain.send(token, "mint", ALICE, value)
    made = project(text, {"blocked": "a file where a folder should be"})
    running = start_ready(made, "run", "--http", "127.0.0.1:0")
    clean, lake = f"rflow.{made.name}.clean", made.folder / "lake/Token/Transfer"
    shared = 'events: [Token.Transfer], confirmations: 1, start_block: 0, where: "${{ event.args.value != 2 }}"'
    exports = {"clean": f"{shared}, topic: TOPIC.clean", "lake": f"{shared}, parquet: lake, every: 100ms"}
    with_exports(made, text, **exports, broken=f"{shared}, parquet: blocked/lake")
    effects = {(each["subject"], each["effect"]) for each in made.json("validate", "--diff")["diff"]}
    assert ("exports.lake", "catches up") in effects
    made.run("reload", check=True)

    def values():
        on_topic = [int(record["value"]) for record in topic_records(made.bootstrap, clean)]
        return on_topic, [value for (value,) in lake_rows(lake, "value::int", "ORDER BY block_number")]

    def export_rows():
        return {row["export"]: row for row in made.json("ls") if row["export"]}

    def mint_and_export(value):
        chain.send(token, "mint", ALICE, value)
        chain.mine()
        eventually(lambda: exported_through(made, "clean", "lake") == chain.head - 1)

    mint_and_export(4)
    assert values() == ([1, 3, 4], [1, 3, 4])
    eventually(lambda: webhook.messages == ["4"])
    rows = eventually(lambda: (rows := export_rows())["broken"]["state"] == "failing" and rows)
    assert "export broken of main is not being written: cannot write to blocked/lake" in rows["broken"]["problem"]
    assert (rows["lake"]["state"], rows["lake"]["cursor"], rows["lake"]["lag"]) == ("live", chain.head - 1, 0)
    served = re.search(r"http://127\.0\.0\.1:\d+", running.log)[0]
    with urllib.request.urlopen(f"{served}/api/status") as status, urllib.request.urlopen(f"{served}/metrics") as text_:
        assert [row["destination"] for row in json.load(status)["exports"]][:2] == [f"topic {clean}", "parquet lake"]
        assert 'rflow_export_lag_blocks{export="lake",network="main"}' in text_.read().decode()
    refused = made.run("rewind", "--network", "main", "--export", "clean", "--to-earliest")
    assert refused.returncode == 2 and "would get its records twice" in refused.stderr

    mint_and_export(5)
    replaced = chain.head - 1
    chain.reorg(2)
    chain.send(token, "mint", ALICE, 6)
    chain.mine()
    eventually(lambda: len(made.sql("SELECT FROM rflow.exports WHERE stopped IS NOT NULL")) == 2)
    rows = export_rows()
    assert values() == ([1, 3, 4, 5], [1, 3, 4, 5])
    for name in exports:
        assert rows[name]["state"] == "halted" and f"blocks {replaced} to {replaced}" in rows[name]["problem"]
        made.run(*re.search("`rflow (.*)`", rows[name]["problem"])[1].split(), check=True)
    mint_and_export(7)
    assert values() == ([1, 3, 4, 5, 6, 7], [1, 3, 4, 6, 7])

    # With its checkpoints and the topics' records gone, each goes on from its destination, and asks the node.
    running.stop()
    chain.send(token, "mint", ALICE, 8)
    chain.mine()
    made.sql("DELETE FROM rflow.exports WHERE name = 'clean'")
    with_exports(made, text, clean=exports["clean"], moved=exports["lake"].replace("parquet: lake", "parquet: moved"))
    running = start_ready(made)
    eventually(lambda: exported_through(made, "clean", "moved") == chain.head - 1)
    assert values()[0] == [1, 3, 4, 5, 6, 7, 8]
    admin = AdminClient({"bootstrap.servers": made.bootstrap})
    ends = [TopicPartition(f"rflow.{made.name}.{kind}.main", 0, -1) for kind in ("logs", "catchup")]
    for deleted in admin.delete_records(ends).values():
        deleted.result()
    made.run("rewind", "--network", "main", "--export", "moved", "--to-earliest", check=True)
    mint = chain.send(token, "mint", ALICE, 9)
    chain.mine()
    eventually(lambda: exported_through(made, "moved") == int(mint["blockNumber"], 16))
    assert "export moved: blocks of main from 0 are not on the topic" in running.log
    assert lake_rows(made.folder / "moved/Token/Transfer", "value::int") == [(n,) for n in (1, 3, 4, 6, 7, 8, 9)]
    eventually(lambda: not made.sql("SELECT FROM rflow.lanes"))


def test_renaming_the_exports_and_then_the_contract_loses_and_doubles_nothing(project, chain, token, webhook):
    made = project("")

    def edit(suffix, contract):
        shared = f"events: [{contract}.Transfer], confirmations: 3"
        exports = {
            f"clean{suffix}": f"{shared}, topic: TOPIC.clean",
            f"lake{suffix}": f"{shared}, parquet: lake, every: 100ms",
        }
        with_exports(made, project_text(chain, webhook, {contract: token}, ""), **exports)

    def mint_and_export(values, suffix):
        for value in values:
            chain.send(token, "mint", ALICE, value)
        eventually(lambda: exported_through(made, f"clean{suffix}", f"lake{suffix}") == chain.head - 3)

    edit("", "Token")
    start_ready(made)
    mint_and_export(range(1, 7), "")
    edit("2", "Token")
    made.run("reload", check=True)
    mint_and_export(range(7, 12), "2")
    edit("2", "Coin")
    diff = made.json("validate", "--diff")["diff"]
    assert [each["subject"] for each in diff if each["effect"] == "catches up"] == ["exports.lake2"]
    made.run("reload", check=True)
    mint_and_export(range(12, 15), "2")
    assert [int(each["value"]) for each in topic_records(made.bootstrap, f"rflow.{made.name}.clean")] == [*range(1, 12)]
    assert lake_rows(made.folder / "lake/Token", "value::int") == [(value,) for value in range(1, 9)]


@pytest.fixture
def s3(monkeypatch):
    with local_s3(monkeypatch) as server:
        yield server


def recipes(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/analytics.md").read_text(), re.S)


def test_a_bounded_job_writes_s3_and_a_folder_and_the_manuals_recipes_give_exact_sums(
    project, chain, token, webhook, s3, tmp_path, monkeypatch
):
    sent = [(ALICE, 2**255 + 1), (BOB, 7), (ALICE, 2**254 + 1)]
    for to, value in sent:
        chain.send(token, "mint", to, value)
        chain.advance_time(86_400 * (to == BOB))
    chain.send(token, "approve", BOB, 1, sender=chain.accounts[1])
    chain.mine(2)
    totals = sum((Counter({to: value}) for to, value in sent), Counter())
    made = project("", {".env": "".join(f"{name}={value}\n" for name, value in s3.env.items())})
    blocks = f"confirmations: 2, start_block: 0, end_block: {chain.head - 2}"
    shared = f"events: [USDC.Transfer], {blocks}"
    mints = "{ contract: USDC, function: mint }"
    with_exports(
        made,
        project_text(chain, webhook, {"USDC": token}, "").replace("main:", "ethereum:"),
        clean=f"{shared}, topic: TOPIC.clean",
        lake=f"{shared}, parquet: ./lake",
        cloud=f"{shared}, parquet: 's3://{BUCKET}/raw/'",
        mints=f"transactions: {mints}, {blocks}, parquet: calls",
        first=f"transactions: [{mints}, {{ to: USDC, from: {chain.accounts[0]} }}], {blocks}, topic: TOPIC.first",
        second=f"transactions: {{ to: USDC, from: {chain.accounts[1]} }}, {blocks}, topic: TOPIC.second, key: from",
    )
    job = made.start()
    job.wait_for_log("export cloud of ethereum is not being written")
    s3.client.create_bucket(Bucket=BUCKET)
    assert job.wait() == 0 and s3.env["AWS_SECRET_ACCESS_KEY"] not in job.log
    assert {row["state"] for row in made.json("ls")} == {"finished"}
    consumer = [sys.executable, ROOT / "examples/analytics/final_topic.py", made.bootstrap, f"rflow.{made.name}.clean"]
    with subprocess.Popen(consumer, stdout=subprocess.PIPE, text=True) as consuming:
        for _ in range(2):
            assert made.json("export", "USDC.Transfer", "--out", "copy")[0]["rows"] == len(sent)
        made.run("export", "USDC.Transfer", "--out", f"s3://{BUCKET}/once", check=True)
        assert consuming.communicate()[0].split() == [str(word) for pair in totals.most_common() for word in pair]

    def contents(folder):
        return {file.relative_to(folder): pq.read_table(file) for file in lake_files(folder)}

    lake = contents(made.folder / "lake")
    downloaded = s3.download(tmp_path)
    assert len(lake) == 2 and not [key for key in s3.keys() if key.endswith(".tmp")]  # noqa: SIM118
    assert lake == contents(made.folder / "copy") == contents(downloaded / "raw") == contents(downloaded / "once")
    assert "choose another folder" in made.run("export", "USDC.Transfer", "--out", "lake").stderr
    assert "is not indexed" in made.run("export", "USDC.Approval", "--out", "copy").stderr

    made.run("export", "USDC.mint_calls", "--out", "calls-once", check=True)
    assert contents(made.folder / "calls") == contents(made.folder / "calls-once")
    minted = lake_rows(made.folder / "calls/USDC/mint_calls", 'arg_to, arg_value, "from", value, status')
    assert minted == [(to, str(value), chain.accounts[0], "0", "succeeded") for to, value in sent]
    first, second = (topic_records(made.bootstrap, f"rflow.{made.name}.{name}") for name in ("first", "second"))
    assert Counter(record["event"] for record in first) == {"mint": 3, "transaction": 3}
    assert [(record["from"], record["selector"]) for record in second] == [(chain.accounts[1], "0x095ea7b3")]
    assert all(map(jsonschema.Draft202012Validator(made.json("export", "--schema", "first")).is_valid, first))

    exact, daily, in_postgres = recipes("sql")
    as_text = [(to, str(total)) for to, total in totals.most_common()]
    monkeypatch.chdir(made.folder)
    with duck() as db:
        assert db.sql(exact).fetchall() == as_text
        assert [row[1:] for row in db.sql(daily).fetchall()] == [(2, 2.0**255 / 1e6), (1, 2.0**254 / 1e6)]
    assert sorted(made.sql(in_postgres)) == as_text
    printed = made.run("query", "--csv", "SELECT * FROM rflow_indexer_rflow_idx_usdc.transfer", check=True).stdout
    assert [(row["to"], int(row["value"])) for row in csv.DictReader(io.StringIO(printed))] == sent
