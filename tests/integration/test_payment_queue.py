"""Many payments of one signer: what they ask of the node, and what the checks still catch when they overlap."""

import asyncio
import threading
import time
from collections import Counter
from dataclasses import replace

import pytest

from rflow.clients.rpc.live import CHECK_SECONDS
from rflow.runtime import health
from rflow.sinks.payments.drafting import FRESH_SECONDS
from rflow.sinks.payments.monitor import IDLE_SECONDS
from tests.harness.payments import event_in, minted
from tests.harness.provider import Provider
from tests.harness.runner import ALICE, BOB, Bench

POLL_SECONDS = 0.05
DEEP_BLOCKS = 70


@pytest.fixture
def provider(chain, cleanup):
    return cleanup.enter_context(Provider(chain))


@pytest.fixture
async def bench(servers, database_url, chain, token, provider):
    def step(terms):
        return f"steps: [{{send_transaction: {{network: main, signer: payer, {terms}}}, retry: 0}}]"

    async with Bench(servers, database_url, provider.url) as made:
        made.load(
            {"token": token.address, "more": f"signers: {{payer: {{private_key: '{chain.keys[1]}'}}}}"},
            confirmed=step(f"to: '{BOB}', value: 1, wait_for: confirmed"),
            ether=step(f"to: '{BOB}', value: 1"),
            tokens=step(f"contract: Token, function: transfer, args: ['{BOB}', 1]"),
        )
        yield made
    health.problems.clear()


async def five_more_attempts(bench):
    [(epoch,)] = await bench.sql("SELECT max(epoch) FROM rflow.runs")
    await bench.holds(f"SELECT min(epoch) >= {epoch + 5} FROM rflow.runs")


async def test_nothing_to_pay_costs_no_call_and_twenty_waiting_payments_cost_one_poll(bench, chain, token, provider):
    async def assert_one_poll():
        await five_more_attempts(bench)
        began, first = time.monotonic(), len(provider.calls)
        await five_more_attempts(bench)
        calls, seconds = Counter(provider.calls[first:]), time.monotonic() - began
        rare = seconds / CHECK_SECONDS + 2
        polls = [calls.pop(("eth_getBlockByNumber", tag, False), 0) for tag in ("latest", "finalized")]
        assert 0 < max(polls) <= seconds / POLL_SECONDS + 2 + rare
        assert {call[0] for call in calls} <= {"eth_syncing", "eth_getTransactionCount"}
        assert calls.total() <= 2 * rare

    bench.start()
    await bench.until(lambda: bench.sql("SELECT FROM rflow.kafka_marks WHERE payments_offset = 1"))
    await asyncio.sleep(IDLE_SECONDS)
    assert provider.calls == []

    chain.automine(False)
    hashes = [chain.submit(token, "mint", ALICE, 1) for _ in range(20)]
    chain.mine()
    await bench.add("confirmed", *(event_in(chain.receipt(tx_hash)) for tx_hash in hashes))
    await assert_one_poll()  # for the depth of their triggers
    chain.mine(DEEP_BLOCKS)
    await bench.holds("SELECT count(*) = 20 FROM rflow.payments WHERE state = 'sent'")
    chain.mine()
    await bench.holds("SELECT bool_and(state = 'mined') FROM rflow.payments")
    await assert_one_poll()  # for their own depth
    chain.mine(DEEP_BLOCKS)
    await bench.holds("SELECT bool_and(status = 'succeeded') FROM rflow.runs")
    assert chain.balance(BOB) == 20


async def test_checks_and_plain_transfers_overlap(bench, chain, token, provider):
    def once_all_have_asked(method):
        barrier = threading.Barrier(4, timeout=4)

        def answer(*params):
            if method == "eth_sendRawTransaction" or params[0] in triggers:
                barrier.wait()
                passed.append(method)
            return chain.rpc(method, *params)

        return answer

    events, passed = [minted(chain, token, 1) for _ in range(4)], []
    triggers, methods = {event["tx_hash"] for event in events}, ["eth_getTransactionReceipt", "eth_sendRawTransaction"]
    provider.answers = {method: once_all_have_asked(method) for method in methods}
    chain.automine(False)
    await bench.add("ether", *events)
    bench.start()
    await bench.until(lambda: passed.count(methods[1]) >= 4)
    assert passed[:4] == [methods[0]] * 4


async def test_a_call_is_still_simulated_on_top_of_the_payments_before_it(bench, chain, token):
    chain.send(token, "mint", chain.accounts[1], 3)
    events = [minted(chain, token, 1) for _ in range(6)]
    chain.automine(False)
    await bench.add("tokens", *events)
    bench.start()
    await bench.holds("SELECT count(*) >= 3 FROM rflow.payments WHERE state = 'sent'")
    await five_more_attempts(bench)
    chain.mine()
    await bench.holds("SELECT bool_and(finished_at IS NOT NULL) FROM rflow.runs")
    assert await bench.sql("SELECT count(*) FROM rflow.runs WHERE error LIKE '%nothing was sent%'") == [(3,)]
    assert (await bench.sql("SELECT count(*) FROM rflow.payments"), chain.call(token, "balanceOf", BOB)) == ([(3,)], 3)


async def test_a_trigger_that_is_orphaned_between_its_check_and_its_turn_is_not_paid(bench, chain, token, provider):
    def reorg_slowly(*_):
        provider.answers = {}
        chain.reorg(1)
        time.sleep(FRESH_SECONDS)
        return hex(21_000)

    provider.answers = {"eth_estimateGas": reorg_slowly}
    await bench.add("ether", minted(chain, token, 1))
    bench.start()
    await bench.until(lambda: not provider.answers)
    await five_more_attempts(bench)
    assert await bench.sql("SELECT FROM rflow.payments") == []


async def test_payments_leave_an_endpoint_that_has_stopped_syncing(bench, chain, token, provider):
    """The run has no event to compare the head with, and the stale endpoint knows neither nonce nor receipt."""
    network = replace(bench.project.networks["main"], rpc=(provider.url, chain.url))
    bench.project = replace(bench.project, networks={**bench.project.networks, "main": network})
    bench.start()
    await bench.reaches(*await bench.add("ether", {"id": 1}), "succeeded")
    provider.freeze()
    provider.answers = {"eth_getTransactionReceipt": lambda _: None, "eth_sendRawTransaction": lambda _: "0x"}
    chain.mine()
    await bench.reaches(*await bench.add("ether", {"id": 2}), "succeeded")
    assert chain.balance(BOB) == 2


async def test_a_run_whose_row_cannot_be_read_is_not_failed_while_it_pays(bench, chain):
    chain.automine(False)
    [key] = await bench.add("ether", {"id": 1})
    bench.start()
    await bench.holds("SELECT count(*) = 1 FROM rflow.payments WHERE state = 'sent'")
    await bench.stop()
    [(steps,)] = await bench.sql("SELECT steps::text FROM rflow.runs")
    await bench.sql("""UPDATE rflow.runs SET steps = '[{"id": 7}]' RETURNING 1""")
    bench.start()
    await bench.until(lambda: "its transaction is signed" in health.problems.get("runs of ether", ""))
    assert (await bench.row(key))["finished_at"] is None
    await bench.sql("UPDATE rflow.runs SET steps = %s::jsonb, wake_at = now() RETURNING 1", [steps])
    chain.mine()
    await bench.reaches(key, "succeeded")
    assert chain.balance(BOB) == 1
