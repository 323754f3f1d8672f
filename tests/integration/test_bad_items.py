"""A reply, a query's result, a state value or a row that cannot be used costs only its own run."""

import json

from rflow.ops.cli.output import print_json, print_outline
from rflow.ops.inspect.status.runs import read_runs
from tests.harness.first_release import migrate_as_first_release
from tests.harness.runner import Bench, transfer

SAY = "steps: [{notify: {channel: hook, message: hello}}]"
CALL_AND_PAUSE = """
    steps:
      - {id: call, http_call: {url: 'URL/${{ trigger.args.to }}', method: POST}}
      - {id: nap, delay: 50ms}
      - {id: keep, set_state: {key: '${{ trigger.args.to }}', value: '${{ steps.call.output.body }}'}}
    on_failure: [{notify: {channel: hook, message: failed}}]
"""


def nested(depth):
    return "[" * depth + "]" * depth


async def shown_runs(bench):
    """As `rflow runs` and the dashboard read them."""
    async with bench.database.connection() as conn:
        runs = await read_runs(conn)
    print_json(runs)
    for run in runs:
        print_outline(run)
    return {run["key"]: run for run in runs}


async def test_an_odd_reply_stops_nothing(bench, webhook):
    many = "[" + ",".join(["1e3000"] * 10_000) + "]"
    replies = {
        "vast": ('{"x": 1e5000, "y": 2}', {"x": "1e5000", "y": "2"}),
        "vaster": ("[1e999999, 1e99999999999999999999, 1e-99999]", ["1e999999", "1e99999999999999999999", "1e-99999"]),
        "long": ("[" + "7" * 5000 + "]", ["7" * 5000]),
        "odd": (r'{"a\u0000": "\ud800", "b": "\ud83d\ude00"}', {"a\ufffd": "\ufffd", "b": "\U0001f600"}),
        "nested": (nested(100), json.loads(nested(100))),
        "deep": (nested(600), nested(600)),
        "deeper": (nested(100_000), nested(100_000)),
        "many": (many, many),
        "nan": ("[NaN]", "[NaN]"),
    }
    webhook.reply = lambda request: replies.get(request.path[1:], ["{}"])[0].encode()
    bench.load(w=CALL_AND_PAUSE, other=SAY)
    keys = await bench.add("w", *(transfer(place, to=path) for place, path in enumerate(replies)))
    bench.start()
    for key in [*keys, *await bench.add("other", *map(transfer, range(40)))]:
        await bench.reaches(key, "succeeded")
    runs = await shown_runs(bench)
    for key, (path, (_, body)) in zip(keys, replies.items(), strict=True):
        assert runs[key]["steps"][0]["output"]["body"] == body, path


async def test_an_accepted_post_succeeds_though_its_reply_is_too_long_or_never_ends(bench, webhook):
    webhook.reply = lambda request: b" " * 2**20 + b"1" if request.path == "/huge" else b"{}"
    webhook.reply_headers = lambda request: (
        {"Content-Length": 9, "Connection": "close"} if request.path == "/cut" else {}
    )
    bench.load(w=CALL_AND_PAUSE)
    keys = await bench.add("w", transfer(1, to="huge"), transfer(2, to="cut"), transfer(3, to="whole"))
    bench.start()
    outputs = [(await bench.reaches(key, "succeeded"))["steps"][0]["output"] for key in keys]
    assert [(each["status"], each["body"], each["truncated"]) for each in outputs] == [
        (200, None, True),
        (200, None, True),
        (200, {}, False),
    ]
    assert sorted(request.path for request in webhook.requests) == ["/cut", "/huge", "/whole"]


async def test_rows_that_the_first_release_stored_open_and_an_unreadable_one_is_set_aside(bench, webhook):
    bench.load(w=CALL_AND_PAUSE, other=SAY)
    bodies = ['{"x": 1e5000}', "[1e131071, 1e-16000]", nested(480), nested(5000)]
    *readable, too_deep, garbled = await bench.add("w", *(transfer(place, to=f"k{place}") for place in range(5)))
    entry = '[{"id": "call", "kind": "http_call", "status": "succeeded", "started_at": "2025-01-01T00:00:00Z", %s}]'
    journals = [*(entry % f'"output": {{"body": {body}}}' for body in bodies), entry % '"attempts": "many"']
    for key, steps in zip([*readable, too_deep, garbled], journals, strict=True):
        await bench.sql("UPDATE rflow.runs SET steps = %s::text::jsonb WHERE key = %s RETURNING 1", [steps, key])
    others = await bench.add("other", *map(transfer, range(40)))
    bench.start()
    await bench.holds("SELECT bool_and(finished_at IS NOT NULL) FROM rflow.runs")
    runs = await shown_runs(bench)
    assert [runs[key]["status"] for key in [*readable[:2], *others]] == ["succeeded"] * 42
    assert runs[readable[0]]["steps"][0]["output"]["body"] == {"x": "1" + "0" * 5000}
    assert await bench.sql("SELECT value = '{\"x\": 1e5000}' FROM rflow.state WHERE key = 'k0'") == [(True,)]
    assert runs[readable[2]]["error"].startswith("keep: the value cannot be stored: it is nested more than 100")
    for key in (too_deep, garbled):
        assert runs[key]["error"].startswith("the run was set aside, as its row cannot be read")
    assert sorted(webhook.messages) == ["failed", *["hello"] * 40]


async def test_the_upgrade_sets_aside_a_journal_that_is_too_long_to_send(servers, database_url, webhook, tmp_path):
    bench = Bench(servers, database_url, webhook.url)
    await migrate_as_first_release(bench, tmp_path)
    entry = '[{"id": "call", "kind": "http_call", "output": {"status": 200, "body": [0, %s]}}]'
    journals = {"long": entry % ",".join(["1e131071"] * 9000), "short": entry % "1e5000"}
    async with bench.database.session() as conn:
        for key, steps in journals.items():
            row = "(key, workflow, version, handler, trigger, context, steps) VALUES (%s, '', '', '', '{}', '{}', %s)"
            await conn.execute(f"INSERT INTO rflow.runs {row}", [key, steps])
    async with bench:
        runs = await shown_runs(bench)
        kept = await bench.sql("SELECT key, steps = %s::jsonb FROM rflow.oversized_journals", [journals["long"]])
    assert kept == [("long", True)]
    assert "set aside" in runs["long"]["error"] and runs["long"]["status"] == "failed"
    assert runs["long"]["steps"][0]["output"] == {"status": "200", "body": None, "truncated": True}
    assert runs["short"]["status"] == "pending" and len(runs["short"]["steps"][0]["output"]["body"][1]) == 5001


async def test_an_odd_query_result_fails_only_its_step(bench):
    queries = {
        "vast": ("SELECT '[1e5000]'::jsonb", "digits"),
        "deep": ("SELECT (repeat('[', 300) || repeat(']', 300))::jsonb", "nested"),
        "deeper": ("SELECT (repeat('[', 3000) || repeat(']', 3000))::jsonb", "nested"),
        "odd": (r"""SELECT '["\ud800", "\u0000"]'::json""", None),
    }
    steps = "steps: [{query: {sql: %s}}, {delay: 50ms}]"
    bench.load(**{name: steps % json.dumps(sql) for name, (sql, _) in queries.items()})
    bench.start()
    for name, (_, words) in queries.items():
        [key] = await bench.add(name)
        row = await bench.reaches(key, "failed" if words else "succeeded")
        assert words in row["error"] if words else row["steps"][0]["output"] == ["\ufffd", "\ufffd"]
    assert len(await shown_runs(bench)) == len(queries)


async def test_a_state_value_that_outgrows_the_limit_fails_its_step_and_keeps_the_last_value(bench):
    bench.load(w="steps: [{set_state: {key: log, value: '${{ [state.log, state.log] }}'}}]")
    half = "to_jsonb(repeat('x', 9000000))"
    await bench.sql(f"INSERT INTO rflow.state (key, value, run_key) VALUES ('log', {half}, '') RETURNING 1")
    [key] = await bench.add("w")
    bench.start()
    assert "more than 16,777,216 characters" in (await bench.reaches(key, "failed"))["error"]
    assert await bench.sql(f"SELECT value = {half} FROM rflow.state") == [(True,)]


async def test_a_run_whose_journal_cannot_be_written_is_set_aside_and_does_not_repeat(bench, webhook):
    bench.load(w=SAY)
    bad, *good = await bench.add("w", *map(transfer, range(5)))
    async with bench.database.connection() as conn:
        refused = f"key <> '{bad}' OR jsonb_array_length(steps) / (1 - jsonb_array_length(steps)) = 0"
        await conn.execute(f"ALTER TABLE rflow.runs ADD CHECK ({refused})")
    bench.start()
    assert "set aside" in (await bench.reaches(bad, "failed"))["error"]
    for key in good:
        await bench.reaches(key, "succeeded")
    assert len(webhook.requests) == 5
