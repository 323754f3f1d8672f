"""Retrying and cancelling many runs, and retrying with today's definition."""

import json

import pytest
from typer.testing import CliRunner

from rflow.errors import UserError
from rflow.ops import cli
from rflow.ops.cli.run_repairs import repair_runs
from rflow.runtime import health
from rflow.sinks.runner.repairs import RunSelection
from tests.harness.runner import Bench

PROJECT = """
networks: { main: { chain_id: 1, rpc: "http://127.0.0.1:1" } }
workflows:
  hourly: { trigger: { schedule: { every: 1h } }, steps: [{ delay: 1s }] }
"""
RUNS = """
WITH defined AS (INSERT INTO rflow.definitions VALUES ('v', 'hourly', '{}'))
INSERT INTO rflow.runs (key, workflow, version, handler, status, trigger, context, error, unmatched, finished_at)
SELECT key, workflow, 'v', 'steps', status, '{}', '{}', error, key = 'unmatched', now() - age::interval FROM (VALUES
    ('recent', 'hourly', 'failed', 'no', '1 min'), ('old', 'hourly', 'failed', 'no', '1 day'),
    ('cancelled', 'hourly', 'failed', 'cancelled', '1 min'), ('unmatched', 'hourly', 'failed', 'filter', '1 day'),
    ('done', 'hourly', 'succeeded', NULL, '1 min'), ('elsewhere', 'gone', 'failed', 'no', '1 min'),
    ('asleep', 'gone', 'waiting', NULL, NULL)
) AS run (key, workflow, status, error, age)
"""


@pytest.fixture
async def bench(servers, database_url, webhook):
    async with Bench(servers, database_url, webhook.url) as made:
        yield made
    health.problems.clear()


@pytest.fixture
def rflow(project, monkeypatch):
    """Runs a command in this process, which spares it the imports. `rflow.project` is its project."""
    made = project(PROJECT)
    monkeypatch.chdir(made.folder)
    monkeypatch.setenv("RFLOW_DATABASE_URL", made.database_url)

    def run(line):
        return json.loads(CliRunner().invoke(cli._app(), [*line.split(), "--json"], catch_exceptions=False).stdout)

    run.project = made
    return run


def calling(*paths):
    return f"steps: [{', '.join(f'{{http_call: {{url: URL/{path}, method: POST}}, retry: 0}}' for path in paths)}]"


async def test_todays_definition_mends_a_url_and_repeats_no_finished_step_though_it_has_moved(bench, webhook):
    webhook.status = lambda request: 404 if request.path == "/wrong" else 200
    bench.load(w=calling("first", "wrong"))
    keys = await bench.add("w", {"id": 1}, {"id": 2})
    bench.start()
    for key in keys:
        await bench.reaches(key, "failed")

    async def retry_with(steps):
        bench.load(w=steps)
        async with bench.database.transaction() as conn:
            return await repair_runs(conn, bench.project, RunSelection(workflow="w"), True, current_definition=True)

    unclear = await retry_with(calling("edited", "right"))
    assert (unclear.every_key, [*unclear.refused.values()]) == ([], [keys])
    assert (await retry_with(calling("first", "right").replace("[", "[{delay: 1ms}, ", 1))).every_key == keys
    for key in keys:
        assert sorted(step["id"] for step in (await bench.reaches(key, "succeeded"))["steps"]) == [
            f"steps[{place}]" for place in range(3)
        ]

    def sent_to(path):
        return sorted(each.headers["Idempotency-Key"] for each in webhook.requests if each.path == path)

    assert (len(sent_to("/first")), len(webhook.requests)) == (2, 6)
    assert sent_to("/right") == sent_to("/wrong")


async def test_a_new_message_in_the_place_of_one_that_was_sent_has_a_key_of_its_own(bench, webhook):
    sent, new = (f"{{notify: {{channel: hook, message: {text}}}}}" for text in ("sent", "new"))
    bench.load(w=f"steps: [{sent}, {{fail: broken}}]")
    [key] = await bench.add("w", {"id": 1})
    bench.start()
    await bench.reaches(key, "failed")
    bench.load(w=f"steps: [{new}, {sent}]")
    async with bench.database.transaction() as conn:
        await repair_runs(conn, bench.project, RunSelection(workflow="w"), True, current_definition=True)
    await bench.reaches(key, "succeeded")
    assert webhook.messages == ["sent", "new"]
    assert len({request.headers["Idempotency-Key"] for request in webhook.requests}) == 2


def test_the_filters_choose_the_runs_and_a_dry_run_changes_nothing(rflow):
    assert rflow("runs") == []
    rflow.project.sql(RUNS)

    def chosen(line):
        answer = rflow(f"runs {line}")
        return sorted(answer.get("retried", answer.get("cancelled"))), [each["key"] for each in answer["refused"]]

    before = rflow.project.sql("SELECT * FROM rflow.runs ORDER BY key")
    assert chosen("retry --status failed --dry-run") == (["elsewhere", "old", "recent"], ["unmatched"])
    assert chosen("retry --status cancelled --dry-run") == (["cancelled"], [])
    assert chosen("retry --since 2h --dry-run") == (["elsewhere", "recent"], [])
    assert chosen("retry --since 2999-01-05T09:00Z --dry-run") == ([], [])
    assert chosen("retry old --dry-run") == (["old"], [])
    assert chosen("--workflow gone retry --dry-run") == (["elsewhere"], [])
    assert chosen("retry --workflow gone --current-definition") == ([], ["elsewhere"])
    assert chosen("cancel --workflow gone --dry-run") == (["asleep"], [])
    for line, named in [
        ("retry", "KEY"),
        ("cancel old --since 1h", "KEY"),
        ("retry --workflow hourli", "hourly"),
        ("retry --status waiting", "failed, cancelled"),
        ("cancel --since yesterday", "2h"),
        ("--limit 1 retry --status failed", "--limit"),
    ]:
        with pytest.raises(UserError, match=named):
            rflow(f"runs {line}")
    assert rflow.project.sql("SELECT * FROM rflow.runs ORDER BY key") == before

    assert chosen("retry --workflow hourly --since 2h") == (["recent"], [])
    assert chosen("cancel --status waiting") == (["asleep"], [])
    assert rflow.project.sql("SELECT key, status FROM rflow.runs WHERE finished_at IS NULL") == [("recent", "pending")]


def test_a_pause_checks_its_name_needs_only_the_databases_address_and_shows_in_ls(rflow, monkeypatch):
    for line, named in [("pause", "one of"), ("pause hourli", "hourly"), ("pause --signer nobody", "no signer")]:
        with pytest.raises(UserError, match=named):
            rflow(line)
    monkeypatch.delenv("RFLOW_DATABASE_URL")
    rflow.project.write("broken.yaml", f"name: [\r\ndatabase: {rflow.project.database_url}\r\n\tworkflows: {{")
    assert rflow("pause hourly -c broken.yaml")["changed"]
    monkeypatch.setenv("RFLOW_DATABASE_URL", rflow.project.database_url)
    assert not rflow("pause hourly -c missing.yaml")["changed"]
    [row] = rflow("ls")
    assert (row["state"], [pause["name"] for pause in row["pauses"]], row["problems"]) == ("paused", ["hourly"], [])
    assert rflow("resume hourly")["pauses"] == []
