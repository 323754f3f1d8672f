"""What the dashboard's page is told. tests/browser has the page itself."""

import pytest

from tests.harness.dashboard import HUGE, dashboard_scene

OLD_RUNS = """
WITH defined AS (INSERT INTO rflow.definitions VALUES ('v', 'removed', '{}'))
INSERT INTO rflow.runs (key, workflow, version, handler, status, trigger, context, finished_at)
SELECT 'query:removed:' || n, 'removed', 'v', 'steps', (ARRAY['succeeded', 'failed'])[1 + n % 2], '{}', '{}', now()
FROM generate_series(1, 120) AS n
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory, servers):
    with dashboard_scene(tmp_path_factory.mktemp("dashboard"), servers) as scene:
        scene.project.sql(OLD_RUNS)
        yield scene


def found(scene, **query):
    page = scene.api("runs", **query)
    return page["runs"] + (found(scene, **query | {"before": page["older"]}) if page["older"] else [])


def test_the_overview_has_networks_counts_and_what_is_held_back(scene, eventually):
    def settled():
        status = scene.api("status")
        [network] = status["networks"]
        assert (network["state"], network["head"], network["lag_blocks"]) == ("live", scene.chain.head, 0)
        assert (status["correlations"], status["throttles"]) == (1, 1)
        return sum(network["logs_per_second"])

    eventually(settled)
    [correlation], [throttle] = scene.api("correlations"), scene.api("throttles")
    assert (correlation["waiting_for"], correlation["events"]["deposit"]["args"]["amount"]) == (["settle"], str(HUGE))
    assert (throttle["workflow"], throttle["count"]) == ("pauses", "1")
    failures = {"notes": 0, "pauses": 1, "settled": 0, "removed": 60}
    eventually(
        lambda: {each["name"]: each["runs"].get("failed") for each in scene.api("workflows")["rows"]} == failures
    )


def test_pages_list_each_run_that_passes_the_filters_once_and_newest_first(scene):
    journal = scene.project.sql("SELECT key, workflow, status FROM rflow.runs ORDER BY sequence DESC")
    for workflow in ("", "removed", "settled", "unknown"):
        for status in ("", "failed", "waiting", "pending"):
            for start in ("", "query:removed:1"):
                passing = [key for key, its, had in journal if workflow in ("", its) and status in ("", had)]
                listed = [run["key"] for run in found(scene, workflow=workflow, status=status, q=start)]
                assert listed == [key for key in passing if key.startswith(start)], (workflow, status, start)


def test_a_run_is_found_by_any_of_its_transactions_however_the_hash_is_typed(scene):
    def workflows(text, **query):
        return [run["workflow"] for run in found(scene, q=text, **query)]

    pause = scene.hashes["pause"]
    assert [workflows(text) for text in (pause, f" {pause.upper()}\n", pause[:14], pause[2:])] == [["pauses"]] * 4
    assert workflows(scene.hashes["deposit"]) == workflows(scene.hashes["settle"]) == ["settled"]
    assert workflows("notes") == ["notes"]
    assert workflows(pause, status="succeeded") == workflows(scene.hashes["dull"]) == workflows("%") == []


def test_bad_requests_get_a_reason(scene):
    for path, query, reason in [
        ("runs", {"status": "lost"}, "Choices: pending"),
        ("runs", {"before": "9" * 30}, "a run's number"),
        ("runs", {"q": "a\0b"}, "not printable"),
        ("run", {"key": "event:none"}, "no run with the key"),
        ("why", {"tx": "0x12"}, "64"),
    ]:
        status, _, body = scene.get(f"api/{path}", **query)
        assert (status, reason in body) == (400, True), body


def test_only_the_token_holder_reads_it_and_nobody_writes(scene):
    for path in ("", "static/app.js", "api/runs"):
        assert scene.get(path, {"Authorization": "Bearer wrong"})[0] == 401
        assert scene.get(path, {"Host": "evil.example"})[0] == 403
        assert scene.get(path, method="POST")[0] == 405
        assert "default-src 'none'" in scene.get(path)[1]["Content-Security-Policy"]
    assert scene.get("api/why", {"Sec-Fetch-Site": "cross-site"}, tx=scene.hashes["dull"])[0] == 403
