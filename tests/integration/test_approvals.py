"""`approval` in a runner: who may answer, and when."""

import asyncio

import pytest

from rflow.errors import UserError
from rflow.sinks import approvals
from rflow.sinks.approvals import Decision
from rflow.sinks.runner.control import retry_runs
from rflow.sinks.runner.repairs import RunSelection, retry_selected
from tests.harness.runner import project_of, transfer

ASK = "approval: {channel: hook, message: 'Pay ${{ trigger.args.value }}?'}"
DONE = "{notify: {channel: hook, message: done}}"


async def answer(bench, key, decision=Decision.APPROVED, step=None, by="alice", reason=None):
    async with bench.database.transaction() as conn:
        await approvals.decide(conn, key, step, decision, by, reason)


async def asked(bench, times):
    await bench.holds(f"SELECT count(*) = {times} FROM rflow.approvals WHERE announced")


async def test_a_late_answer_to_one_request_cannot_approve_the_next(bench, webhook):
    bench.load(w=f"steps: [{{id: each, for_each: [1, 2], {ASK}}}, {DONE}]")
    [key] = await bench.add("w")
    bench.start()
    await asked(bench, 1)
    answers = await asyncio.gather(*(answer(bench, key, by=name) for name in "abcd"), return_exceptions=True)
    assert sum(each is None for each in answers) == 1
    await asked(bench, 2)
    with pytest.raises(UserError, match=r"each#0 was already approved by [a-d] at .* give --step 'each#1'"):
        await answer(bench, key)
    assert f"rflow runs approve {approvals.run_id(key)} --step 'each#1'" in webhook.messages[1]
    await answer(bench, key, step="each#1", by="bob", reason="checked")
    [_, second] = (await bench.reaches(key, "succeeded"))["steps"][0]["output"]
    assert (second["by"], second["reason"], len(webhook.messages)) == ("bob", "checked", 3)


async def test_a_rejection_or_a_timeout_fails_the_step_and_a_retry_asks_anew(bench, webhook):
    bench.load(w=f"steps: [{{{ASK}}}, {DONE}]", brief=f"steps: [{{{ASK[:-1]}, timeout: 1s}}}}, {DONE}]")
    [key], [brief] = await bench.add("w"), await bench.add("brief")
    bench.start()
    assert "rejected: nobody answered by" in (await bench.reaches(brief, "failed"))["error"]
    with pytest.raises(UserError, match="already rejected: nobody answered"):
        await answer(bench, brief)
    await bench.holds("SELECT count(*) = 1 FROM rflow.awaiting_approval")
    await answer(bench, key, Decision.REJECTED, reason="not ours")
    error = (await bench.reaches(key, "failed"))["error"]
    assert error.startswith("steps[0]: rejected by alice at 20")
    assert error.endswith("UTC: not ours")
    async with bench.database.transaction() as conn:
        await retry_runs(conn, [key])
    await bench.until(lambda: any("--step" in message for message in webhook.messages))
    assert len(set(webhook.keys)) == len(webhook.keys)
    assert "done" not in webhook.messages
    await answer(bench, key, step="steps[0]")
    await bench.reaches(key, "succeeded")


async def test_what_a_request_read_may_expire_without_skipping_it_or_losing_its_answer(bench, webhook):
    def steps(label):
        ask = "approval: {channel: hook, message: '${{ default(state.q, 0) }} ${{ state.r }}'}"
        return f"steps: [{{id: {label}, if: '${{{{ default(state.q, 0) }}}}', {ask}}}, {DONE}]"

    bench.load(w=steps("ask"), fill='steps: [{for_each: [q, r], set_state: {key: "${{ item }}", value: "a\\nb"}}]')
    bench.start()
    await bench.reaches(*await bench.add("fill"), "succeeded")
    [key] = await bench.add("w")
    await asked(bench, 1)
    assert webhook.messages[0].splitlines()[1:] == ["a b a b"]
    await answer(bench, key, Decision.REJECTED)
    await bench.reaches(key, "failed")
    await bench.sql("DELETE FROM rflow.state WHERE key = 'q' RETURNING 1")
    async with bench.database.transaction() as conn:
        renamed = await retry_selected(conn, RunSelection(key), project_of({"w": steps("other")}))
        assert "its step ask has not been approved" in next(iter(renamed.refused))
        await retry_runs(conn, [key])
    await asked(bench, 2)
    await bench.sql("DELETE FROM rflow.state RETURNING 1")
    await answer(bench, key, step="ask")
    await bench.reaches(key, "succeeded")


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ("paused = true", "in doubt"),
        ("status = 'orphaned', finished_at = now()", "off the chain"),
        ("status = 'failed', error = 'cancelled', finished_at = now()", "its status is failed"),
    ],
)
async def test_a_run_that_is_in_doubt_orphaned_or_cancelled_cannot_be_approved(bench, change, refusal):
    bench.load(w=f"steps: [{{{ASK}}}, {DONE}]")
    [key] = await bench.add("w", transfer(1))
    bench.start()
    await asked(bench, 1)
    await bench.reaches(key, "waiting")
    await bench.sql(f"UPDATE rflow.runs SET {change} RETURNING 1")
    with pytest.raises(UserError, match=refusal):
        await answer(bench, key)
    assert await bench.sql("SELECT decision FROM rflow.approvals") == [(None,)]


async def test_an_answer_counts_while_a_runner_is_still_sending_the_message(bench, webhook):
    webhook.delay = lambda request: 0 if request.json["message"] == "done" else 3
    bench.load(w=f"steps: [{{{ASK}}}, {DONE}]")
    [key] = await bench.add("w")
    bench.start()
    await bench.until(lambda: webhook.requests)
    await answer(bench, key)
    await bench.reaches(key, "succeeded")
    assert webhook.messages.count("done") == 1
