"""Problems that only a real runner, poller or receiver brings about, on real Postgres."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from rflow.ops.inspect.status.problems import read_account, read_workflow_problems
from rflow.ops.monitoring.alerts import SQL, Alerts
from rflow.ops.monitoring.heartbeat import keep_pinging
from rflow.runtime import health
from rflow.runtime.tasks import cancel_all
from rflow.sinks.runner.execution import advance
from tests.harness.chat_services import PagerDuty
from tests.harness.runner import Bench, transfer
from tests.integration.test_polls import polling, project_with

SAY = "steps: [{id: say, notify: {channel: hook, message: hi}}]"
PING_KEY = "5f0c1b7e9d2a4c68b3a1"


@pytest.fixture
async def bench(servers, database_url, webhook, monkeypatch):
    monkeypatch.setattr(health, "problems", {})
    async with Bench(servers, database_url, webhook.url) as made:
        yield made


async def test_three_failed_runs_in_a_row_are_a_problem_until_one_succeeds(bench, webhook):
    async def problems_after(block, status):
        await bench.reaches((await bench.add("w", transfer(block)))[0], status)
        async with bench.database.connection() as conn:
            return await read_workflow_problems(conn, bench.project)

    webhook.status = 410
    bench.load(w=SAY)
    bench.start()
    assert [await problems_after(block, "failed") for block in (1, 2)] == [[], []]
    [problem] = await problems_after(3, "failed")
    assert (problem.name, problem.since) == ("steps/w", (await bench.row("w:main:1:0"))["finished_at"])
    assert "answered 410" in problem.cause
    webhook.status = 200
    assert await problems_after(4, "succeeded") == []


async def test_a_run_that_crashes_the_runner_is_named_and_holds_up_no_other(bench, monkeypatch):
    async def crash_on_bad(run, workflow, *rest):
        if workflow.name == "bad":
            raise ZeroDivisionError("in the runner")
        return await advance(run, workflow, *rest)

    monkeypatch.setattr("rflow.sinks.runner.dispatcher.advance", crash_on_bad)
    bench.load(bad=SAY, good=SAY)
    [bad], [good] = await bench.add("bad"), await bench.add("good")
    bench.start()
    cause = await bench.until(lambda: health.current_problems().get("crashes/bad"))
    assert bad in cause and "in the runner" in cause
    await bench.reaches(good, "succeeded")


async def test_an_oracle_that_reverts_is_a_problem_until_it_answers(bench, anvil):
    chain, oracle = anvil(), "0x" + "c" * 40
    read = (
        "read: { contract: Token, function: totalSupply, network: local, every: 50ms, condition: '${{ output > 5 }}' }"
    )
    chain.rpc("anvil_setCode", oracle, "0x60006000fd")  # REVERT(0, 0)
    async with polling(project_with({"RPC": chain.url, "TOKEN": oracle}, price=read), bench.database):
        assert "revert" in await bench.until(lambda: health.problems.get("poll/price"))
        chain.rpc("anvil_setCode", oracle, "0x60206000f3")  # RETURN(0, 32)
        await bench.until(lambda: "poll/price" not in health.problems)


async def test_a_heartbeat_that_fails_is_a_problem_without_its_key_and_goes_on(bench, webhook):
    url = f"{webhook.url}/ping/{PING_KEY}"
    bench.load({"more": f"health: {{ after: 1s, heartbeat: '{url}' }}"}, w=SAY)
    monitor = SimpleNamespace(services=SimpleNamespace(project=bench.project), is_senior=True, account=[])
    webhook.status = 404
    pinging = asyncio.create_task(keep_pinging(monitor, url))
    try:
        cause = await bench.until(lambda: health.problems.get("heartbeat"))
        assert cause == "127.0.0.1 answered 404 to the heartbeat"
        monitor.account, webhook.status = [SimpleNamespace(name="heartbeat")], 200
        await bench.until(lambda: "heartbeat" not in health.problems)
    finally:
        await cancel_all([pinging])


async def test_only_a_role_that_has_work_is_missed(bench):
    bench.load(w=SAY)
    await bench.sql("INSERT INTO rflow.reporters (id, roles, problems) VALUES ('a', '{indexer}', '[]') RETURNING id")
    async with bench.database.connection() as conn:
        names = {problem.name for problem in (await read_account(conn, bench.project)).problems}
    assert {name for name in names if name.startswith("role/")} == {"role/sinks", "role/runner"}


async def store(bench, *messages):
    """Stores health messages for the channel `pager`. The first word of each names its problem."""
    for message in messages:
        notice = {"problem": message.split()[0], "channel": "pager", "key": message, "message": message}
        change = SQL["close" if "over" in message else "open"]
        assert await bench.sql(change, notice | {"seen": datetime.now(UTC), "fresh": 60, "sent": False})


@asynccontextmanager
async def alerting(bench):
    """Sends the stored messages, as a supervisor does."""
    monitor = SimpleNamespace(services=SimpleNamespace(project=bench.project, database=bench.database))
    sending = asyncio.create_task(Alerts(monitor, datetime.now(UTC)).run())
    try:
        yield
    finally:
        await cancel_all([sending])


async def test_a_health_message_that_is_refused_holds_up_no_other(bench, webhook):
    webhook.status = lambda request: 410 if request.json["message"] == "a began" else 200
    bench.load({"channels": "pager: {webhook: URL/pager}", "more": "health: { notify: pager }"}, w=SAY)
    await store(bench, "a began", "b began")
    async with alerting(bench):
        await bench.until(lambda: webhook.messages == ["b began"])


async def test_while_pagerduty_is_down_its_fallback_hears_of_each_problem_and_a_recovery_waits_for_it(bench, webhook):
    with PagerDuty() as pager:
        channels = f"pager: {pager.settings[:-1]}, fallback: hook, fallback_after: 1s}}"
        bench.load({"channels": channels, "more": "health: { notify: pager }"}, w=SAY)
        async with alerting(bench):
            await store(bench, "a began", "b began")
            await bench.until(lambda: len(pager.open) == 2)
            pager.take = lambda *_: (503, b"", {})
            await store(bench, "a over", "b over")
            await bench.until(lambda: len(webhook.messages) == 2)
            await store(bench, "b began again")
            await bench.until(lambda: len(webhook.messages) == 3)
            del pager.take
            await bench.holds("SELECT count(*) = 0 FROM rflow.health_notices")
    assert sorted(webhook.messages) == ["a over", "b began again", "b over"]
    assert list(pager.open) == [f"{bench.name}:b"]
