"""Transaction triggers on recorded blocks and on anvil."""

import json
from collections import Counter

import pytest
from web3 import Web3

from rflow.clients.rpc import Rpc
from rflow.errors import PermanentError
from rflow.indexer.replay import read_range
from rflow.schemas.records import Transaction
from tests.bench import recordings
from tests.harness.indexing import NOTIFY, project_of
from tests.harness.payments import Gateway
from tests.harness.projects import BOB, notify, outlast_grace, project_text, reached, start_ready

USDT = recordings.TOKENS["USDT"]
PROXY, PAYER, NESTER, DOOMED = ("0x" + digit * 40 for digit in "3456")
TRANSFER_ABI = {
    "type": "function",
    "name": "transfer",
    "inputs": [{"name": "to", "type": "address"}, {"name": "value", "type": "uint256"}],
    "outputs": [],
}
SENT_TO_TOKEN = 'where: "${{ trigger.tx.to == trigger.address }}"'
MOVES_ETHER = 'internal: true, where: "${{ trigger.value > 0 }}"'


def workflows(message="${{ trigger.id }}", **triggers):
    return "\n".join(
        f"{name}: {{ trigger: {{ {keys} }}, steps: {notify(message)} }}" for name, keys in triggers.items()
    )


def triggers_of(made, workflow):
    return [row[0] for row in made.sql("SELECT trigger FROM rflow.runs WHERE workflow = %s", (workflow,))]


def test_a_recorded_block_gives_its_failures_its_calls_and_its_ether(project, replay_node, webhook):
    node, [block] = replay_node(recordings.TRACED), recordings.read(recordings.TRACED)
    blocks = f"start_block: {node.first}, end_block: {node.last}"
    text = workflows(
        failed=f"transaction: {{ status: failed, {blocks} }}",
        usdt=f"transaction: {{ contract: USDT, function: transfer, {blocks} }}",
        ether=f"transaction: {{ {MOVES_ETHER}, {blocks} }}",
        direct=f"event: {{ contract: USDT, name: Transfer, {SENT_TO_TOKEN}, {blocks} }}",
    )
    made = project(project_text(node, webhook, {"USDT": f"abi: erc20, address: {USDT}"}, text))
    made.run("run", "--http", "off", check=True)

    failed = {
        receipt["transactionHash"]: int(receipt["gasUsed"], 16)
        for receipt in block["receipts"]
        if receipt["status"] == "0x0"
    }
    assert {each["tx_hash"]: each["gas_used"] for each in triggers_of(made, "failed")} == failed
    decode = Web3().eth.contract(abi=[TRANSFER_ABI]).decode_function_input
    sent = [each for each in block["transactions"] if each["to"] == USDT and each["input"].startswith("0xa9059cbb")]
    theirs = {each["hash"]: decode(each["input"])[1] for each in sent}
    theirs = {tx_hash: args | {"to": args["to"].lower()} for tx_hash, args in theirs.items()}
    assert {each["tx_hash"]: each["args"] for each in triggers_of(made, "usdt")} == theirs
    assert (len(failed), len(theirs), len(triggers_of(made, "ether"))) == (5, 8, 166)
    senders = {each["hash"]: each["from"] for each in block["transactions"] if each["to"] == USDT}
    assert {each["tx_hash"]: each["tx"]["from"] for each in triggers_of(made, "direct")} == {
        log["transactionHash"]: senders[log["transactionHash"]]
        for log in block["logs"]
        if log["transactionHash"] in senders and log["topics"][0] == recordings.TRANSFER
    }
    assert len(webhook.keys) == len(set(webhook.keys)) == len(made.sql("SELECT FROM rflow.runs"))
    rows = made.sql("SELECT tx_hash, arg_to, arg_value FROM rflow_indexer_rflow_idx_usdt.transfer_calls")
    assert {tx_hash: {"to": to, "value": value} for tx_hash, to, value in rows} == theirs
    calls = node.rpc("replay_calls")
    assert [calls[method] for method in ("eth_getBlockByHash", "eth_getBlockReceipts", "debug_traceBlockByHash")] == [
        1
    ] * 3

    told = {each["workflow"]: (each["outcome"], each["cause"]) for each in made.json("why", sent[0]["hash"])}
    assert told == {
        "failed": ("not seen", "other status"),
        "usdt": ("fired", None),
        "ether": ("filtered", None),
        "direct": ("fired", None),
    }
    replayed = made.json("replay", "ether", "--from-block", node.first, "--to-block", node.last)
    assert len(replayed["runs"]) == 166
    tailed = made.run("tail", "--from-start", "--limit", 1, "--json", check=True)
    assert json.loads(tailed.stdout)["type"] == "transaction"


async def read(url, chain_id, first, last, **keys):
    project = project_of({"w": {"trigger": {"transaction": keys}, "steps": NOTIFY}}, chain_id=chain_id, rpc=url)
    async with Rpc(project.networks["main"]) as rpc:
        segments = read_range(project, "main", rpc, project.sources_on("main"), first, last)
        return [record async for records, _ in segments for record in records]


@pytest.mark.parametrize(
    ("recording", "failed", "creations"),
    [("ethereum-18000000-18000000", 2, 1), ("ethereum-4369999-4369999", 2, 0), ("arbitrum-150000000-150000000", 0, 0)],
    ids=["a creation", "no status", "a system transaction"],
)
async def test_every_transaction_of_a_recorded_block_is_read(replay_node, recording, failed, creations):
    node, [block] = replay_node(f"{recording}.full"), recordings.read(f"{recording}.full")
    records = await read(node.url, node.chain_id, node.first, node.last, status="any")
    assert [(each.tx_hash, each.sender, each.to, int(each.value)) for each in records] == [
        (each["hash"], each["from"], each["to"], int(each["value"], 16)) for each in block["transactions"]
    ]
    assert sum(each.status == "failed" for each in records) == failed
    created = [receipt["contractAddress"] for receipt in block["receipts"] if receipt["contractAddress"]]
    assert [each.address for each in records if each.call_type == "create"] == created and len(created) == creations
    with pytest.raises(PermanentError, match=r"`internal: true` needs the traces.*debug_traceBlockByHash"):
        await read(node.url, node.chain_id, node.first, node.last, internal=True)


def install(chain, codes):
    for address, code in codes.items():
        chain.rpc("anvil_setCode", address, code)
    chain.mine()


def send(chain, to, data="0x", value=0, gas=500_000):
    """With its gas given, a call that fails is mined too."""
    fields = {"from": chain.accounts[0], "to": to, "data": data, "value": hex(value), "gas": hex(gas)}
    return chain.rpc("eth_sendTransaction", fields)


async def test_a_node_with_fewer_methods_gives_the_same_calls_however_deep_they_nest(chain):
    install(chain, {NESTER: f"0x{'6000' * 5}305af100", DOOMED: f"0x73{BOB[2:]}ff"})
    chain.automine(False)
    hashes = [send(chain, NESTER, gas=29_000_000), send(chain, DOOMED, value=7, gas=100_000), send(chain, BOB)]
    chain.mine()
    where = chain.chain_id, chain.head, chain.head
    records = await read(chain.url, *where, internal=True, status="any")
    assert Counter(each.tx_hash for each in records)[hashes[0]] > 500
    assert [(each.sender, each.to, each.value) for each in records if each.call_type == "selfdestruct"] == [
        (DOOMED, BOB, "7")
    ]
    assert len({each.id for each in records}) == len(records) and {type(each) for each in records} == {Transaction}

    chain.automine(True)
    chain.receipt(send(chain, DOOMED, value=7))
    where = chain.chain_id, chain.head, chain.head
    missing = {"error": {"code": -32601, "message": "Method not found"}}
    async with Gateway(chain.url) as gateway:
        lacking = {"debug_traceBlockByHash": missing, "eth_getTransactionReceipt": {"result": None}}
        gateway.meddle = lambda method, params: lacking.get(method)
        assert await read(gateway.url, *where, internal=True) == await read(chain.url, *where, internal=True)
        assert {"debug_traceBlockByNumber", "eth_getBlockReceipts"} <= {method for method, _ in gateway.requests}


def test_a_failed_call_a_call_through_a_proxy_and_a_contracts_ether_fire_once(project, chain, webhook, eventually):
    vault = chain.deploy("Vault")
    proxy_code = f"0x363d3d373d3d3d363d73{vault.address[2:]}5af43d82803e903d91602b57fd5bf3"
    install(chain, {PROXY: proxy_code, PAYER: f"0x{'6000' * 4}3473{BOB[2:]}5af100"})
    contracts = {"Vault": vault, "Proxy": f'abi: [erc1967, "{vault.abi_path}"], address: {PROXY}'}
    text = workflows(
        "${{ run.workflow }} ${{ trigger.value }}",
        failed="transaction: { to: Vault, status: failed }",
        proxied="transaction: { contract: Proxy, function: pay, internal: true }",
        ether=f"transaction: {{ from: {PAYER}, {MOVES_ETHER} }}",
        deep=f"transaction: {{ to: {BOB}, internal: true, confirmations: 6 }}",
    )
    made = project(project_text(chain, webhook, contracts, text))
    process = start_ready(made)

    def act(value):
        send(chain, vault.address, vault.calldata("fail"), value)
        send(chain, PROXY, vault.calldata("pay", value), value)
        chain.receipt(send(chain, PAYER, value=value))

    def once_each(*values):
        return sorted(f"{name} {value}" for value in values for name in ("failed", "proxied", "ether"))

    act(1)
    eventually(lambda: len(webhook.messages) == 3 and reached(made, chain.head))
    process.kill9()
    blocks = [chain.rpc("eth_getBlockByNumber", hex(chain.head - back), False) for back in (2, 1, 0)]
    signed = [chain.rpc("eth_getRawTransactionByHash", each) for block in blocks for each in block["transactions"]]
    chain.rpc("anvil_reorg", 3, [])
    chain.automine(False)
    for transaction in signed:  # all three return, in one later block
        chain.rpc("eth_sendRawTransaction", transaction)
    chain.mine()
    chain.automine(True)
    moved_to = chain.head
    start_ready(made)
    outlast_grace(made, chain)

    act(2)
    eventually(lambda: len(webhook.messages) == 7 and reached(made, chain.head))
    chain.reorg(3)  # these never return
    outlast_grace(made, chain, reorgs=2)
    chain.mine(6)
    eventually(lambda: reached(made, chain.head))
    assert sorted(webhook.messages) == sorted([*once_each(1, 2), "deep 1"])
    runs = made.sql("SELECT status, trigger -> 'value', trigger -> 'block_number' FROM rflow.runs")
    assert Counter((status, value) for status, value, _ in runs) == {("succeeded", 1): 4, ("orphaned", 2): 3}
    assert {block for status, _, block in runs if status == "succeeded"} == {moved_to}
    stored = 'SELECT "from", value, status, block_number FROM rflow_indexer_rflow_idx_vault.transactions'
    assert made.sql(stored) == [(chain.accounts[0], 1, "failed", moved_to)]
