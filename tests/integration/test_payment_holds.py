"""Holds on payments, in a runner on anvil."""

import asyncio

import pytest

from rflow.ops.inspect.status.runs import read_run
from rflow.runtime import crash_points, health
from rflow.sinks.payments import holds
from rflow.sinks.payments.holds import HoldScope
from tests.harness.runner import BOB, Bench
from tests.harness.services import sql


@pytest.fixture
async def bench(servers, database_url, webhook, chain):
    async with Bench(servers, database_url, webhook.url) as made:
        signers = f"signers: {{one: {{private_key: '{chain.keys[1]}'}}, two: {{private_key: '{chain.keys[2]}'}}}}"
        made.load({"rpc": chain.url, "more": signers}, first=paying("one", 1), second=paying("two", 10))
        yield made
    health.problems.clear()


def paying(signer, value):
    return f"steps: [{{send_transaction: {{network: main, signer: {signer}, to: '{BOB}', value: {value}}}, retry: 0}}]"


async def parked(bench, key):
    await bench.holds(f"SELECT wake_at > now() + interval '10 min' FROM rflow.runs WHERE key = '{key}'")
    async with bench.database.connection() as conn:
        return await read_run(conn, key)


async def test_each_scope_holds_only_its_payments_until_every_cause_has_lifted_its_hold(bench, chain):
    bench.start()
    scopes = [(HoldScope.ALL, ""), (HoldScope.SIGNER, "one"), (HoldScope.WORKFLOW, "first"), (HoldScope.RUN, "first:3")]
    for number, (scope, target) in enumerate(scopes):
        async with bench.database.connection() as conn:
            await holds.place(conn, "audit", "an audit is on", scope, [target])
            await holds.place(conn, "other", "so is another", HoldScope.RUN, [f"first:{number}"])
            [held], [beside] = await bench.add("first", {"id": number}), await bench.add("second", {"id": number})
            run = await parked(bench, held)
            assert (run["status"], run["steps"][0]["attempts"]) == ("waiting", 0)
            assert set(run["held"].split("; ")) == {"an audit is on", "so is another"}
            await bench.until(lambda: "an audit is on" in health.problems.get(holds.PROBLEM, ""))
            await (parked(bench, beside) if scope is HoldScope.ALL else bench.reaches(beside, "succeeded"))

            assert await holds.lift(conn, "other") == 1
            assert (await parked(bench, held))["held"] == "an audit is on"
            assert chain.balance(BOB) % 10 == number
            await holds.lift(conn, "audit", scope, [target])
        await bench.reaches(held, "succeeded")
        await bench.reaches(beside, "succeeded")
    assert chain.balance(BOB) == 44
    await bench.until(lambda: holds.PROBLEM not in health.problems)


async def test_a_hold_placed_after_the_signing_still_keeps_the_nonce_from_being_taken(bench, chain, monkeypatch):
    def hold_once_signed(point):
        if point == "payment_signed":
            sql(bench.database.url, "INSERT INTO rflow.payment_holds VALUES ('all', '', 'audit', 'an audit is on')")

    monkeypatch.setattr(crash_points, "reach", hold_once_signed)
    [key] = await bench.add("first", {"id": 1})
    bench.start()
    await parked(bench, key)
    assert (await bench.sql("SELECT FROM rflow.payments"), chain.balance(BOB)) == ([], 0)


async def test_placing_a_hold_waits_for_a_payment_that_is_taking_its_nonce(bench):
    [key] = await bench.add("first", {"id": 1})
    async with bench.database.connection() as other:
        async with bench.database.transaction() as conn:
            assert not await holds.covers(conn, key, "one")
            placing = asyncio.create_task(holds.place(other, "audit", "an audit is on", HoldScope.ALL))
            await bench.holds("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND locktype = 'advisory'")
            assert not placing.done()
        await placing
        assert await holds.covers(other, key, "one")
