"""A payment that rests on a transaction, or on a log's `tx`, is signed only if the chain has just that."""

from pathlib import Path

from rflow.clients.rpc import Rpc
from rflow.indexer.replay import read_range
from rflow.ops.kinds import parse_project
from rflow.runtime import health
from rflow.schemas.records import whole_event_of
from tests.harness.runner import ALICE, BOB, Bench

PAYER = "0x" + "4" * 40
PROJECT = """
name: {name}
networks: {{ main: {{ chain_id: 31337, rpc: "{chain.url}", poll_interval: 50ms }} }}
contracts: {{ Token: {{ abi: [erc20, "function mint(address to, uint256 value)"], address: "{token}" }} }}
signers: {{ payer: {{ private_key: "{key}" }} }}
workflows:
  call:
    trigger: {{ transaction: {{ contract: Token, function: mint, from: "{sender}" }} }}
    steps: &pay
      - send_transaction: {{ network: main, signer: payer, to: "${{{{ trigger.tx.from }}}}", value: 1 }}
        retry: 0
  inner: {{ trigger: {{ transaction: {{ to: "{bob}", internal: true }} }}, steps: *pay }}
  anyone: {{ trigger: {{ transaction: {{ contract: Token, function: mint }} }}, steps: *pay }}
  log: {{ trigger: {{ event: {{ contract: Token, name: Transfer }} }}, steps: *pay }}
"""


async def events_of(project, workflow, last):
    [source] = project.workflows[workflow].trigger_subscriptions[0].sources
    async with Rpc(project.networks["main"]) as rpc:
        segments = read_range(project, "main", rpc, [source], 1, last)
        return [whole_event_of(each, source.event.typed(each.args)) async for found, _ in segments for each in found]


async def test_only_a_call_that_the_chain_has_and_the_workflow_watches_is_paid_for(servers, database_url, chain, token):
    sender = chain.accounts[0]
    chain.rpc("anvil_setCode", PAYER, f"0x{'6000' * 4}3473{BOB[2:]}5af100")
    chain.send(token, "mint", ALICE, 5)
    chain.send(token, "mint", ALICE, 6, sender=chain.accounts[2])
    chain.receipt(chain.rpc("eth_sendTransaction", {"from": sender, "to": PAYER, "value": "0x9"}))
    async with Bench(servers, database_url, "") as bench:
        text = PROJECT.format(name=bench.name, chain=chain, token=token, key=chain.keys[1], sender=sender, bob=BOB)
        bench.project = project = parse_project(text, Path("/nowhere/rflow.yaml"), {})
        (call, strangers), [inner], (log, _) = [
            await events_of(project, name, chain.head) for name in ("anyone", "inner", "log")
        ]
        real = [("call", call), ("inner", inner), ("log", log)]
        forged = [
            ("call", call | {"args": call["args"] | {"value": 99}}),
            ("call", call | {"gas_used": 10**6}),
            ("call", call | {"id": call["id"] + ":0"}),
            ("call", strangers),
            ("call", strangers | {"from": sender}),
            ("inner", inner | {"value": 10}),
            ("inner", inner | {"call_index": 0}),
            ("inner", inner | {"id": inner["id"][:-1] + "1"}),
            *((name, event | {"tx": event["tx"] | {"from": ALICE}}) for name, event in real),
        ]
        keys = []
        for number, (name, event) in enumerate([*real, *forged]):
            [made] = await bench.add(name, event)
            keys.append(f"event:{name}:{number}")
            change = (
                "UPDATE rflow.runs SET key = %s, created_at = now() - interval '1 minute' WHERE key = %s RETURNING 1"
            )
            await bench.sql(change, [keys[-1], made])
        bench.start()
        await bench.holds("SELECT bool_and(finished_at IS NOT NULL) FROM rflow.runs")
        errors = [(await bench.row(key))["error"] for key in keys]
    health.problems.clear()
    assert errors[: len(real)] == [None] * len(real)
    assert ["nothing was sent" in (error or "") for error in errors[len(real) :]] == [True] * len(forged)
    assert int(chain.rpc("eth_getTransactionCount", chain.accounts[1], "pending"), 16) == len(real)
