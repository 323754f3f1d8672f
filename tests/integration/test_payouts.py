"""Whole runs that pay, through crashes and reorgs."""

import asyncio
import multiprocessing
import os
import signal
from itertools import chain as chained

import pytest
from cryptography.hazmat.primitives.serialization import load_der_public_key
from eth_keys.datatypes import PublicKey

from rflow.clients.kafka import Kafka
from rflow.clients.postgres import Database
from rflow.ops.kinds import load_project
from rflow.schemas.project.signers import CURVE_ORDER
from rflow.sinks.runner import run_runner
from tests.harness import eventually
from tests.harness.signers import AWS_ENV, Web3Signer, moto_kms

PAYOUTS, WEI = 200, 1000
CRASHES = [
    ("run_leased", "payment_claimed"),
    ("payment_simulated", "payment_signed"),
    ("payment_storing", "payment_stored"),
    ("payment_broadcast", "payment_receipt"),
    ("payment_recorded", "step_attempted"),
]
PROJECT = """
networks:
  local: { chain_id: 31337, rpc: "${RPC}", poll_interval: 100ms, confirmations: 3 }
contracts:
  Vault: { abi: ./vault.json, address: "${VAULT}" }
signers:
  payer: { private_key: "${KEY}", allow: [Vault], budget: 1 ether, replace_after: 1s }
workflows:
  payout:
    trigger: { event: { contract: Vault, name: Deposit, network: local, start_block: 0 } }
    steps:
      - id: pay
        send_transaction:
          network: local
          signer: payer
          contract: Vault
          function: pay
          args: ["${{ trigger.args.amount }}"]
          value: 1000
"""


def work(folder, env):
    os.environ.update(env)
    project = load_project(folder / "rflow.yaml", env)

    async def run():
        async with Database(env["RFLOW_DATABASE_URL"]) as database:
            await run_runner(project, database, Kafka(project.kafka, project.name))

    asyncio.run(run())


@pytest.fixture
def crash():
    """Runs a runner for each point until it dies there. They are forks, which spares each its seconds of imports."""
    forks, runners = multiprocessing.get_context("forkserver"), []
    forks.set_forkserver_preload([__name__, "rflow.sinks.payments.paying", "eth_account", "boto3"])

    def until_dead(made, points):
        for point in points:
            runners.append(forks.Process(target=work, args=(made.folder, made.env | {"RFLOW_CRASH_AT": point})))
            runners[-1].start()
        eventually(lambda: not any(runner.is_alive() for runner in runners))
        assert {runner.exitcode for runner in runners} == {-signal.SIGKILL}

    yield until_dead
    for runner in runners:
        runner.kill()


@pytest.fixture
def signer(request, chain, cleanup):
    """The payer's address, and `PROJECT` with a signer of the kind that the test names."""
    payer, kind = chain.accounts[1], 'private_key: "${KEY}"'
    if request.param in ("anvil", "web3signer"):
        url = chain.url if request.param == "anvil" else cleanup.enter_context(Web3Signer(chain.keys[1])).url
        kind = f"remote: {{url: '{url}', address: '{payer}'}}"
    elif request.param == "aws_kms":
        kms, given = cleanup.enter_context(moto_kms())
        arn = kms.create_key(KeySpec="ECC_SECG_P256K1", KeyUsage="SIGN_VERIFY")["KeyMetadata"]["Arn"]
        point = load_der_public_key(kms.get_public_key(KeyId=arn)["PublicKey"]).public_numbers()
        payer = PublicKey(point.x.to_bytes(32) + point.y.to_bytes(32)).to_address()
        chain.rpc("anvil_setBalance", payer, hex(10**20))
        kind = f"aws_kms: {{key_id: '{arn}', endpoint_url: '{kms.meta.endpoint_url}'}}"
    yield payer, PROJECT.replace('private_key: "${KEY}"', kind)
    assert request.param != "aws_kms" or {s > CURVE_ORDER // 2 for s in given} == {True, False}


@pytest.mark.parametrize(
    "signer", [pytest.param("anvil", marks=pytest.mark.long), "web3signer", "aws_kms"], indirect=True
)
def test_a_for_each_of_50_payments_killed_at_every_point_pays_50(chain, signer, project, crash):
    vault, (payer, text) = chain.deploy("Vault"), signer
    text = text.replace("- id: pay", f"- id: pay\n        for_each: {list(range(50))}")
    text = text.replace("trigger.args.amount", "trigger.args.amount + item")
    made = project(text, {"vault.json": vault.abi_path}, env={"RPC": chain.url, "VAULT": vault.address, **AWS_ENV})
    made.start("run", "--http", "off", "--role", "indexer,streams,sinks", "--allow-past-payments").wait_for_log("ready")
    chain.send(vault, "deposit", payer, 100)
    for point in (*chained(*CRASHES), "step_recorded"):
        crash(made, [f"{point}:{1 if point == 'run_leased' else 2}"])
    chain.automine(False)
    crash(made, ["replacement_stored"])
    chain.automine(True)
    chain.mine()
    made.start("run", "--http", "off", "--role", "runner")
    eventually(lambda: made.sql("SELECT status FROM rflow.runs") == [("succeeded",)], 120, interval=0.5)
    assert [chain.call(vault, "payments", 100 + number) for number in range(50)] == [1] * 50
    assert chain.balance(vault) == 50 * WEI
    [(outputs,)] = made.sql("SELECT steps -> 0 -> 'output' FROM rflow.runs")
    assert [output["nonce"] for output in outputs] == list(range(50))


@pytest.mark.parametrize("signer", os.environ.get("RFLOW_TEST_SIGNERS", "private_key").split(), indirect=True)
@pytest.mark.long
def test_two_runners_killed_at_every_point_make_each_of_200_payouts_once(chain, signer, project, crash):
    vault, (payer, text), key = chain.deploy("Vault"), signer, chain.keys[1]
    env = {"RPC": chain.url, "VAULT": vault.address, "KEY": key, **AWS_ENV}
    made = project(text, {"vault.json": vault.abi_path}, env=env)
    made.start("run", "--http", "off", "--role", "indexer,streams,sinks", "--allow-past-payments").wait_for_log("ready")
    unpaid = list(range(PAYOUTS))

    def deposit(count):
        for _ in range(count):
            chain.submit(vault, "deposit", payer, unpaid.pop())

    for points in CRASHES:
        deposit(30)
        crash(made, [f"{point}:3" for point in points])
    deposit(30)
    eventually(lambda: made.sql("SELECT count(*) FROM rflow.runs") == [(180,)])
    chain.automine(False)
    crash(made, ["replacement_stored"])
    chain.automine(True)
    chain.mine()
    for _ in range(2):
        made.start("run", "--http", "off", "--role", "runner")
    deposit(len(unpaid))

    statuses = "SELECT status, count(*) FROM rflow.runs GROUP BY 1"
    eventually(lambda: made.sql(statuses) == [("succeeded", PAYOUTS)], 120, interval=0.5)
    assert [chain.call(vault, "payments", number) for number in range(PAYOUTS)] == [1] * PAYOUTS
    assert chain.balance(vault) == PAYOUTS * WEI
    assert int(chain.rpc("eth_getTransactionCount", payer, "pending"), 16) == PAYOUTS
    outputs = [run["steps"][0]["output"] for run in made.json("runs", "--limit", 999)]
    assert sorted(int(output["nonce"]) for output in outputs) == list(range(PAYOUTS))
    assert not any(key[2:] in process.log for process in made.processes)


def test_a_reorg_withdraws_the_payout_of_its_orphaned_trigger_and_on_reorg_can_pay(anvil, project):
    chain = anvil()
    vault, payer = chain.deploy("Vault"), chain.accounts[1]
    on_reorg = "[{send_transaction: {network: local, signer: payer, contract: Vault, function: pay, args: [2]}}]"
    text = f"{PROJECT.replace('replace_after: 1s', 'replace_after: 1m')}    on_reorg: {on_reorg}\n"
    env = {"RPC": chain.url, "VAULT": vault.address, "KEY": chain.keys[1]}
    made = project(text, {"vault.json": vault.abi_path}, env=env)
    made.start("run", "--http", "off", "--allow-past-payments").wait_for_log("ready")
    chain.send(vault, "deposit", payer, 1)
    eventually(lambda: made.sql("SELECT status FROM rflow.runs") == [("succeeded",)])
    chain.reorg(2)
    chain.mine()
    eventually(lambda: made.sql("SELECT paused FROM rflow.runs") == [(True,)])
    chain.mine(4)
    eventually(lambda: made.sql("SELECT status FROM rflow.runs ORDER BY sequence") == [("orphaned",), ("succeeded",)])
    assert [chain.call(vault, "payments", number) for number in (1, 2)] == [0, 1]
