"""Compares runs, rows, exports, deliveries and balances with a naive reading of the chains."""

import json
import math
from collections import Counter, defaultdict, namedtuple

from tests.chaos.world import COOLDOWN, COUNT, DEPTH, WINDOW, WITHIN
from tests.harness import eventually, models
from tests.harness.alarms import silence_alarms, window_alarms
from tests.harness.exports import exported_through, lake_rows, topic_messages
from tests.harness.fake_chain import topic
from tests.harness.projects import reached

Event = namedtuple("Event", "id time hash to value block")
RUNS = "SELECT key, workflow, handler, status, trigger, context, error FROM rflow.runs ORDER BY sequence"
Run = namedtuple("Run", "key workflow handler status trigger context error")


def events(chain, contract, signature):
    query = {"address": contract.address, "topics": [topic(signature)], "fromBlock": "0x0"}
    found, ordinals = [], Counter()
    for log in chain.rpc("eth_getLogs", query):
        kind = f"{chain.chain_id}:{log['transactionHash']}:{contract.address}:{log['topics'][0]}"
        value, time = int(log["data"][:66], 16), int(log["blockTimestamp"], 16)
        block = int(log["blockNumber"], 16)
        found.append(Event(f"{kind}:{ordinals[kind]}", time, log["blockHash"], log["topics"][-1], value, block))
        ordinals[kind] += 1
    return found


def release_payments(world):
    """Does what the manual tells an operator to do after a restore. A doubtful payment is found by its amount."""
    if not world.project.sql("SELECT FROM rflow.payment_holds"):
        return
    assert world.restored, "payments are held, though the database was never restored"
    doubtful = world.project.json("recover", "--release")["doubtful"]
    paid = {event.value for event in events(world.away, world.far_vault, "Paid(uint256,uint256)")}
    for payment in doubtful:
        verdict = "--paid" if int(payment["value"]) in paid else "--pay"
        world.project.run("recover", verdict, payment["run_key"], check=True)


def settle(world, timeout=180):
    """Everything ends, with no help but the release of payments that a restored database has held.

    A backlog of payments may take longer than `timeout` on a busy machine. It is a stall only if none is made.
    """
    world.busy, made = False, world.project
    last = world.home.head + DEPTH + 4
    eventually(lambda: world.home.head > last)
    heads = {"home": world.home.head, "away": world.away.head}
    waiting = "SELECT FROM rflow.composite_matches UNION ALL SELECT FROM rflow.claims WHERE standing = 'missing'"
    waiting += (
        " UNION ALL SELECT FROM rflow.held_events UNION ALL SELECT FROM rflow.composite_queue WHERE events > '{}'"
    )
    waiting += " UNION ALL SELECT FROM rflow.alarms WHERE workflow = 'busy'"
    waiting += " UNION ALL SELECT FROM rflow.silence_keys WHERE NOT silent UNION ALL SELECT FROM rflow.lanes"

    def ended():
        world.restart_refused_starts()
        release_payments(world)
        exported = exported_through(made, "clean", "lake") >= heads["home"] - DEPTH
        return (
            exported and not made.sql(waiting) and all(reached(made, head, network) for network, head in heads.items())
        )

    def unpaid():
        return len(made.sql("SELECT FROM rflow.runs WHERE workflow = 'payout' AND finished_at IS NULL"))

    while not ended():
        eventually(lambda before=unpaid(): ended() or unpaid() < before, timeout)  # noqa: B008


def judge(world):
    """Returns what was compared."""
    runs = [Run(*row) for row in world.project.sql(RUNS)]
    transfers, deposits, settlements = judge_effects(world)
    assert [run for run in runs if run.status not in ("succeeded", "orphaned")] == []
    _judge_alerts([run for run in runs if run.workflow == "alert"], transfers, world.brought_back)
    fired = [run.trigger["id"] for run in runs if run.workflow == "throttled"]
    assert fired == [event.id for event in models.throttled(transfers, COUNT, WINDOW, COOLDOWN)]
    bridged = [run.context["events"] for run in runs if run.workflow == "bridge"]
    pairs = sorted((both["deposit"]["id"], both["settled"] and both["settled"]["id"]) for both in bridged)
    assert pairs == sorted(models.paired(deposits, settlements, WITHIN).items())
    _judge_deposits(world, runs, deposits)
    _judge_exports(world, {"Token/Transfer": transfers, "Vault/Deposit": deposits})
    repeats = _judge_deliveries(world, runs)
    return {
        "events": len(transfers) + len(deposits) + len(settlements),
        "runs": len(runs),
        "orphaned runs": sum(run.status == "orphaned" for run in runs),
        "payments": len(deposits),
        "logs in each export": len(transfers) + len(deposits),
        "webhooks sent again with the same key": repeats,
    }


def judge_effects(world):
    """What can be told without the journal, which retention may have pruned. Returns the chains' events."""
    transfers = events(world.home, world.token, "Transfer(address,address,uint256)")
    deposits = events(world.home, world.vault, "Deposit(address,uint256)")
    settlements = events(world.away, world.far_vault, "Settled(address,uint256)")
    _judge_rows(world, {"token.transfer": transfers, "vault.deposit": deposits, "vault.settled": settlements})
    _judge_payments(world, deposits)
    delivered = {body["run_key"] for body in world.webhook.bodies}
    throttled = models.throttled(transfers, COUNT, WINDOW, COOLDOWN)
    assert {key for key in delivered if key.startswith("event:throttled:")} == {
        f"event:throttled:{event.id}:confirmed" for event in throttled
    }
    alerted = {key.removeprefix("return:") for key in delivered}
    assert {f"event:alert:{event.id}:confirmed" for event in transfers} <= alerted, "an alert was lost"
    return transfers, deposits, settlements


def _judge_rows(world, expected):
    for table, found in expected.items():
        column = "value" if table == "token.transfer" else "amount"
        rows = world.project.sql(f"SELECT block_hash, {column} FROM rflow_indexer_rflow_idx_{table}")
        assert sorted(rows) == sorted((event.hash, event.value) for event in found), table


def _judge_exports(world, expected):
    on_topic, by_key = defaultdict(list), defaultdict(list)
    for message in topic_messages(world.bootstrap, "final"):
        record = json.loads(message.value())
        value = int(record.get("value") or record["amount"])
        on_topic[f"{record['contract']}/{record['event']}"].append((record["id"], record["block_hash"], value))
        by_key[message.key()].append((message.partition(), record["block_number"], record["log_index"]))
    assert all(places == sorted(places) and places[0][0] == places[-1][0] for places in by_key.values())
    for name, found in expected.items():
        assert sorted(on_topic[name]) == sorted((each.id, each.hash, each.value) for each in found), f"{name} in final"
        column = "value" if name == "Token/Transfer" else "amount"
        rows = lake_rows(world.project.folder / "lake" / name, f"block_hash, {column}::bigint")
        assert sorted(rows) == sorted((each.hash, each.value) for each in found), f"{name} in the lake"


def _judge_alerts(runs, transfers, brought_back):
    firsts, keys = {run.trigger["id"]: run for run in runs if run.handler == "steps"}, {run.key for run in runs}
    final = {event.id: event for event in transfers}
    assert final.keys() <= firsts.keys(), "a run was lost"
    for name, run in firsts.items():
        orphaned = run.status == "orphaned"
        assert (f"reorg:{run.key}" in keys) == orphaned
        if not (orphaned and name not in final and run.trigger["tx_hash"] in brought_back):  # taken by a second reorg
            assert (f"return:{run.key}" in keys) == (orphaned and name in final)
        assert orphaned or run.trigger["block_hash"] == final[name].hash


def _judge_deposits(world, runs, deposits):
    """The workflows that come and go, read a list, count in a window and wait for a silence."""

    def of(workflow):
        return [run for run in runs if run.workflow == workflow]

    def is_listed(event):
        return "0x" + event.to[-40:] in [listed for first, listed in world.listed if first <= event.block][-1]

    assert sorted(run.trigger["id"] for run in of("extra")) == sorted(event.id for event in deposits)
    assert [run.trigger["id"] for run in of("listed")] == [event.id for event in deposits if is_listed(event)]
    bursts = models.windowed(deposits, WITHIN, lambda held: len(held) >= COUNT, math.inf)
    assert window_alarms(of("busy"), lambda user: "0x" + user[2:].zfill(64)) == bursts
    assert silence_alarms(of("quiet")) == models.silences(deposits, WITHIN, math.inf)


def _judge_payments(world, deposits):
    paid = events(world.away, world.far_vault, "Paid(uint256,uint256)")
    assert len(paid) == len(deposits), "a payment was lost or doubled"
    assert world.away.balance(world.far_vault) == sum(deposit.value for deposit in deposits)
    assert int(world.away.rpc("eth_getTransactionCount", world.payer, "latest"), 16) == len(deposits)


def _judge_deliveries(world, runs):
    """A webhook that a crash interrupts is sent again, so what counts is its key."""
    delivered = {(body["run_key"], key) for body, key in zip(world.webhook.bodies, world.webhook.keys, strict=True)}
    run_keys = Counter(run_key for run_key, _ in delivered)
    assert set(run_keys.values()) == {1}, "one run was delivered under two keys"
    owed = {run.key for run in runs if run.status == "succeeded" and run.workflow != "payout"}
    assert owed <= run_keys.keys() <= {run.key for run in runs}
    return len(world.webhook.keys) - len(delivered)
