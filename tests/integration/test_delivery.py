"""`notify` in the runner, when a channel is down or refuses a message."""

from itertools import pairwise

import pytest

from tests.harness.chat_services import PagerDuty
from tests.harness.repairs import retry_run
from tests.harness.runner import transfer

ALL_SUCCEEDED = "SELECT bool_and(status = 'succeeded') FROM rflow.runs"
ALL_WAITING = "SELECT bool_and(status = 'waiting') FROM rflow.runs"


def say(channel, more=""):
    return f"steps: [{{id: say, {more} notify: {{channel: {channel}, message: '${{{{ trigger.block_number }}}}'}}}}]"


def blocks(first, last):
    return [transfer(block) for block in range(first, last + 1)]


def sent_to(webhook, path):
    return [int(request.json["message"]) for request in webhook.accepted if request.path == path]


async def test_a_dead_channel_is_probed_by_one_request_at_a_time_and_its_backlog_leaves_oldest_first(bench, webhook):
    webhook.status = 404
    bench.load(w=say("hook"))
    await bench.add("w", *blocks(1, 2))
    bench.start()
    await bench.holds(ALL_WAITING)
    webhook.delay = 0.05
    await bench.add("w", *blocks(3, 72))
    await bench.until(lambda: len(webhook.requests) >= 5)
    await bench.holds(ALL_WAITING + " WHERE sequence > (SELECT min(sequence) + 5 FROM rflow.runs) AND runner IS NULL")
    probes = [request.received_at for request in webhook.requests[2:]]
    assert len(probes) < 15
    assert all(later - earlier >= 0.05 for earlier, later in pairwise(probes))
    assert await bench.sql("SELECT count(*) > 60 FROM rflow.runs WHERE steps -> 0 ->> 'error' ~ '404'") == [(True,)]

    def recovers_for_the_oldest(request):
        return 200 if webhook.accepted or request.json["message"] == "1" else 404

    webhook.delay, webhook.status = 0, recovers_for_the_oldest
    await bench.holds(ALL_SUCCEEDED)
    assert list(map(int, webhook.messages)) == list(range(1, 73))


@pytest.mark.parametrize("status", [400, 503])
async def test_messages_that_a_working_channel_refuses_hold_up_no_other(bench, webhook, status):
    webhook.status = lambda request: status if int(request.json["message"]) <= 2 else 200
    bench.load(w=say("hook"))
    refused = await bench.add("w", *blocks(1, 2))
    bench.start()
    await bench.holds(ALL_WAITING)
    await bench.add("w", *blocks(3, 30))
    await bench.until(lambda: len(webhook.accepted) == 28)
    for key in refused:
        assert f"answered {status}" in (await bench.reaches(key, "waiting"))["steps"][0]["error"]


async def test_each_channel_of_a_list_gets_a_message_once_though_another_is_dead_and_the_runner_restarts(
    bench, webhook
):
    webhook.status = lambda request: 503 if request.path == "/dead" else 200
    options = {"channels": "dead: {webhook: URL/dead}\n  good: {webhook: URL/good}"}
    bench.load(options, w=say("[dead, good]"))
    await bench.add("w", *blocks(1, 200))  # more than a workflow may have in flight
    bench.start()
    await bench.holds("SELECT bool_and(jsonb_array_length(steps) = 2) FROM rflow.runs")
    await bench.restart(options=options, w=say("[dead, good]"))
    webhook.status = 200
    await bench.sql("UPDATE rflow.runs SET wake_at = now() WHERE wake_at IS NOT NULL RETURNING 1")
    await bench.holds(ALL_SUCCEEDED)
    assert sorted(sent_to(webhook, "/good")) == sorted(sent_to(webhook, "/dead")) == list(range(1, 201))


async def test_retrying_a_failed_run_repeats_only_the_channel_that_failed(bench, webhook):
    webhook.status = lambda request: 410 if request.path == "/gone" else 200
    bench.load({"channels": "gone: {webhook: URL/gone}\n  good: {webhook: URL/good}"}, w=say("[gone, good]"))
    [key] = await bench.add("w")
    bench.start()
    assert (await bench.reaches(key, "failed"))["error"].startswith(f"say: gone: {webhook.address} answered 410")
    webhook.status = 200
    async with bench.database.connection() as conn:
        await retry_run(conn, key)
    await bench.reaches(key, "succeeded")
    assert sent_to(webhook, "/good") == sent_to(webhook, "/gone") == [1]


async def test_a_fallback_takes_over_after_a_while_and_hands_back(bench, webhook):
    webhook.status = lambda request: 503 if request.path == "/main" else 200
    channels = "main: {webhook: URL/main, fallback: spare, fallback_after: 2s}\n  spare: {webhook: URL/spare}"
    bench.load({"channels": channels}, w=say("main"))
    await bench.add("w", *blocks(1, 20))
    bench.start()
    await bench.holds(ALL_SUCCEEDED)
    assert sorted(sent_to(webhook, "/spare")) == list(range(1, 21))
    assert webhook.accepted[0].received_at - webhook.requests[0].received_at > 1
    webhook.status = 200
    last = 20
    while not sent_to(webhook, "/main"):
        last += 1
        await bench.reaches((await bench.add("w", transfer(last)))[0], "succeeded")
    assert sorted(map(int, webhook.messages)) == list(range(1, last + 1))


async def test_a_step_with_its_own_retry_fails_in_time_behind_a_backlog(bench, webhook):
    webhook.status = 503
    bench.load(w=say("hook", "retry: {attempts: 2, backoff: 100ms},"))
    await bench.add("w", *blocks(1, 20))
    bench.start()
    await bench.holds("SELECT bool_and(status = 'failed' AND error ~ '503') FROM rflow.runs")


async def test_a_workflow_opens_and_resolves_an_incident(bench):
    steps = """
    steps:
      - notify:
          channel: pager
          message: value ${{ trigger.args.value }}
          severity: ${{ 'critical' if trigger.args.value > 5 else 'warning' }}
          incident: low-${{ trigger.network }}
          resolve: ${{ trigger.args.value == 0 }}
    """
    with PagerDuty() as pager:
        bench.load({"channels": f"pager: {pager.settings}"}, w=steps)
        bench.start()
        await bench.reaches((await bench.add("w", transfer(1, 3)))[0], "succeeded")
        assert {key: alert["severity"] for key, alert in pager.open.items()} == {"low-main": "warning"}
        await bench.reaches((await bench.add("w", transfer(2, 0)))[0], "succeeded")
        assert (pager.open, pager.shown) == ({}, ["value 3"])


async def test_a_step_with_its_own_retry_waits_out_a_retry_after_that_another_message_got(bench, webhook):
    webhook.status, webhook.reply_headers = 429, {"Retry-After": 200}
    bench.load(w=say("hook", "retry: {attempts: 2, backoff: 100ms},"))
    bench.start()
    for block in (1, 2):
        await bench.reaches((await bench.add("w", transfer(block)))[0], "waiting")
    assert await bench.sql("SELECT bool_and(wake_at > now() + '2 min') FROM rflow.runs") == [(True,)]
    assert len(webhook.requests) == 1
