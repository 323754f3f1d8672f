"""`for_each`, `continue_on_error`, `set_state` and `python` in a runner."""

import random

import psutil

from rflow.errors import TransientError
from rflow.ops.cli.run_display import one_run
from rflow.runtime import crash_points
from rflow.sinks.runner.repairs import RunSelection, retry_selected
from tests.harness.runner import SECRET, project_of, transfer

POST = "http_call: {url: 'URL/${{ item }}', method: POST}, retry: 0"


def listing(*items):
    return transfer(1, list(items))


def each(step):
    """The trigger's `value` stands in for an array."""
    return "{id: each, for_each: '${{ default(state.nothing, trigger.args.value) }}', " + step + "}"


async def retry(bench, key, project=None):
    async with bench.database.transaction() as conn:
        return await retry_selected(conn, RunSelection(key), project)


def paths(webhook):
    return [request.path[1:] for request in webhook.requests]


async def test_every_item_counts_once_however_often_two_runners_lose_the_run(bench, webhook, monkeypatch):
    rng = random.Random(1)

    def lose_the_run(point):
        if point.startswith("step_") and rng.random() < 0.03:
            raise TransientError("the runner is gone")

    monkeypatch.setattr(crash_points, "reach", lose_the_run)
    adding = each("set_state: {key: '${{ run.key }}', add: '${{ item }}'}")
    bench.load(add=f"steps: [{adding}]", post=f"steps: [{each(POST)}]")
    [added], [posted] = await bench.add("add", listing(*range(100))), await bench.add("post", listing(*range(100)))
    bench.start()
    bench.start()
    row = await bench.reaches(added, "succeeded")
    assert row["steps"][0]["output"] == [n * (n + 1) // 2 for n in range(100)]
    assert len((await bench.reaches(posted, "succeeded"))["steps"][0]["output"]) == 100
    assert await bench.sql("SELECT sum(epoch) > 5 FROM rflow.runs") == [(True,)]
    assert list(dict.fromkeys(paths(webhook))) == [str(n) for n in range(100)]
    assert len(set(zip(paths(webhook), webhook.keys, strict=True))) == len(set(webhook.keys)) == 100


async def test_a_retry_goes_on_at_the_failed_item_of_the_same_list(bench, webhook):
    lookup = "{http_call: {url: URL/lookup}, retry: 0, continue_on_error: true}"
    step = "{id: each, for_each: '${{ state.todo }}', " + POST + "}"
    bench.load(w=f"steps: [{{set_state: {{key: todo, value: [a, b, c]}}}}, {lookup}, {step}]")
    webhook.status = lambda request: 400 if request.path in ("/b", "/lookup") else 200
    [key] = await bench.add("w")
    bench.start()
    assert (await bench.reaches(key, "failed"))["error"].startswith("each: item 1: 127.0.0.1")
    await bench.sql("UPDATE rflow.state SET value = '[\"x\"]' RETURNING 1")
    for edited in (step.replace("id: each", "id: other"), "{id: each, http_call: {url: URL/once}}"):
        assert "has begun its items" in next(
            iter((await retry(bench, key, project_of({"w": f"steps: [{edited}]"}))).refused)
        )
    webhook.status = 200
    await retry(bench, key)
    await bench.reaches(key, "succeeded")
    assert paths(webhook) == ["lookup", "a", "b", "b", "c"]
    async with bench.database.connection() as conn:
        shown = (await one_run(conn, bench.project, key))["steps"][2:]
    assert [(step["id"], step.get("item")) for step in shown] == [
        ("each", None),
        *zip(("each#0", "each#1", "each#2"), "abc", strict=True),
    ]


async def test_outputs_that_are_too_large_together_fail_only_a_step_that_is_read(bench, webhook, monkeypatch):
    monkeypatch.setattr("rflow.sinks.runner.items.MOST_OUTPUT_BYTES", 10)
    reader = "{notify: {channel: log, message: '${{ len(steps.each.output) }}'}}"
    bench.load(unread=f"steps: [{each(POST)}]", read=f"steps: [{each(POST)}, {reader}]")
    [unread], [read] = await bench.add("unread", listing(1, 2)), await bench.add("read", listing(1, 2))
    bench.start()
    assert (await bench.reaches(unread, "succeeded"))["steps"][0]["output"] is None
    assert "its items have run, but their outputs pass the limit" in (await bench.reaches(read, "failed"))["error"]


async def test_a_list_that_fails_while_postgres_is_away_is_not_taken_for_an_empty_one(bench, monkeypatch):
    answers = iter([True])

    async def may_have_paid(*_):
        return next(answers, False)

    monkeypatch.setattr("rflow.sinks.runner.attempts.may_have_paid", may_have_paid)
    pay = each("send_transaction: {network: main, signer: payer, to: '${{ item }}', value: 1}")
    bench.load({"more": f"signers: {{payer: {{private_key: '{'1' * 64}'}}}}"}, w=f"steps: [{pay}]")
    [key] = await bench.add("w", transfer(1, 5))
    bench.start()
    assert "`for_each` must be a list" in (await bench.reaches(key, "failed"))["error"]


async def test_an_item_that_holds_a_secret_is_used_and_not_stored(bench, webhook):
    webhook.reply = {"tokens": [SECRET]}
    step = "{for_each: '${{ steps.a.output.body.tokens }}', " + POST + "}"
    bench.load(w=f"steps: [{{id: a, http_call: {{url: URL/list}}}}, {step}]")
    [key] = await bench.add("w")
    bench.start()
    row = await bench.reaches(key, "succeeded")
    assert paths(webhook) == ["list", SECRET]
    assert SECRET not in str([row, await bench.sql("SELECT * FROM rflow.run_items")])


async def test_each_item_waits_for_its_event_and_one_that_times_out_is_passed_over(bench):
    where = "where: '${{ event.args.value == item }}'"
    wait = f"wait_for: {{event: {{contract: Token, name: Transfer, network: main, {where}}}, timeout: 1m}}"
    bench.load(w=f"steps: [{each(f'continue_on_error: true, {wait}')}]")
    [key] = await bench.add("w", listing(7, 7, 9, 8))
    await bench.arrive("wait:w:each", transfer(2, 8), transfer(3, 7), transfer(4, 7))
    bench.start()
    await bench.holds("SELECT steps -> -1 ->> 'id' = 'each#2' FROM rflow.runs")
    await bench.tick("wait:w:each", 100)
    [step] = (await bench.reaches(key, "succeeded"))["steps"]
    assert [event and event["block_number"] for event in step["output"]] == [3, 4, None, 2]
    assert step["error"].startswith("item 2: ")


async def test_a_cap_kept_with_add_holds_across_runners_and_its_ttl_ends_it(bench):
    count = "{id: spent, set_state: {key: spent, add: 400, ttl: 1h}}"
    bench.load(w=f"steps: [{count}, {{if: '${{{{ steps.spent.output > 1000 }}}}', fail: over the cap}}]")
    await bench.add("w", *map(transfer, range(10)))
    bench.start()
    bench.start()
    await bench.holds("SELECT bool_and(finished_at IS NOT NULL) FROM rflow.runs")
    assert await bench.sql("SELECT error, count(*) FROM rflow.runs GROUP BY 1 ORDER BY 2") == [
        (None, 2),
        ("steps[1]: over the cap", 8),
    ]
    assert await bench.sql("SELECT expires_at < updated_at + '1h' FROM rflow.state") == [(True,)]
    await bench.sql("UPDATE rflow.state SET expires_at = now() RETURNING 1")
    [key] = await bench.add("w", transfer(99))
    assert (await bench.reaches(key, "succeeded"))["steps"][0]["output"] == 400


JOBS = """
import os, signal, subprocess, time

def hang():
    open("pids", "a").write(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid} ")
    time.sleep(600)

def crash():
    os.kill(os.getpid(), signal.SIGKILL)

def chain(token, context):
    print("x" * 100_000, "the end of the noise", sep="\\n")
    web3 = context.web3("main")
    eth = web3.eth
    from web3.exceptions import ContractLogicError
    try:
        eth.call({"to": web3.to_checksum_address(token), "data": f"0xa9059cbb{1:064x}{1:064x}"})
    except ContractLogicError as revert:
        return [eth.chain_id, eth.get_balance(eth.accounts[5]), eth.get_block(0).hash, revert.message]
"""


async def test_a_function_reads_the_chain_while_others_hang_and_crash(bench, chain, token, tmp_path, caplog):
    caplog.set_level("INFO", "rflow")
    (tmp_path / "jobs.py").write_text(JOBS)
    bench.load(
        {"rpc": chain.url, "folder": tmp_path},
        hang="steps: [{python: {function: 'jobs:hang'}, timeout: 5m}]",
        slow="steps: [{python: {function: 'jobs:hang'}, timeout: 1s}]",
        crash="steps: [{python: {function: 'jobs:crash'}, retry: {attempts: 2, backoff: 0s}}]",
        chain=f"steps: [{{python: {{function: 'jobs:chain', args: ['{token.address}']}}, timeout: 2m}}]",
    )
    keys = {name: (await bench.add(name))[0] for name in bench.project.workflows}
    bench.start()
    assert "did not finish within 1s" in (await bench.reaches(keys["slow"], "failed"))["error"]
    [crashed] = (await bench.reaches(keys["crash"], "failed"))["steps"]
    assert (crashed["error"], crashed["attempts"]) == ("jobs:crash ended its process: Killed", 2)
    genesis = chain.rpc("eth_getBlockByNumber", "0x0", False)["hash"]
    output = (await bench.reaches(keys["chain"], "succeeded"))["steps"][0]["output"]
    assert output == [31337, 10_000 * 10**18, genesis, "execution reverted: insufficient balance"]
    assert "jobs:chain printed: the end of the noise" in caplog.text
    await bench.stop()
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert pids
    await bench.until(
        lambda: not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in pids)
    )
