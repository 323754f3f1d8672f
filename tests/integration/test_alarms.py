"""Windows, silences and polls by key, in whole runs."""

import json
from collections import Counter

from rflow.streams.triggers.window.blocks import logs_in
from tests.harness import eventually
from tests.harness.first_release import migrate_as_first_release
from tests.harness.projects import ALICE, BOB, USDC, notify, project_text, reached, start_ready
from tests.harness.provider import Provider
from tests.harness.runner import Bench
from tests.integration.test_supervisor import get, served_at

# For each log, its sender's sum with and without it. A threshold on a sum can only be crossed as a log enters.
CROSSINGS = """
SELECT tx_hash, log_index, total FROM (
    SELECT this.tx_hash, this.log_index, this.value, sum(held.value) AS total
    FROM rflow_indexer_rflow_idx_usdc.transfer AS this JOIN rflow_indexer_rflow_idx_usdc.transfer AS held
        ON held."from" = this."from" AND held.block_timestamp > this.block_timestamp - interval '1 minute'
        AND (held.block_number, held.log_index) <= (this.block_number, this.log_index)
    GROUP BY 1, 2, 3
) AS sums WHERE total > 300000e6 AND total - value <= 300000e6
"""
EIGHTH = "${{ event.log_index % 8 }}"
THREE = "${{ window.count >= 3 }}"
BURSTS = """
SELECT count(*) FROM (
    SELECT FROM rflow_indexer_rflow_idx_usdc.transfer GROUP BY block_number, log_index % 8 HAVING count(*) >= 3
) AS busy
"""
HELD = """
SELECT key #>> '{}', sum((values ->> 'sent')::numeric) FROM rflow.window_logs WHERE workflow = 'drain' GROUP BY 1
"""
LAST_MINUTE = """
SELECT "from", sum(value) FROM rflow_indexer_rflow_idx_usdc.transfer
WHERE block_timestamp > (SELECT to_timestamp(block_timestamp - 60) FROM rflow.clocks WHERE owner = 'main') GROUP BY 1
"""


def by_sender(node, webhook):
    event = f"event: {{ contract: USDC, name: Transfer, start_block: {node.first}, end_block: {node.last} }}"
    watched = f'{event}, key: "${{{{ event.args.from }}}}"'
    handlers = f"steps: {notify('on')}, on_recover: {notify('off')}"
    sent = 'values: { sent: { sum: "${{ event.args.value }}" } }, condition: "${{ window.sent > wei(300000, 6) }}"'
    workflows = f"""
        drain: {{ trigger: {{ window: {{ {watched}, over: 1m, {sent} }} }}, {handlers} }}
        burst: {{ trigger: {{ window: {{ {event}, key: "{EIGHTH}", blocks: 1, condition: "{THREE}" }} }}, {handlers} }}
        quiet: {{ trigger: {{ silence: {{ {watched}, for: 3m }} }}, {handlers} }}
    """
    return project_text(node, webhook, {"USDC": f"abi: erc20, address: {USDC}"}, workflows)


def keys_of(runs):
    return sorted(run["key"] for run in runs)


def test_windows_equal_sql_and_a_backfill_live_running_replay_and_a_reset_agree(project, mainnet_node, webhook):
    node = mainnet_node()
    made = project(by_sender(node, webhook))
    made.run("run", "--http", "off", check=True)
    runs = made.json("runs")
    drains = [run for run in runs if (run["workflow"], run["handler"]) == ("drain", "steps")]
    fired = [(r["trigger"]["tx_hash"], r["trigger"]["log_index"], int(r["context"]["window"]["sent"])) for r in drains]
    assert sorted(fired) == sorted(made.sql(CROSSINGS))
    counts = Counter((run["workflow"], run["handler"]) for run in runs)
    assert [(counts["burst", "steps"],)] == made.sql(BURSTS)
    assert len(counts) == 6
    assert sorted(made.sql(HELD)) == sorted(made.sql(LAST_MINUTE))
    assert made.sql("SELECT count(*) FROM rflow.alarms") == [
        (2 * sum(r["handler"] == "steps" for r in runs) - len(runs),)
    ]
    assert {each["outcome"] for each in made.json("why", fired[0][0])} >= {"fired", "counted"}

    blocks = ("--from-block", node.first, "--to-block", node.last)
    replayed = [run for name in ("drain", "burst", "quiet") for run in made.json("replay", name, *blocks)["runs"]]
    assert keys_of(replayed) == keys_of(runs)
    made.run("rewind", "--network", "main", "--to-earliest", check=True)
    made.run("run", "--http", "off", check=True)
    assert keys_of(made.json("runs")) == keys_of(runs)
    assert len(webhook.requests) == len(runs)

    growing = mainnet_node(head=node.first)
    live = project(by_sender(node, webhook).replace(node.url, growing.url))
    running = start_ready(live)
    for block in range(node.first + 1, node.last + 1):
        growing.rpc("replay_advance")
        if block == node.first + 12:
            running.kill9()
            running = live.start()
        eventually(lambda block=block: live.sql("SELECT FROM rflow.clocks WHERE block_number >= %s", [block]))
    assert running.wait() == 0
    assert keys_of(live.json("runs")) == keys_of(runs)


def test_a_silence_is_in_block_time_so_a_node_that_stops_causes_none(project, anvil, webhook, cleanup):
    chain = anvil()
    token = chain.deploy("Token")
    provider = cleanup.enter_context(Provider(chain))
    workflow = f"""
        quiet:
          trigger:
            silence:
              event: {{ contract: Token, name: Transfer }}
              key: "${{{{ event.args.to }}}}"
              keys: [{BOB}]
              for: 1h
          steps: {notify("on ${{ silence.key }}")}
          on_recover: {notify("off ${{ silence.key }}")}
    """
    made = project(project_text(chain, webhook, {"Token": token}, workflow).replace(chain.url, provider.url))
    url = served_at(start_ready(made, "run", "--http", "127.0.0.1:0"))

    def pass_minutes(minutes, *receivers):
        chain.rpc("evm_increaseTime", minutes * 60)
        chain.mine()
        for receiver in receivers:
            chain.send(token, "mint", receiver, 1)

    eventually(lambda: made.sql("SELECT 1 FROM rflow.silence_keys"))  # so its clock starts where the replay's will
    pass_minutes(1, ALICE)
    eventually(lambda: reached(made, chain.head))
    provider.freeze()
    for _ in range(4):
        pass_minutes(50, ALICE)
    provider.frozen_at = None
    eventually(lambda: webhook.messages)
    page = json.loads(get(f"{url}/api/alarms")[1])
    assert ([row["key"] for row in page["rows"]], page["triggers"][0]["holds"]) == ([BOB], "2 keys, 1 silent")
    assert made.run("runs", "show", page["rows"][0]["run_key"], check=True).stdout
    pass_minutes(1, BOB)
    eventually(lambda: webhook.messages == [f"on {BOB}", f"off {BOB}"])
    assert made.json("replay", "quiet", "--from-block", 1, "--to-block", chain.head, "--diff")["runs"] == []
    assert made.sql("SELECT key #>> '{}', silent FROM rflow.silence_keys ORDER BY 1") == [(ALICE, False), (BOB, False)]


class CountingProvider(Provider):
    def __init__(self, chain):
        super().__init__(chain)
        self.batches = []

    def _reply(self, request):
        if isinstance(request, list):
            self.batches.append({json.dumps(one["params"][-1]) for one in request})
        return super()._reply(request)


def test_a_thousand_balances_take_a_handful_of_requests_at_one_block(project, anvil, webhook, cleanup):
    chain = anvil()
    provider = cleanup.enter_context(CountingProvider(chain))
    provider.answers = {"eth_getBalance": lambda address, _: hex(int(address, 16) % 500)}
    workflow = f"""
        empty:
          trigger:
            read:
              for_each: "${{{{ lists.all }}}}"
              balance: "${{{{ item }}}}"
              every: 1h
              condition: "${{{{ output == 0 }}}}"
          steps: {notify("${{ trigger.key }}")}
    """
    addresses = [f"0x{number:040x}" for number in range(1, 1001)]
    text = project_text(chain, webhook, {"Token": "abi: erc20"}, workflow).replace(chain.url, provider.url)
    start_ready(project(text + "lists: { all: { file: all.txt } }\n", {"all.txt": "\n".join(addresses)}))
    eventually(lambda: sorted(webhook.messages) == [addresses[499], addresses[999]])
    assert (len(provider.batches), len(set.union(*provider.batches)), len(provider.calls) < 1010) == (4, 1, True)


def test_each_key_of_a_poll_fires_and_recovers_once_through_a_kill(project, anvil, webhook):
    chain = anvil()
    token = chain.deploy("Token")

    def handlers(name, says):
        return f"""steps: {notify(f"{name} on {says}")}
          on_recover: {notify(f"{name} off {says}")}"""

    workflows = f"""
        rows:
          trigger:
            query: {{ sql: SELECT * FROM levels, key: Tank, every: 100ms, condition: "${{{{ output.level > 5 }}}}" }}
          {handlers("rows", "${{ trigger.key }}")}
        count:
          trigger:
            query: {{ sql: SELECT * FROM levels, as: rows, every: 100ms, condition: "${{{{ len(output) == 1 }}}}" }}
          {handlers("count", "${{ len(trigger.args.output) }}")}
        items:
          trigger:
            read:
              for_each: ["{token.address}", "{ALICE}"]
              contract: Token
              address: "${{{{ item }}}}"
              function: balanceOf
              args: ["{BOB}"]
              every: 100ms
              condition: "${{{{ output > 0 }}}}"
          {handlers("items", "${{ trigger.args.previous }}")}
    """
    made = project(project_text(chain, webhook, {"Token": token}, workflows))

    def said(name):
        return [message.removeprefix(f"{name} ") for message in webhook.messages if message.startswith(name)]

    made.sql("CREATE TABLE levels AS SELECT 'a' AS tank, 9 AS level")
    running = start_ready(made)
    eventually(lambda: (said("rows"), said("count")) == (["on a"], ["on 1"]))
    running.wait_for_log(f"items cannot read 1 of its items, such as {ALICE}")
    eventually(lambda: not made.sql("SELECT FROM rflow.runs WHERE finished_at IS NULL"))
    running.kill9()
    made.sql("INSERT INTO levels VALUES ('b', 6), ('c', 1)")
    chain.send(token, "mint", BOB, 3)
    start_ready(made)
    eventually(lambda: (said("rows"), said("count"), said("items")) == (["on a", "on b"], ["on 1", "off 3"], ["on 0"]))
    made.sql("DELETE FROM levels WHERE tank = 'a'")
    eventually(lambda: said("rows")[2:] == ["off a"])
    made.sql("UPDATE levels SET level = 0")
    eventually(lambda: said("rows")[3:] == ["off b"])
    assert made.sql("SELECT workflow FROM rflow.alarms") == [("items",)]


async def test_the_upgrade_keeps_the_logs_that_a_window_holds(servers, database_url, webhook, tmp_path):
    bench = Bench(servers, database_url, webhook.url)
    await migrate_as_first_release(bench, tmp_path, migrations=26)
    event = {"network": "main", "block_number": 7, "block_timestamp": 84, "args": {"memo": "it's \"ü\" \\'"}}
    block = {"leaves_at": 144, "keys": ["a"], "values": [[5]], "logs": json.dumps([event])}
    async with bench.database.session() as conn:
        for name, row in {"block:main:7": block, "summary": {"now": 84, "names": ["sent"]}}.items():
            entry = [f"w:window:state:{name}", json.dumps(row | {"workflow": "w"})]
            await conn.execute("INSERT INTO rflow.operator_state (owner, key, value) VALUES ('', %s, %s)", entry)
    async with bench:
        assert await bench.sql("SELECT key, values, event FROM rflow.window_logs") == [("a", {"sent": 5}, event)]
        [(text,)] = await bench.sql("SELECT value ->> 'logs' FROM rflow.operator_state WHERE value ? 'logs'")
    assert logs_in(text) == [event]
