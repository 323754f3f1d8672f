"""Whole runs that pay, through crashes and reorgs."""

from tests.harness import eventually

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


def test_two_runners_killed_at_every_point_make_each_of_200_payouts_once(anvil, project):
    chain = anvil()
    vault, payer, key = chain.deploy("Vault"), chain.accounts[1], chain.keys[1]
    made = project(PROJECT, {"vault.json": vault.abi_path}, env={"RPC": chain.url, "VAULT": vault.address, "KEY": key})
    made.start("run", "--http", "off", "--role", "indexer,streams,sinks", "--allow-past-payments")
    unpaid = list(range(PAYOUTS))

    def deposit(count):
        for _ in range(count):
            chain.submit(vault, "deposit", payer, unpaid.pop())

    def runner(crash_at=""):
        return made.start("run", "--http", "off", "--role", "runner", env={"RFLOW_CRASH_AT": crash_at})

    def crash(points):
        """The supervisor would start the worker again, so it goes too."""
        alive = [runner(point) for point in points]

        def all_died():
            for process in [process for process in alive if "killed by signal 9" in process.log]:
                process.kill9()
                alive.remove(process)
            return not alive

        eventually(all_died)

    for points in CRASHES:
        deposit(30)
        crash(f"{point}:3" for point in points)
    deposit(30)
    eventually(lambda: made.sql("SELECT count(*) FROM rflow.runs") == [(180,)])
    chain.automine(False)
    crash(["replacement_stored"])
    chain.automine(True)
    chain.mine()
    runner(), runner()
    deposit(len(unpaid))

    eventually(lambda: made.sql("SELECT status, count(*) FROM rflow.runs GROUP BY 1") == [("succeeded", PAYOUTS)], 120)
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
