"""Transactions reach a final topic and a lake as logs do."""

import jsonschema

from tests.bench import recordings
from tests.harness.exports import lake_rows, topic_records
from tests.harness.projects import notify, project_text

USDT = recordings.TOKENS["USDT"]


def test_an_export_has_just_its_own_transactions(project, replay_node, webhook):
    node, [block] = replay_node(recordings.TRACED), recordings.read(recordings.TRACED)
    blocks = f"start_block: {node.first}, end_block: {node.last}"
    failures = f"failed: {{ trigger: {{ transaction: {{ status: failed, {blocks} }} }}, steps: {notify('x')} }}"
    text = project_text(node, webhook, {"USDT": f"abi: erc20, address: {USDT}"}, failures)
    made = project(text)
    topic = f"rflow.{made.name}.calls"
    exports = f"""
exports:
  ether: {{ transactions: {{ internal: true }}, where: "${{{{ event.value > 0 }}}}", parquet: lake, {blocks} }}
  calls:
    transactions: [{{ contract: USDT, function: transfer }}]
    events: [USDT.Transfer]
    where: "${{{{ event.tx.to == event.address }}}}"
    topic: {topic}
    key: from
    start_block: {node.first}
    end_block: {node.last}
"""
    made.rewrite(text + exports)
    made.run("run", "--http", "off", check=True)

    moved = lake_rows(made.folder / "lake/chain/transactions", "id, status, value::BIGNUM > 0")
    assert len(moved) == len(set(moved)) == 166 and {row[1:] for row in moved} == {("succeeded", True)}
    records = topic_records(made.bootstrap, topic)
    schema = made.json("export", "--schema", "calls")
    for record in records:
        jsonschema.validate(record, schema)
    sent = [each for each in block["transactions"] if each["to"] == USDT and each["input"].startswith("0xa9059cbb")]
    expected = [(each["hash"], each["from"], str(int(each["input"][74:138], 16))) for each in sent]
    assert [(each["tx_hash"], each["from"], each["arg_value"]) for each in records if "status" in each] == expected
    assert {each["hash"] for each in sent} <= {each["tx_hash"] for each in records if "log_index" in each}
    made.run("export", "USDT.transfer_calls", "--out", "copy", check=True)
    assert lake_rows(made.folder / "copy/USDT/transfer_calls", 'tx_hash, "from", arg_value') == expected
