"""Signers that keep their keys, token budgets and approvals, on anvil."""

import json
from concurrent.futures import ThreadPoolExecutor

from eth_account import Account

from tests.harness import eventually
from tests.harness.runner import ALICE, BOB
from tests.harness.signers import Web3Signer

PROJECT = """
networks:
  local: { chain_id: 31337, rpc: "${RPC}", poll_interval: 100ms, confirmations: 3 }
contracts:
  Requests: { abi: erc20, address: "${REQUESTS}" }
  USDC: { abi: erc20, address: "${USDC}" }
lists: { customers: { managed: true } }
channels: { ops: { webhook: "${HOOK}" } }
signers:
  payer:
    remote: { url: "${RPC}", address: "${PAYER}" }
    token_budgets: { USDC: { amount: 1000, window: 1d } }
    recipients: "${{ lists.customers }}"
workflows:
  payout:
    trigger: { event: { contract: Requests, name: Transfer, start_block: 0 } }
    steps:
      - if: "${{ trigger.args.value < 400 }}"
        approval: { channel: ops, message: "Pay ${{ trigger.args.value }}?", timeout: 4h }
      - send_transaction:
          signer: payer
          contract: USDC
          function: transfer
          args: ["${{ trigger.args.to }}", "${{ min(trigger.args.value, 400) }}"]
"""


def test_two_runners_keep_a_token_budget_and_two_approvers_pay_once(chain, token, project, webhook):
    requests, payer = chain.deploy("Token"), chain.accounts[1]
    chain.send(token, "mint", payer, 10**9)
    env = {"RPC": chain.url, "REQUESTS": requests.address, "USDC": token.address, "PAYER": payer, "HOOK": webhook.url}
    made = project(PROJECT, env=env)
    made.run("lists", "add", "customers", ALICE, BOB, check=True)
    first = made.start("run", "--http", "off", "--allow-past-payments")
    first.wait_for_log("ready")
    second = made.start("run", "--http", "off", "--role", "runner")
    second.wait_for_log("ready")

    def statuses():
        return dict(made.sql("SELECT status, count(*) FROM rflow.runs GROUP BY 1"))

    chain.send(requests, "batch", ALICE, 400, 10)
    eventually(lambda: made.sql("SELECT count(*) FROM rflow.held_runs") == [(8,)] and statuses().get("succeeded") == 2)
    assert chain.call(token, "balanceOf", ALICE) == 800
    first.wait_for_log("8 runs of workflow payout are held: they would pass the USDC budget of signer payer")

    chain.send(requests, "mint", BOB, 150)
    eventually(lambda: webhook.messages)
    command = webhook.messages[0].split(": rflow ")[1].removesuffix(" (or").split()
    for process in (first, second):
        process.kill9()
    made.start().wait_for_log("ready")
    made.rewrite(PROJECT.replace("amount: 1000", "amount: 1400"))
    made.run("reload", check=True)
    eventually(lambda: chain.call(token, "balanceOf", ALICE) == 1200)
    [waiting] = made.json("runs", "--awaiting-approval")
    assert (waiting["state"], waiting["approvals"][0]["message"]) == ("awaiting approval", "Pay 150?")
    assert command[2] in made.run("runs", "--awaiting-approval").stdout
    with ThreadPoolExecutor() as people:
        lost, won = sorted(
            people.map(lambda name: made.run(*command, "--by", name, "--json"), "ab"), key=lambda each: -each.returncode
        )
    [approval] = json.loads(won.stdout)["approvals"]
    assert lost.returncode != 0
    assert f"already approved by {approval['decided_by']}" in lost.stderr
    eventually(lambda: statuses() == {"succeeded": 4, "waiting": 7})
    assert (chain.call(token, "balanceOf", BOB), len(webhook.messages)) == (150, 1)

    chain.mine(5)
    eventually(lambda: made.sql("SELECT bool_and(state = 'settled') FROM rflow.payments") == [(True,)])
    made.sql("UPDATE rflow.payments SET waiting_since = now() - interval '25 hours' RETURNING 1")
    eventually(lambda: statuses() == {"succeeded": 7, "waiting": 4})
    assert chain.call(token, "balanceOf", ALICE) == 2400


def pay(function, *args):
    call = f"contract: Token, function: {function}, args: {json.dumps(args)}"
    return f"{{send_transaction: {{network: main, signer: payer, {call}}}}}"


async def test_approvals_and_transfers_for_others_count_and_a_stranger_is_refused(bench, chain, token):
    owner, payer = chain.accounts[:2]
    chain.send(token, "mint", owner, 2**255)
    chain.send(token, "approve", payer, 2**255)
    limits = f"token_budgets: {{Token: {2**254 + 10}}}, recipients: ['{BOB}']"
    more = f"signers: {{payer: {{private_key: '{chain.keys[1]}', {limits}}}}}"
    steps = [pay("approve", BOB, 7), pay("transferFrom", owner, BOB, 2**254 + 3), pay("approve", BOB, 1)]
    options = {"rpc": chain.url, "token": token.address, "more": more}
    bench.load(options, w=f"steps: [{', '.join(steps)}]", stranger=f"steps: [{pay('approve', ALICE, 0)}]")
    [key], [stranger] = await bench.add("w", {}), await bench.add("stranger", {})
    bench.start()
    assert "is not among the `recipients`" in (await bench.reaches(stranger, "failed"))["error"]
    await bench.holds("SELECT count(*) = 1 FROM rflow.held_runs")
    assert [step["status"] for step in (await bench.row(key))["steps"]] == ["succeeded", "succeeded", "waiting"]
    assert await bench.sql("SELECT token_amount FROM rflow.payments ORDER BY nonce") == [(7,), (2**254 + 3,)]

    await bench.stop()
    bench.load(options | {"more": more.replace(str(2**254 + 10), "1")}, w=f"steps: [{pay('approve', BOB, 0)}]")
    [revoking] = await bench.add("w", {"id": 1})
    bench.start()
    await bench.reaches(revoking, "succeeded")


async def test_a_signer_that_is_down_slow_or_lying_costs_no_nonce_and_no_transaction(bench, chain, cleanup):
    signer = cleanup.enter_context(Web3Signer(chain.keys[1]))
    remote = f"url: '{signer.url}', address: '{chain.accounts[1]}', timeout: 1s, headers: {{X-Key: k3yOfTheSigner}}"
    step = f"send_transaction: {{network: main, signer: payer, to: '{BOB}', value: 5}}"
    options = {"rpc": chain.url, "more": f"signers: {{payer: {{remote: {{{remote}}}}}}}"}
    bench.load(options, w=f"steps: [{{{step}, retry: {{attempts: 999, backoff: 0s}}}}]")

    async def fails_with(words):
        await bench.holds(f"SELECT steps -> 0 ->> 'error' LIKE '%{words}%' FROM rflow.runs")
        assert await bench.sql("SELECT count(*) FROM rflow.payments") == [(0,)]

    signer.down()
    [key] = await bench.add("w", {})
    bench.start()
    await fails_with("cannot be reached")
    signer.delay = 5
    signer.up()
    await bench.until(lambda: signer.requests)
    held_open = "state = 'idle in transaction' AND datname = current_database()"
    assert await bench.sql(f"SELECT query FROM pg_stat_activity WHERE {held_open} AND query LIKE '%payment%'") == []
    await fails_with("did not answer within 1s")
    signer.tamper, signer.delay = {"to": b"\x77" * 20}, 0
    await fails_with("it has another to")
    signer.tamper = {"chainId": 1}
    await fails_with("it has another chainId")
    honest, signer.account = signer.account, Account.from_key(chain.keys[2])
    await fails_with("refused to sign: No unlocked account")
    signer.tamper, signer.account = {}, honest
    assert (await bench.reaches(key, "succeeded"))["steps"][0]["output"]["nonce"] == 0
    assert (chain.balance(BOB), signer.requests[0].headers["X-Key"]) == (5, "k3yOfTheSigner")
