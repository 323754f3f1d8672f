"""Pauses, in a runner on anvil and through the command."""

import asyncio
import time

import pytest

from rflow.ops.inspect.status.problems import read_account
from rflow.runtime import health
from rflow.sinks.payments import holds, pauses
from rflow.sinks.payments.holds import HoldScope
from rflow.sinks.payments.past.record import record_terms
from rflow.sinks.payments.pauses import PauseTarget
from rflow.sinks.payments.store import PaymentStore
from tests.harness import eventually
from tests.harness.runner import BOB, Bench

PAYMENTS, SAY = PauseTarget(HoldScope.ALL), "{notify: {channel: hook, message: %s}}"
PAYOUTS, WEI = 200, 1000
PROJECT = """
networks:
  local: { chain_id: 31337, rpc: "${RPC}", poll_interval: 100ms }
contracts:
  Vault: { abi: ./vault.json, address: "${VAULT}" }
channels:
  ops: { webhook: "${HOOK}" }
signers:
  payer: { private_key: "${KEY}" }
workflows:
  alert:
    trigger: { event: { contract: Vault, name: Deposit, network: local, start_block: 0 } }
    steps: [{ notify: { channel: ops, message: "${{ trigger.args.amount }}" } }]
  payout:
    trigger: { event: { contract: Vault, name: Deposit, network: local, start_block: 0, confirmations: 0 } }
    steps:
      - send_transaction:
          { network: local, signer: payer, contract: Vault, function: pay, args: ["${{ trigger.args.amount }}"],
            value: 1000 }
"""


@pytest.fixture
async def bench(servers, database_url, webhook, chain):
    async with Bench(servers, database_url, webhook.url) as made:
        signer = f"signers: {{one: {{private_key: '{chain.keys[1]}', replace_after: 200ms}}}}"
        made.options = {"rpc": chain.url, "more": signer}
        yield made
    health.problems.clear()


def paying(more=""):
    return f"steps: [{{send_transaction: {{network: main, signer: one, to: '{BOB}', value: 1{more}}}, retry: 0}}]"


async def change(bench, how, *args, **options):
    async with bench.database.connection() as conn:
        return await how(conn, *args, **options)


async def problems(bench):
    return {problem.name: problem.cause for problem in (await change(bench, read_account, bench.project)).problems}


async def held(bench, count):
    await bench.holds(f"SELECT count(*) = {count} FROM rflow.runs WHERE wake_at > now() + interval '10 min'")


async def test_a_paused_workflow_ends_its_step_in_flight_and_starts_no_other(bench, webhook):
    bench.load(stopped=f"steps: [{SAY % 'a'}, {SAY % 'b'}]", other=f"steps: [{SAY % 'other'}]")
    target, answering = PauseTarget(HoldScope.WORKFLOW, "stopped"), []
    webhook.reply = lambda _: eventually(lambda: answering) and {}
    [begun] = await bench.add("stopped", {"id": 1})
    bench.start()
    await bench.until(lambda: webhook.requests)
    assert [await change(bench, pauses.pause, target) for _ in range(2)] == [True, False]
    answering.append(True)
    await bench.reaches(begun, "waiting")
    [queued], [beside] = await bench.add("stopped", {"id": 2}), await bench.add("other", {"id": 3})
    await bench.reaches(beside, "succeeded")
    assert (webhook.messages, (await bench.row(queued))["started_at"]) == (["a", "other"], None)

    assert [await change(bench, pauses.resume, target) for _ in range(2)] == [True, False]
    await bench.reaches(begun, "succeeded")
    await bench.reaches(queued, "succeeded")
    assert sorted(webhook.messages) == ["a", "a", "b", "b", "other"]


async def test_a_signed_payment_gets_no_higher_bid_during_a_pause(bench, chain, monkeypatch):
    bench.load(bench.options, pay=paying())
    chain.automine(False)
    [key] = await bench.add("pay", {"id": 1})
    bench.start()
    await bench.holds("SELECT count(*) = 1 FROM rflow.payments")
    await change(bench, pauses.pause, PauseTarget(HoldScope.SIGNER, "one"))
    bids, add_attempt, refused = await bench.sql("SELECT attempts FROM rflow.payments"), PaymentStore.add_attempt, []

    async def noting(*args):
        refused.append(True)
        return await add_attempt(*args)

    monkeypatch.setattr(PaymentStore, "add_attempt", noting)
    chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(10**11))
    chain.mine()
    await bench.until(lambda: len(refused) > 2)
    assert await bench.sql("SELECT attempts FROM rflow.payments") == bids

    await change(bench, pauses.resume, PauseTarget(HoldScope.SIGNER, "one"))
    await bench.holds(f"SELECT jsonb_array_length(attempts) > {len(bids[0][0])} FROM rflow.payments")
    chain.automine(True)
    chain.mine()
    await bench.reaches(key, "succeeded")
    assert chain.balance(BOB) == 1


async def test_a_payment_that_a_pause_kept_past_its_max_age_waits_for_a_decision(bench, chain):
    bench.load(bench.options, pay=paying(", max_age: 1s"))
    await change(bench, pauses.pause, PAYMENTS)
    [key], expires_at = await bench.add("pay", {"id": 1}), time.time() + 1
    bench.start()
    await held(bench, 1)
    assert holds.PROBLEM not in await problems(bench)
    await bench.until(lambda: time.time() > expires_at)
    await change(bench, pauses.resume, PAYMENTS)
    await bench.holds("SELECT count(*) = 1 FROM rflow.payment_holds")
    assert "`rflow resume --payments --pay-late`" in (await problems(bench))[holds.PROBLEM]
    assert chain.balance(BOB) == 0

    await change(bench, pauses.resume, PAYMENTS, pay_late=True)
    await bench.reaches(key, "succeeded")
    assert chain.balance(BOB) == 1


@pytest.mark.parametrize("release", ["resume", "put back"])
async def test_the_payments_of_a_workflow_that_has_left_the_file_are_held_and_listed(bench, chain, release):
    async def deploy(**workflows):
        await bench.stop()
        bench.load(bench.options, other=f"steps: [{SAY % 'x'}]", **workflows)
        await change(bench, record_terms, bench.project, allow_past_payments=False)

    await deploy(pay=paying())
    keys = await bench.add("pay", {"id": 1}, {"id": 2})
    await bench.sql("UPDATE rflow.runs SET may_pay_past = true RETURNING 1")
    await deploy()
    bench.start()
    await held(bench, 2)
    assert "2 runs of workflow pay are held: it has left the project file" in (await problems(bench))[holds.PROBLEM]
    assert chain.balance(BOB) == 0

    if release == "resume":
        assert await change(bench, pauses.resume, PauseTarget(HoldScope.WORKFLOW, "pay"))
    await deploy(**{} if release == "resume" else {"pay": paying()})
    bench.start()
    await asyncio.gather(*(bench.reaches(key, "succeeded") for key in keys))
    assert (chain.balance(BOB), holds.PROBLEM in await problems(bench)) == (2, False)


@pytest.mark.long
def test_two_runners_sign_nothing_during_a_pause_and_then_pay_each_of_200_once(chain, project, webhook):
    vault, payer = chain.deploy("Vault"), chain.accounts[1]
    env = {"RPC": chain.url, "VAULT": vault.address, "KEY": chain.keys[1], "HOOK": webhook.url}
    made = project(PROJECT, {"vault.json": vault.abi_path}, env=env)

    def start_runners():
        return [made.start("run", "--http", "off", "--role", "runner") for _ in range(2)]

    def deposit(numbers):
        for number in numbers:
            chain.submit(vault, "deposit", payer, number)

    def signed():
        return made.sql("SELECT count(*) FROM rflow.payments")[0][0]

    def sent():
        return int(chain.rpc("eth_getTransactionCount", payer, "pending"), 16)

    made.start("run", "--http", "off", "--role", "indexer,sinks", "--allow-past-payments").wait_for_log("ready")
    runners = start_runners()
    deposit(range(150))
    eventually(signed)
    made.write("broken.yaml", "workflows: [\n")
    report = made.json("pause", "--payments", "-c", "broken.yaml")
    before = signed()
    assert (report["changed"], [pause["scope"] for pause in report["pauses"]]) == (True, ["all"])

    deposit(range(150, 175))
    eventually(lambda: len(set(webhook.messages)) == 175)
    for runner in runners:
        runner.kill9()
    start_runners()
    deposit(range(175, PAYOUTS))
    eventually(lambda: len(set(webhook.messages)) == PAYOUTS)
    eventually(lambda: made.sql("SELECT count(*) FROM rflow.held_runs") == [(PAYOUTS - before,)])
    eventually(lambda: sent() == before)
    assert signed() == before
    assert "all payments are paused until `rflow resume --payments`" in made.run("ls", check=True).stdout

    assert "resumed all payments" in made.run("resume", "--payments", check=True).stdout
    statuses = "SELECT status, count(*) FROM rflow.runs WHERE workflow = 'payout' GROUP BY 1"
    eventually(lambda: made.sql(statuses) == [("succeeded", PAYOUTS)], 120, interval=0.5)
    assert [chain.call(vault, "payments", number) for number in range(PAYOUTS)] == [1] * PAYOUTS
    assert (chain.balance(vault), sent()) == (PAYOUTS * WEI, PAYOUTS)
    print(f"{before} were signed before the pause")
