"""What `why`, `runs` and the dashboard say about runs that are in trouble and events that started none."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.harness.troubles import ALICE, BATCH_LOGS, BOB, HOLD_REASON, SECRET, troubled_scene

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
ADD_RUNS = """
WITH defined AS (INSERT INTO rflow.definitions VALUES (%(name)s, %(name)s, '{}'))
INSERT INTO rflow.runs (key, workflow, version, handler, status, trigger, context, steps, finished_at)
SELECT 'query:' || %(name)s || ':' || n, %(name)s, %(name)s, 'steps', 'failed', %(trigger)s, '{}', %(steps)s, now()
FROM generate_series(1, %(count)s) AS n RETURNING key
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory, servers):
    with troubled_scene(tmp_path_factory.mktemp("troubles"), servers) as scene:
        yield scene


@pytest.fixture
def add_runs(scene):
    """Stores failed runs of a workflow that has left the project."""

    def add(count, trigger="{}", steps="[]"):
        rows = scene.project.sql(ADD_RUNS, {"name": "removed", "count": count, "trigger": trigger, "steps": steps})
        return [key for (key,) in rows]

    yield add
    for table in ("runs", "definitions"):
        scene.project.sql(f"DELETE FROM rflow.{table} WHERE workflow = 'removed' RETURNING true")


def why(scene, workflow, tx_hash):
    return [verdict for verdict in scene.api("why", tx=tx_hash) if verdict["workflow"] == workflow]


def key_of(scene, workflow, status=""):
    [run] = scene.api("runs", workflow=workflow, status=status)["runs"]
    return run["key"]


def details(page):
    expect(page.locator(".steps .details")).to_be_visible()
    names, values = (page.locator(f".steps .details {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def test_why_tells_apart_the_transactions_that_gave_a_workflow_no_event(scene):
    hashes = scene.hashes | {"unknown": "0x" + "12" * 32}
    for name, workflow, outcome, cause, words in [
        ("unknown", "mints", "not seen", "unknown hash", "no transaction with this hash is known on fast, slow"),
        ("reverted", "mints", "not seen", "reverted", "it reverted in block"),
        ("unlisted", "mints", "not seen", "unlisted address", "which is not an address of Token"),
        ("batch", "nfts", "not seen", "other layout", "has 2 indexed arguments, and the ABI of Nft gives 3"),
        ("orphaned", "deep", "orphaned", "orphaned", "took it back before it fired"),
        ("pause", "mints", "not seen", "other events", "none of its logs is Token.Transfer"),
        ("slow", "pager", "not seen", "other network", "it is on slow, and this workflow watches fast"),
    ]:
        [verdict] = why(scene, workflow, hashes[name])
        assert (verdict["outcome"], verdict["cause"], words in verdict["detail"]) == (outcome, cause, True), verdict


def test_why_gives_a_runs_last_error_and_a_throttles_key_and_reopening(scene):
    [retrying], [held] = why(scene, "pager", scene.hashes["pause"]), why(scene, "refund", scene.hashes["deposit"])
    assert re.match("its run is retrying: page.*503", retrying["detail"])
    assert held["detail"] == f"its run is held: payments are held: {HOLD_REASON}"
    [throttled] = why(scene, "mints", scene.hashes["slow"])
    [(until,)] = scene.project.sql(
        "SELECT cooldown_until AT TIME ZONE 'UTC' FROM rflow.trigger_throttle WHERE owner = 'slow'"
    )
    assert throttled["detail"].endswith(f"for the key {BOB}; it reopens at {until}Z in block time")


def test_why_puts_a_summary_before_many_logs_and_lists_them_in_order(page, scene):
    batch = scene.hashes["batch"]
    assert [int(verdict["log_index"]) for verdict in why(scene, "mints", batch)] == list(range(BATCH_LOGS))
    summary, _, rest = scene.project.run("why", f"\u200b{batch}\t", check=True).stdout.partition("\n\n")
    assert re.search(r"^mints +1 fired, 600 throttled$", summary, re.MULTILINE)
    assert re.findall(r"mints: throttled \(Token.Transfer, log (\d+)", rest) == ["1", "2", "3", "4", "5"]
    page.goto(f"/#/why?tx={batch}")
    expect(page.locator(".summary li", has_text="mints")).to_have_text("mintsfiredthrottled 600")
    last = page.locator(".answers h3", has_text=re.compile(r"mints.*log\s600"))
    expect(last).to_be_hidden()
    page.get_by_text("595 more throttled in mints").click()
    for _ in range(2):  # the page is drawn again between two updates
        page.wait_for_event("response")
    expect(last).to_be_visible()


def test_a_payment_shows_what_it_paid_and_its_hash_finds_its_run(page, scene):
    payment, key = scene.hashes["payment"], key_of(scene, "payout")
    page.goto(f"/#/runs?q={payment[:10]}…{payment[-6:]}")
    expect(page.locator(".runs .name a")).to_have_text(["mints", "payout"])  # its Transfer fired `mints`
    page.get_by_role("link", name="payout").click()
    paid = details(page)
    assert paid.items() >= {"amount": "42", "recipient": ALICE, "network": "fast", "transaction": payment}.items()
    assert paid["token"].startswith("Token (0x")
    [sent] = [verdict for verdict in why(scene, "payout", payment) if verdict["outcome"] == "sent"]
    assert sent["run_key"] == key

    # The first release stored no details.
    forget = "UPDATE rflow.runs SET steps = steps #- '{0,details}' WHERE key = %s RETURNING true"
    scene.project.sql(forget, [key])
    shown = scene.project.run("runs", "show", payment, check=True).stdout
    assert [name for name, value in paid.items() if f" {name}: {value}\n" not in shown] == []


def test_each_step_says_what_it_did_or_awaits_and_keeps_no_secret(page, scene):
    for workflow, expected in {
        "pager": {"channel": "down", "message": "paused; say [secret] or [secret]"},
        "waiter": {"awaits": "Vault.Settled on fast", "trigger.args.user": ALICE},
        "refund": {"token": "native currency", "amount": "0.000000000000000777 ETH 777", "recipient": ALICE},
        "sleeper": {"delay": "3600 s"},
    }.items():
        page.goto(f"/#/run?key={key_of(scene, workflow)}")
        expect(page.locator("h1 a")).to_have_text(workflow)
        assert details(page).items() >= expected.items()
    assert not scene.project.sql("SELECT key FROM rflow.runs AS run WHERE run::text ILIKE %s", [f"%{SECRET}%"])


def test_the_runs_of_a_reorg_say_so_and_give_their_phase(page, scene):
    page.goto(f"/#/run?key={key_of(scene, 'eager', 'orphaned')}")
    expect(page.locator(".heading")).to_contain_text("Phase: unconfirmed")
    expect(page.locator(".reorg-note")).to_contain_text("A reorg took its event off the chain")
    page.get_by_role("link", name="reorg:event:eager").click()
    expect(page.locator(".reorg-note")).to_have_text(re.compile(r"of depth 1 above block \d+ on fast.*on_reorg"))


def test_retrying_held_sleeping_and_failed_runs_look_different(page, scene):
    page.goto("/#/runs")
    listed = scene.project.run("runs", check=True).stdout
    for workflow, state, reason, failed in [
        ("pager", "retrying", "page.*503", True),
        ("sleeper", "waiting", "nap: delay 3600 s", False),
        ("refund", "held", f"payments are held: {HOLD_REASON}", False),
        ("caller", "failed", "call: .*410", True),
    ]:
        row = page.locator("tr", has=page.get_by_role("link", name=workflow))
        expect(row.locator(".badge")).to_have_text(state)
        expect(row.locator(".reason")).to_have_text(re.compile(f"^{'Failed .* ago: ' if failed else ''}{reason}"))
        assert re.search(rf"{workflow} +{state} +\S+ +{TIME + 'Z' if failed else '-'} +{reason}", listed), listed
    page.get_by_role("link", name="pager").click()
    expect(page.locator(".steps .badge")).to_have_text("retrying")
    expect(page.locator(".steps .error")).to_have_text(re.compile(f"^{TIME} UTC: .*503"))
    page.goto(f"/#/run?key={key_of(scene, 'refund')}")
    expect(page.locator("h1 .badge")).to_have_text("held")
    expect(page.locator("main .error.warn")).to_contain_text(HOLD_REASON)


def test_throttles_go_by_their_own_network_and_removed_ones_are_not_listed(page, scene):
    left_behind = """
        INSERT INTO rflow.trigger_throttle (owner, key, value)
        SELECT owner, name || key, value || jsonb_build_object('workflow', name)
        FROM rflow.trigger_throttle, unnest('{sleeper,renamed}'::text[]) AS name RETURNING true
    """
    scene.project.sql(left_behind)
    page.goto("/#/throttles")
    expect(page.locator(".throttles td[data-label=Network]")).to_have_count(3)
    assert sorted(page.locator(".throttles td[data-label=Network]").all_inner_texts()) == ["fast", "fast", "slow"]
    expect(page.locator(".throttles .name a")).to_have_text(["mints"] * 3)


def test_correlations_has_events_that_wait_for_a_slower_chain_in_pages_and_by_search(page, scene):
    left_behind = """
        INSERT INTO rflow.composite_queue (owner, key, value)
        SELECT owner, 'renamed' || key, value || '{"workflow": "renamed"}' FROM rflow.composite_queue RETURNING true
    """
    scene.project.sql(left_behind)
    page.goto("/#/correlations")
    expect(page.locator(".correlation").first).to_contain_text("slowest network: slow")
    expect(page.locator(".pager")).to_contain_text(f"1 to 100 of {BATCH_LOGS + 1}")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("101 to 200")
    pages = (scene.api("correlations", skip=skip) for skip in range(0, BATCH_LOGS + 1, 100))
    assert len({row["id"] for rows in pages for row in rows}) == BATCH_LOGS + 1
    page.get_by_label("Search").fill(ALICE.upper())
    expect(page.locator(".correlation")).to_have_count(1)
    expect(page.locator(".correlation")).to_contain_text(scene.hashes["payment"])
    page.get_by_label("Search").fill("renamed")
    expect(page.locator(".empty")).to_contain_text("No open correlation matches")


def test_a_row_in_use_shows_its_new_status_and_leaves_a_list_that_it_no_longer_fits(page, scene, add_runs):
    [key] = add_runs(1)
    change = "UPDATE rflow.runs SET status = %s WHERE key = %s RETURNING true"
    page.goto("/#/runs?workflow=removed")
    link = page.get_by_role("link", name="removed")
    link.focus()
    scene.project.sql(change, ["succeeded", key])
    expect(page.locator(".runs .badge")).to_have_text("succeeded")
    expect(link).to_be_focused()
    with page.expect_response(re.compile("api/runs.*status=succeeded.*keep=[0-9]")):
        page.goto("/#/runs?workflow=removed&status=succeeded")
        link.focus()
        link.evaluate("node => getSelection().selectAllChildren(node)")
    scene.project.sql(change, ["failed", key])
    expect(link).to_have_count(0)


def test_search_takes_a_pasted_hash_a_printed_one_and_part_of_a_name(page, scene):
    pause, paused = scene.hashes["pause"], {"pager", "sleeper", "caller"}
    pasted = f"{pause[:30]}%E2%80%8B{pause[30:40]}%09{pause[40:]}"
    page.goto(f"/#/runs?q={pasted}")
    expect(page.locator(".runs .name a")).to_have_count(3)
    printed = page.locator(".runs .hash code").first.inner_text()
    wrong_end = printed[:-1] + ("0" if printed[-1] != "0" else "1")
    for text, expected in {printed: paused, wrong_end: set(), "AGE": {"pager", "eager"}}.items():
        assert {run["workflow"] for run in scene.api("runs", q=text)["runs"]} == expected, text
    page.goto("about:blank")
    page.goto(f"/#/why?tx={pasted}")
    expect(page.locator(".summary li", has_text="pager")).to_contain_text("fired")
    page.goto("about:blank")
    page.goto("/#/runs?q=a%00b")
    expect(page.locator(".mistake")).to_contain_text("not printable")
    page.get_by_label("Search").fill("SLEEP")
    expect(page.locator(".runs .name a")).to_have_text(["sleeper"])


def test_why_answers_once_rflow_is_back(page, scene):
    page.route("**/api/why*", lambda route: route.abort())
    page.goto(f"/#/why?tx={scene.hashes['pause']}")
    expect(page.locator("#problems")).to_contain_text("rflow does not answer.")
    page.unroute("**/api/why*")
    expect(page.locator(".summary")).to_contain_text("fired")
    expect(page.locator("#problems")).not_to_contain_text("rflow does not answer.")


def test_back_returns_to_the_place_in_the_list(page, scene, add_runs):
    status = scene.api("status")  # a problem that appeared meanwhile would move the list down
    page.route("**/api/status*", lambda route: route.fulfill(json=status))
    add_runs(50)
    page.goto("/#/runs")
    link = page.get_by_role("link", name="removed").nth(45)
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    expect(page.locator("h1 a")).to_have_text("removed")
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == place > 500


def test_deep_outputs_and_long_block_numbers_fit_a_phone(page, scene, add_runs):
    output = "bottom"
    for level in range(30):
        output = {f"a_rather_long_name_{level}": output}
    step = {"id": "call", "kind": "http_call", "status": "succeeded", "attempts": 1, "output": output, "error": None}
    times = {"started_at": "2026-01-01T00:00:00Z", "finished_at": "2026-01-01T00:00:01Z"}
    [key] = add_runs(1, steps=json.dumps([step | times]))
    status = scene.api("status")
    far = {"head": 412_345_678, "lag_blocks": 412_345_000, "lag_seconds": 10**8}
    status["networks"] = [network | far for network in status["networks"]]
    page.route("**/api/status*", lambda route: route.fulfill(json=status))
    page.set_viewport_size({"width": 360, "height": 700})
    for route, text in [(f"run?key={key}", "bottom"), ("", "412,345,678"), ("runs", "retrying")]:
        page.goto(f"/#/{route}")
        expect(page.locator("main")).to_contain_text(text)
        overflowing = "[...document.querySelectorAll('html, .card')].filter((box) => box.scrollWidth > box.clientWidth)"
        assert page.evaluate(f"{overflowing}.length") == 0, route


def test_empty_pages_say_what_would_fill_them(page):
    page.route(re.compile("/api/(correlations|throttles)"), lambda route: route.fulfill(json=[]))
    page.route("**/api/runs*", lambda route: route.fulfill(json={"runs": [], "older": None, "workflows": []}))
    for route, words in [
        ("", "once a workflow's trigger fires"),
        ("runs", "once a workflow's trigger fires"),
        ("correlations", "a trigger that needs several events"),
        ("throttles", "a trigger with a `throttle`"),
        ("why", "Paste a transaction's hash"),
    ]:
        page.goto(f"/#/{route}")
        expect(page.locator(".empty", has_text=words)).to_be_visible()
