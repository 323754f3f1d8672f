"""A database that goes back, on real Postgres, Kafka and anvil."""

import asyncio
import json
import subprocess

import pytest

from rflow.ops.stack import programs
from rflow.runtime import health
from rflow.sinks import approvals
from rflow.sinks.recovery.audit import open_audit
from tests.harness import eventually
from tests.harness.runner import BOB, Bench
from tests.harness.services import delete_topics, sql

PROJECT = """
networks:
  local: { chain_id: 31337, rpc: "${RPC}", poll_interval: 100ms, confirmations: 0 }
contracts:
  Vault: { abi: ./vault.json, address: "${VAULT}" }
signers:
  payer: { private_key: "${KEY}" }
channels:
  hook: { webhook: "${HOOK}" }
workflows:
  alert:
    trigger: { event: { contract: Vault, name: Deposit, network: local } }
    steps: [{ notify: { channel: hook, message: "${{ trigger.args.amount }}" } }]
  payout:
    trigger: { event: { contract: Vault, name: Deposit, network: local } }
    steps:
      - send_transaction:
          { network: local, signer: payer, contract: Vault, function: pay, args: ["${{ trigger.args.amount }}"] }
"""


def dump(url):
    return subprocess.run([programs.postgres("pg_dump"), "--clean", url], check=True, capture_output=True).stdout


def restore(url, dumped):
    command = [programs.postgres("psql"), "--single-transaction", "-v", "ON_ERROR_STOP=1", url]
    eventually(lambda: subprocess.run(command, input=dumped, capture_output=True).returncode == 0)  # it may deadlock


def test_a_restored_dump_pays_nothing_twice_and_alerts_go_on(anvil, project, webhook):
    chain = anvil()
    vault = chain.deploy("Vault")
    env = {"RPC": chain.url, "VAULT": vault.address, "KEY": chain.keys[1], "HOOK": webhook.url}
    made = project(PROJECT, {"vault.json": vault.abi}, env=env)
    paid_runs = "SELECT count(*) FROM rflow.runs WHERE workflow = 'payout' AND status = 'succeeded'"

    def pay_for(*numbers):
        for number in numbers:
            chain.send(vault, "deposit", BOB, number)
        eventually(lambda: made.sql(paid_runs) == [(numbers[-1],)])

    running = made.start()
    running.wait_for_log("ready")
    pay_for(1, 2)
    dumped = dump(made.database_url)
    chain.mine(2)
    eventually(lambda: made.sql("SELECT block_number FROM rflow.clocks") == [(chain.head,)])
    chain.reorg(1)
    pay_for(3, 4)
    assert running.stop() == 0 and "gone back" not in running.log

    restore(made.database_url, dumped)
    chain.send(vault, "deposit", BOB, 5)
    running = made.start()
    eventually(lambda: made.sql(paid_runs)[0][0] >= 4)
    assert [chain.call(vault, "payments", number) for number in range(1, 6)] == [1, 1, 1, 1, 0]
    eventually(lambda: "5" in webhook.messages)
    eventually(lambda: made.sql("SELECT FROM rflow.held_runs"))
    assert "all payments are held: the database has gone back" in made.run("ls").stdout
    report = made.json("recover")
    assert (report["held"], [row["nonce"] for row in report["paid"]], report["doubtful"]) == (True, [2, 3], [])

    assert "were released" in made.run("recover", "--release", check=True).stdout
    pay_for(6)
    assert running.stop() == 0
    made.run("rewind", "--network", "local", "--to-earliest", check=True)
    running = made.start()
    pay_for(7)
    assert [chain.call(vault, "payments", number) for number in range(1, 8)] == [1] * 7
    assert "gone back" not in running.log
    assert running.stop() == 0

    # A new database beside the old topics.
    for (schema,) in made.sql("SELECT nspname FROM pg_namespace WHERE nspname ^@ 'rflow'"):
        made.sql(f"DROP SCHEMA {schema} CASCADE")
    running = made.start()
    running.wait_for_log("ready")
    chain.send(vault, "deposit", BOB, 8)
    eventually(lambda: "8" in webhook.messages and made.sql("SELECT FROM rflow.held_runs"))
    report = made.json("recover")
    assert (report["held"], [row["nonce"] for row in report["paid"]]) == (True, list(range(7)))
    assert chain.call(vault, "payments", 8) == 0
    made.run("recover", "--release", check=True)
    eventually(lambda: chain.call(vault, "payments", 8))
    assert [chain.call(vault, "payments", number) for number in range(1, 9)] == [1] * 8


@pytest.fixture
async def bench(servers, database_url, webhook, chain):
    """A runner alone, which has paid for run 0 and was dumped with runs 1 and 2 pending."""
    async with Bench(servers, database_url, webhook.url) as made:
        options = {"rpc": chain.url, "more": f"signers: {{payer: {{private_key: '{chain.keys[1]}'}}}}"}
        step = f"{{send_transaction: {{network: main, signer: payer, to: '{BOB}', value: 1}}, retry: 0}}"
        made.load(options, pay=f"steps: [{step}]")
        made.start()
        await made.reaches(*await made.add("pay", {"id": 0}), "succeeded")
        await made.stop()
        await made.add("pay", {"id": 1}, {"id": 2})
        made.dumped = dump(database_url)
        await made.sql("UPDATE rflow.runs SET paused = true WHERE key = 'pay:2' RETURNING 1")
        made.start()
        await made.reaches("pay:1", "succeeded")
        yield made
    health.problems.clear()


async def release(bench):
    async with open_audit(bench.project, bench.database, bench.kafka) as audit:
        assert await audit.release()


async def test_a_restore_under_a_running_runner_is_noticed_before_it_signs(bench, chain):
    await asyncio.to_thread(restore, bench.database.url, bench.dumped)
    await bench.holds("SELECT count(*) = 1 FROM rflow.held_runs WHERE run_key = 'pay:2'")
    assert chain.balance(BOB) == 2
    await release(bench)
    await bench.holds("SELECT bool_and(status = 'succeeded') FROM rflow.runs")
    assert chain.balance(BOB) == 3


@pytest.mark.parametrize(("first", "second", "stops_at"), [([10, 100], [10, 1000, 100], 1), ([0, 110], [110], 0)])
async def test_items_that_come_in_another_order_after_a_restore_are_not_paid_again(
    bench, chain, webhook, first, second, stops_at
):
    await bench.stop()
    options = {"rpc": chain.url, "more": f"signers: {{payer: {{private_key: '{chain.keys[1]}'}}}}"}
    pay = "if: '${{ item > 0 }}', send_transaction: {network: main, signer: payer, value: '${{ item }}', "
    pay += f"to: '{BOB}'}}"
    steps = f"[{{id: owed, http_call: {{url: URL}}}}, {{for_each: '${{{{ steps.owed.output.body }}}}', {pay}}}]"
    bench.load(options, each=f"steps: {steps}")
    [key] = await bench.add("each", {"id": 1})
    dumped, webhook.reply = dump(bench.database.url), first
    bench.start()
    await bench.reaches(key, "succeeded")
    await bench.stop()
    restore(bench.database.url, dumped)
    webhook.reply = second
    bench.start()
    await bench.holds("SELECT count(*) = 1 FROM rflow.restores")
    await release(bench)
    await bench.holds("SELECT count(*) = 1 FROM rflow.runs WHERE steps -> -1 ->> 'error' LIKE 'other payments were%'")
    assert ((await bench.row(key))["steps"][-1]["index"], chain.balance(BOB)) == (stops_at, 2 + 110)


async def test_an_approval_that_a_restore_lost_does_not_time_out_into_a_refund(bench, chain):
    await bench.stop()
    options = {"rpc": chain.url, "more": f"signers: {{payer: {{private_key: '{chain.keys[1]}'}}}}"}
    pay = f"{{send_transaction: {{network: main, signer: payer, to: '{BOB}', value: 10}}}}"
    bench.load(options, asks=f"steps: [{{approval: {{channel: log, message: m}}}}, {pay}]\non_failure: [{pay}]")
    [key] = await bench.add("asks", {"id": 1})
    bench.start()
    await bench.holds("SELECT count(*) = 1 FROM rflow.approvals WHERE announced")
    dumped = await asyncio.to_thread(dump, bench.database.url)
    async with bench.database.transaction() as conn:
        await approvals.decide(conn, key, None, approvals.Decision.APPROVED, "alice", None)
    await bench.reaches(key, "succeeded")
    await bench.stop()
    restore(bench.database.url, dumped)
    sql(bench.database.url, "UPDATE rflow.approvals SET expires_at = now()")
    sql(bench.database.url, "UPDATE rflow.runs SET wake_at = now() WHERE workflow = 'asks'")
    bench.start()
    await bench.holds(
        "SELECT count(*) = 1 FROM rflow.runs WHERE steps -> -1 ->> 'error' LIKE 'the run paid at steps[1]%'"
    )
    assert chain.balance(BOB) == 2 + 10


async def test_with_the_topics_lost_too_the_nonce_shows_it_and_a_person_decides(bench, chain, project):
    await bench.stop()
    delete_topics(bench.kafka.settings.bootstrap, f"rflow.{bench.name}.")
    bench.start()
    await bench.until(lambda: bench.sql("SELECT FROM rflow.kafka_marks WHERE payments_offset = 1"))
    assert await bench.sql("SELECT evidence FROM rflow.restores") == []  # new topics alone are no restore

    await bench.stop()
    restore(bench.database.url, bench.dumped)
    bench.start()
    await bench.holds("SELECT count(*) = 2 FROM rflow.held_runs")
    await release(bench)
    await bench.reaches(*await bench.add("pay", {"id": 3}), "succeeded")
    assert chain.balance(BOB) == 3
    made = project("", env={"RFLOW_DATABASE_URL": bench.database.url})
    made.write("rflow.yaml", f"name: {bench.name}\nnetworks: {{main: {{chain_id: 31337, rpc: '{chain.url}'}}}}")

    async def recover(*flags):
        return await asyncio.to_thread(made.run, "recover", "--json", *flags)

    refused = await recover("--paid", "pay:1", "--pay", "pay:3")
    assert refused.returncode and "'pay:3' has no doubtful payment" in refused.stderr
    decided = await recover("--paid", "pay:1")
    assert [doubt["run_key"] for doubt in json.loads(decided.stdout)["doubtful"]] == ["pay:2"]
    await bench.reaches("pay:1", "succeeded")
    assert chain.balance(BOB) == 3
    assert json.loads((await recover("--pay", "pay:2")).stdout)["doubtful"] == []
    await bench.holds("SELECT bool_and(status = 'succeeded') FROM rflow.runs")
    assert chain.balance(BOB) == 4
