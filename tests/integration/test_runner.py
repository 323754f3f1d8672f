import asyncio
import base64
import threading
from decimal import Decimal
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from standardwebhooks import Webhook as Verifier

from rflow.clients.postgres import Database
from rflow.errors import UserError
from rflow.runtime import health, metrics
from rflow.schemas.project.channels import MessagePart
from rflow.schemas.project.workflows import Handler
from rflow.sinks.channels.sending import Channels
from rflow.sinks.engine.action import StateWrite
from rflow.sinks.runner.leases import Leases
from rflow.sinks.runner.state import read_state, write_state
from tests.harness.repairs import cancel_run, retry_run
from tests.harness.runner import BOB, SECRET, project_of, transfer

SAY = "steps: [{notify: {channel: hook, message: '${{ trigger.args.value }}'}}]"
TWO_STEPS = """
    steps:
      - {id: first, notify: {channel: hook, message: first}}
      - {id: second, notify: {channel: hook, message: 'second ${{ trigger.block_number }}'}}
"""
ALL_SUCCEEDED = "SELECT bool_and(status = 'succeeded') FROM rflow.runs"


@pytest.fixture
def gate(webhook):
    """Holds the webhook's answers back until it is set."""
    opened = threading.Event()
    webhook.delay = lambda _: 0 * opened.wait(60)
    yield opened
    opened.set()


def statuses(row):
    return [(step["id"], step["status"]) for step in row["steps"]]


async def control(bench, action, key):
    async with bench.database.connection() as conn:
        await action(conn, key)


async def test_steps_pass_exact_outputs_on_and_store_no_secret(bench, webhook, capsys):
    webhook.reply = b'{"big": %d, "price": 0.1, "echo": "%s"}' % (2**255 + 1, SECRET.encode())
    bench.load(
        w="""
        steps:
          - id: call
            http_call:
              url: URL/users/${{ trigger.args.to }}?at=${{ now }}
              headers: {X-Key: '${{ secrets.key }}'}
              json: {value: '${{ trigger.args.value }}'}
          - {id: never, if: '${{ trigger.args.value < 0 }}', delay: 1h}
          - {id: sum, query: {sql: 'SELECT $1::numeric + 1', args: ['${{ steps.call.output.body.big }}']}}
          - {id: nap, delay: 100ms}
          - {id: keep, set_state: {key: sum, value: '${{ steps.sum.output }}'}}
          - {id: say, notify: {channel: log, message: '${{ state.sum }} ${{ steps.never.output }} ${{ secrets.key }}'}}
        """
    )
    [key] = await bench.add("w", transfer(1, 2**200, to="a/b?c#\n"))
    bench.start()
    row = await bench.reaches(key, "succeeded")
    [request] = webhook.requests
    assert request.path.startswith("/users/a%2Fb%3Fc%23%0A?at=")
    assert (request.json, request.headers["X-Key"]) == ({"value": 2**200}, SECRET)
    assert request.headers["Idempotency-Key"]
    assert row["steps"][0]["output"]["body"] == {"big": 2**255 + 1, "price": Decimal("0.1"), "echo": "[secret]"}
    assert [status for _, status in statuses(row)] == ["succeeded", "skipped", *["succeeded"] * 4]
    assert capsys.readouterr().out == f"[w] {2**255 + 2} null [secret]\n"
    finished = "rflow_runs_finished_total", (("workflow", "w"), ("status", "succeeded"))
    await bench.until(lambda: metrics.counters[finished])  # counted just after the commit


@pytest.mark.parametrize(
    ("expression", "loaded"),
    [
        ("default(state[trigger.args.to], 0) + state.count", {BOB, "count"}),
        ("trigger.args.from not in state and state['nul' + trigger.network]", {"nul\0"}),
        ("default(state[trigger.args.value // (trigger.block_number - 1)], 0)", set()),
        ("state[state.count]", {BOB, "count", "nul\ufffd"}),
        ("len(state)", {BOB, "count", "nul\ufffd"}),
    ],
)
async def test_a_step_loads_only_the_state_that_it_can_read(database_url, expression, loaded):
    project = project_of({"w": f'steps: [{{set_state: {{key: k, value: "${{{{ {expression} }}}}"}}}}]'})
    [step] = project.workflows["w"].every_step
    async with Database(database_url) as database:
        await database.migrate("test")
        async with database.connection() as conn:
            for key in (BOB, "count", "nul\0"):
                await write_state(conn, project.redactor, StateWrite(key, 1), "run")
            assert set(await read_state(conn, step, {"trigger": transfer(1, network="\0")}, project.redactor)) == loaded


@pytest.mark.parametrize("secret", ["whsec_" + base64.b64encode(b"k" * 25).decode(), "plain secret"])
async def test_a_signature_verifies_with_standardwebhooks(webhook, secret):
    project = project_of({"w": SAY}, webhook.url, channels=f"signed: {{webhook: URL, secret: '{secret}'}}")
    async with Channels(project) as channels:
        await channels.send("signed", "w", "key", "step", "héllo")
    [request] = webhook.requests
    verifier = Verifier(secret if secret.startswith("whsec_") else secret.encode())
    expected = {"workflow": "w", "run_key": "key", "step": "step", "message": "héllo"}
    assert verifier.verify(request.body, dict(request.headers)) == expected


async def test_apprise_delivers_text(webhook):
    project = project_of({"w": SAY}, webhook.url, channels=f"pager: {{url: 'json://{webhook.address}/'}}")
    async with Channels(project) as channels:
        await channels.send("pager", "w", "key", "step", MessagePart("<b>hi</b>", trusted=True))
    assert webhook.messages == ["<b>hi</b>"]


async def test_a_busy_receiver_is_tried_again_with_the_same_key_when_it_says(bench, webhook):
    webhook.status, webhook.reply_headers = 429, {"Retry-After": 600}
    bench.load(w=SAY)
    [key] = await bench.add("w")
    bench.start()
    await bench.reaches(key, "waiting")
    assert await bench.sql("SELECT wake_at > now() + '9 min' FROM rflow.runs") == [(True,)]
    webhook.status = 200
    await bench.restart(w=SAY)  # the runner that heard the receiver would keep away for the ten minutes
    await bench.sql("UPDATE rflow.runs SET wake_at = now() RETURNING 1")
    assert (await bench.reaches(key, "succeeded"))["steps"][0]["attempts"] == 2
    assert len({request.headers["Idempotency-Key"] for request in webhook.requests}) == 1


async def test_final_failures_run_on_failure_and_a_retry_resumes_at_the_failed_step(bench, webhook):
    replies = {"/huge": b" " * 2**20 + b"1"}
    codes = {"/gone": 404, "/moved": 302, "/sick": 500}
    webhook.status = lambda request: codes.get(request.path, 200)
    webhook.reply = lambda request: replies.get(request.path, b"")
    webhook.reply_headers = {"Location": "/hook"}
    bench.load(
        w="""
        steps:
          - {id: first, notify: {channel: hook, message: first}}
          - {id: call, http_call: {url: 'URL/${{ trigger.args.to }}'}, retry: {attempts: 2, backoff: 10ms}}
        on_failure: [{id: alarm, notify: {channel: hook, message: '${{ error.step }}: ${{ error.message }}'}}]
        """
    )
    expected = {"gone": "404", "moved": "redirects", "sick": "500", "huge": "more than"}
    keys = await bench.add("w", *(transfer(place, to=path) for place, path in enumerate(expected)))
    bench.start()
    for key, (path, words) in zip(keys, expected.items(), strict=True):
        row = await bench.reaches(key, "failed")
        assert statuses(row) == [("first", "succeeded"), ("call", "failed"), ("alarm", "succeeded")]
        assert words in row["error"]
        assert sum(request.path == f"/{path}" for request in webhook.requests) == 1 + (path == "sick")
        assert any(row["error"].encode() in request.body for request in webhook.requests)
    codes.clear()
    webhook.requests.clear()
    await control(bench, retry_run, keys[0])
    assert (await bench.reaches(keys[0], "succeeded"))["error"] is None
    assert [request.path for request in webhook.requests] == ["/gone"]
    for action, key in [(retry_run, keys[0]), (cancel_run, keys[0]), (retry_run, "nothing")]:
        with pytest.raises(UserError):
            await control(bench, action, key)


async def test_a_run_whose_filter_raised_only_runs_on_failure_and_cannot_be_retried(bench, webhook):
    bench.load(w=SAY + "\non_failure: [{notify: {channel: hook, message: '${{ error.message }}'}}]")
    [key] = await bench.add("w", error="division by zero")
    bench.start()
    assert (await bench.reaches(key, "failed"))["error"] == "division by zero"
    assert webhook.messages == ["division by zero"]
    with pytest.raises(UserError, match="filter"):
        await control(bench, retry_run, key)


async def test_a_step_in_flight_is_recorded_but_none_follows_a_pause_an_orphaning_or_a_cancel(bench, webhook, gate):
    undo = "    on_reorg: [{notify: {channel: hook, message: 'undo ${{ steps.second.output }} ${{ reorg.depth }}'}}]"
    bench.load(w=TWO_STEPS + undo)
    paused, orphaned, cancelled = await bench.add("w", transfer(1), transfer(2), transfer(3))
    bench.start()
    await bench.until(lambda: len(webhook.requests) == 3)
    await bench.sql("UPDATE rflow.runs SET paused = true WHERE key = %s RETURNING 1", [paused])
    await bench.sql(
        "UPDATE rflow.runs SET status = 'orphaned', finished_at = now() WHERE key = %s RETURNING 1", [orphaned]
    )
    await control(bench, cancel_run, cancelled)
    gate.set()
    for key, status in [(paused, "waiting"), (orphaned, "orphaned"), (cancelled, "failed")]:
        assert statuses(await bench.reaches(key, status)) == [("first", "succeeded")]
    assert (await bench.row(cancelled))["error"] == "cancelled"
    [undone] = await bench.add("w", {}, handler=Handler.ON_REORG, parent=orphaned, context={"reorg": {"depth": 2}})
    await bench.reaches(undone, "succeeded")
    await bench.sql("""UPDATE rflow.runs SET paused = false, trigger = trigger || '{"block_number": 9}' RETURNING 1""")
    await bench.reaches(paused, "succeeded")
    assert webhook.messages[3:] == ["undo null 2", "second 9"]


async def test_a_database_outage_repeats_no_finished_step(bench, webhook, gate, proxy):
    line = proxy(bench.database.url)
    bench.load(w=TWO_STEPS)
    [key] = await bench.add("w")
    async with Database(line.url) as database:
        bench.start(database)
        await bench.until(lambda: webhook.requests)
        await asyncio.to_thread(line.cut)
        gate.set()
        await bench.until(lambda: "runner" in health.problems)
        line.restore()
        await bench.reaches(key, "succeeded")
        await bench.stop()
    assert webhook.messages == ["first", "second 1"]


async def test_a_runner_that_lost_its_lease_writes_nothing_and_starts_no_step(bench, webhook, gate):
    bench.load(w=TWO_STEPS)
    [key] = await bench.add("w")
    bench.start()
    await bench.until(lambda: webhook.requests)
    await bench.sql("UPDATE rflow.runs SET runner = 0, lease_until = now() + '1 hour' RETURNING 1")  # a dead runner's
    await bench.until(lambda: len(webhook.requests) == 2)
    gate.set()
    await bench.reaches(key, "succeeded")
    await bench.stop()
    assert webhook.messages == ["first", "first", "second 1"]
    assert webhook.keys[0] == webhook.keys[1] != webhook.keys[2]


async def test_a_lease_is_renewed_during_a_step_and_a_frozen_runner_keeps_its_run_until_it_lapses(bench, webhook, gate):
    bench.load(w=SAY)
    [frozen] = await bench.add("w", transfer(1, 1))
    async with bench.database.session() as conn:
        await Leases(conn, runner=7).announce()
        await Leases(conn, runner=7).take({"w": 1})
        await bench.sql("UPDATE rflow.runs SET lease_until = now() + '1 hour' RETURNING 1")
        await bench.add("w", transfer(2, 2))
        bench.start()
        await bench.until(lambda: webhook.requests)
        await bench.sql("UPDATE rflow.runs SET lease_until = now() WHERE runner <> 7 RETURNING 1")
        await bench.holds("SELECT bool_and(lease_until > now()) FROM rflow.runs")
        assert webhook.messages == ["2"]
        await bench.sql("UPDATE rflow.runs SET lease_until = now() WHERE runner = 7 RETURNING 1")
        gate.set()
        await bench.reaches(frozen, "succeeded")
    assert webhook.messages == ["2", "1"]


async def test_a_stop_records_the_step_in_flight_and_gives_the_lease_up(bench, webhook, gate):
    bench.load(w=TWO_STEPS)
    [key] = await bench.add("w")
    bench.start()
    await bench.until(lambda: webhook.requests)
    stopping = asyncio.create_task(bench.stop())
    await asyncio.sleep(0.05)
    gate.set()
    await stopping
    row = await bench.row(key)
    assert (row["status"], row["runner"], statuses(row)) == ("pending", None, [("first", "succeeded")])


async def test_a_run_keeps_its_definition_and_one_that_no_longer_fits_can_be_retried(bench, webhook):
    extra = {"channels": "extra: {webhook: URL}"}
    bench.load(extra, edited=SAY, removed=SAY, broken=SAY.replace("hook", "extra"))
    keys = [(await bench.add(name, transfer(1, value)))[0] for value, name in enumerate(bench.project.workflows)]
    bench.load(edited=TWO_STEPS)
    bench.start()
    await bench.reaches(keys[0], "succeeded")
    await bench.reaches(keys[1], "succeeded")
    assert "extra" in (await bench.reaches(keys[2], "failed"))["error"]
    await bench.stop()
    bench.load(extra, edited=TWO_STEPS)
    await control(bench, retry_run, keys[2])
    bench.start()
    await bench.reaches(keys[2], "succeeded")
    assert sorted(webhook.messages) == ["0", "1", "2"]


async def test_two_runners_keep_order_under_concurrency_one_and_lose_no_count(bench, webhook):
    refused = iter([503])
    webhook.status = lambda request: next(refused, 200) if request.json["message"] == "3" else 200
    counting = "steps: [{set_state: {key: count, value: '${{ default(state.count, 0) + 1 }}'}}]"
    bench.load(ordered="concurrency: 1\n" + SAY, counting=counting)
    await bench.add("ordered", *(transfer(block, block) for block in range(20)))
    await bench.add("counting", *map(transfer, range(150)))
    bench.start()
    bench.start()
    await bench.holds(ALL_SUCCEEDED)
    assert webhook.messages == [str(block) for block in range(20)]
    assert await bench.sql("SELECT key, value FROM rflow.state") == [("count", 150)]


async def test_a_rate_limit_holds_across_runners_and_a_restart(bench, webhook):
    bench.load(w="rate_limit: {count: 3, window: 1h}\n" + SAY, other=SAY)
    await bench.add("w", *(transfer(block, block) for block in range(8)))
    bench.start()
    bench.start()
    await bench.holds("SELECT count(finished_at) = 3 FROM rflow.runs")
    await bench.stop()
    bench.start()
    for block in (1, 2):
        await bench.reaches((await bench.add("other", transfer(block, 9)))[0], "succeeded")
    assert sorted(webhook.messages) == ["0", "1", "2", "9", "9"]
    await bench.sql("UPDATE rflow.run_starts SET started_at = started_at - interval '1 hour' RETURNING 1")
    await bench.holds("SELECT count(finished_at) = 8 FROM rflow.runs")
    assert sorted(webhook.messages[5:]) == ["3", "4", "5"]


async def test_a_flooded_workflow_on_a_silent_channel_holds_up_no_other(bench, webhook, gate):
    bench.load(flooded=SAY, other=SAY.replace("hook", "log"))
    await bench.add("flooded", *map(transfer, range(1000)))
    bench.start()
    await bench.until(lambda: webhook.requests)
    await bench.reaches((await bench.add("other"))[0], "succeeded")
    assert await bench.sql("SELECT count(started_at), count(finished_at) FROM rflow.runs") == [(129, 1)]
    gate.set()


async def test_text_from_the_chain_cannot_change_a_host_add_a_header_or_alter_sql(bench, webhook):
    hostile = "@evil.invalid/'; DROP TABLE rflow.runs; --\r\nX-Admin: yes"
    bench.load(
        w="""
        steps:
          - {id: sql, query: {sql: 'SELECT $1::text', args: ['${{ trigger.args.to }}']}}
          - {id: url, http_call: {url: 'URL/${{ trigger.args.to }}?q=${{ trigger.args.to }}'}}
          - {id: header, http_call: {url: URL, headers: {X-Name: '${{ trigger.args.to }}'}}}
        """
    )
    [key] = await bench.add("w", transfer(1, to=hostile))
    bench.start()
    row = await bench.reaches(key, "failed")
    assert statuses(row) == [("sql", "succeeded"), ("url", "succeeded"), ("header", "failed")]
    assert row["steps"][0]["output"] == hostile
    [request] = webhook.requests
    target = urlsplit(request.path)
    assert [unquote(segment) for segment in target.path.split("/")] == ["", hostile]
    assert parse_qs(target.query) == {"q": [hostile]}
    assert "X-Admin" not in request.headers
