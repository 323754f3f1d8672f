"""`send_transaction` in a runner, on anvil: what a run's past may and may not do to its payment."""

import asyncio

import pytest

from rflow.errors import TransientError
from rflow.runtime import crash_points
from rflow.schemas.project.workflows import Handler
from rflow.sinks.payments.chain import PaymentNode
from rflow.sinks.steps.send_transaction import SendTransactionStep
from tests.harness.payments import event_in, minted
from tests.harness.runner import BOB
from tests.harness.services import sql


@pytest.fixture
def options(chain, token):
    return {"rpc": chain.url, "token": token.address, "more": f"signers: {{payer: {{private_key: '{chain.keys[1]}'}}}}"}


def pay(value, more=""):
    return f"{{send_transaction: {{network: main, signer: payer, to: '{BOB}', value: '{value}'}}, retry: 0, {more}}}"


async def test_a_stored_payment_outlasts_a_crash_its_inputs_and_its_attempts(bench, chain, options, monkeypatch):
    def crash_once_after_the_broadcast(point):
        sent = point == "step_attempted" and chain.rpc("eth_getTransactionCount", chain.accounts[1], "pending") == "0x1"
        if sent and sql(bench.database.url, "DELETE FROM rflow.state RETURNING 1"):
            raise TransientError("the runner is gone")

    step = pay("${{ state.owed }}", "if: '${{ default(state.owed, 0) > 0 }}'")
    bench.load(options, w=f"steps: [{{set_state: {{key: owed, value: 5}}}}, {step}]")
    chain.automine(False)
    monkeypatch.setattr(crash_points, "reach", crash_once_after_the_broadcast)
    [key] = await bench.add("w", {})
    bench.start()
    await bench.holds("SELECT epoch > 4 OR finished_at IS NOT NULL FROM rflow.runs")
    with monkeypatch.context() as silence:
        silence.setattr(SendTransactionStep, "default_timeout_seconds", 0.05)
        silence.setattr(PaymentNode, "polled_nonce", lambda *_: asyncio.Event().wait())
        await bench.holds("SELECT wake_at > now() + '0.5 s' OR finished_at IS NOT NULL FROM rflow.runs")
    assert (await bench.row(key))["finished_at"] is None
    chain.mine()
    assert (await bench.reaches(key, "succeeded"))["steps"][1]["output"]["nonce"] == 0
    assert chain.balance(BOB) == 5


async def test_on_return_of_a_composite_pays_only_while_every_event_is_back_unchanged(bench, chain, token, options):
    bench.load(options, w=f"on_return: [{pay('${{ trigger.args.value }}')}]")
    first, second = minted(chain, token, 1), minted(chain, token, 2)
    chain.reorg(2, keep=True)
    back, gone = event_in(chain.receipt(first["tx_hash"])), minted(chain, token, 3)
    chain.reorg(1)
    changed = second | {"args": second["args"] | {"value": 9}}
    for name, other in {"moved": second, "gone": gone, "changed": changed}.items():
        context = {"events": {"first": first | {"args": {}}, "other": other}}
        [key] = await bench.add("w", back, handler=Handler.ON_RETURN, context=context)
        await bench.sql("UPDATE rflow.runs SET key = %s WHERE key = %s RETURNING 1", [name, key])
    bench.start()
    await bench.reaches("moved", "succeeded")
    for name in ("gone", "changed"):
        assert "a reorg has removed or changed" in (await bench.reaches(name, "failed"))["error"]
    assert chain.balance(BOB) == 1


async def test_an_awaited_event_that_a_reorg_took_is_not_paid_for_but_can_be_refunded(bench, chain, token, options):
    wait = "{id: paid, wait_for: {event: {contract: Token, name: Transfer, network: main}}}"
    bench.load(options, w=f"steps: [{wait}, {pay(100)}]\non_failure: [{pay(1)}]")
    [key] = await bench.add("w", minted(chain, token, 1))
    await bench.arrive("wait:w:paid", minted(chain, token, 2))
    chain.reorg(1)
    bench.start()
    assert "a reorg has removed" in (await bench.reaches(key, "failed"))["error"]
    assert chain.balance(BOB) == 1
