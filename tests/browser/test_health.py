"""`ls`, `/readyz`, the metrics and the Overview give one account in every state, and `health` tells it once."""

import json
from datetime import datetime
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Webhook, eventually
from tests.harness.services import sql
from tests.integration.test_supervisor import get, served_at

PING_KEY = "5f0c1b7e9d2a4c68b3a1"
PROJECT = """
networks:
  main: { chain_id: 31337, rpc: "${RPC}", poll_interval: 200ms }
contracts:
  Token: { abi: erc20, address: "${TOKEN}" }
  Misread: { abi: erc721, address: "${OTHER}", index_events: Transfer, network: main, start_block: 0 }
channels:
  hook: { webhook: "${HOOK}" }
  pager: { webhook: "${PAGER}" }
health: { notify: pager, after: 3s, heartbeat: "${PING}" }
workflows:
  alert:
    trigger: { event: { contract: Token, name: Transfer, network: main, start_block: 0 } }
    steps: [{ id: tell, notify: { channel: hook, message: minted } }]
  oracle:
    trigger: { query: { sql: SELECT 1 / n FROM public.divisor, every: 1s, condition: "${{ output > 1 }}" } }
    steps: [{ delay: 1s }]
"""
HOLD = "INSERT INTO rflow.payment_holds (scope, target, cause, reason) VALUES ('all', '', 'test', 'an audit is on')"
# On a full disk no table can grow. A row that is rewritten in its own page, as a reporter's is, still fits.
NO_SPACE = """
CREATE FUNCTION public.no_space() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$
"""
GROWING_TABLES = ("incidents", "health_notices", "blocks")
# What an indexer that is far behind, or has halted, or has reached its `end_block` leaves in the database.
FAR_BEHIND = "UPDATE rflow.networks SET head = head + 1000, moved_at = now(), lease_until = now() + interval '1 hour'"
HALT = "UPDATE rflow.networks SET halted = true, problem = 'a reorg went too deep'"
FINISH = """
UPDATE rflow.networks SET halted = false, problem = NULL;
UPDATE rflow.cursors SET value = value || '{"finished": true}'
"""
SET_ASIDE = """
UPDATE rflow.runs SET status = 'failed', error = 'the run was set aside, as its row cannot be read'
WHERE sequence = (SELECT min(sequence) FROM rflow.runs)
"""


class Views:
    def __init__(self, made, url, page):
        self.made, self.url, self.page = made, url, page

    def readyz(self):
        status, body = get(f"{self.url}/readyz")
        answer = json.loads(body)
        assert (status, answer["ok"]) == ((503, False) if answer["details"] else (200, True))
        assert set(answer["problems"]) == {problem["cause"] for problem in answer["details"]}
        return {problem["name"]: problem for problem in answer["details"]}

    def agree(self, causes, network="live", failing=()):
        """`causes` has some words of each problem's cause, by its name. Returns the rows of `ls`."""
        eventually(lambda: self.readyz().keys() == causes.keys())

        def listed_alike():
            rows = self.made.json("ls")
            listed = {problem["name"]: problem for row in rows for problem in row["problems"]}
            return _instants(listed) == _instants(self.readyz()) and listed.keys() == causes.keys() and (rows, listed)

        rows, listed = eventually(listed_alike)
        assert all(words in listed[name]["cause"] for name, words in causes.items()), listed
        assert {row["workflow"]: row["state"] for row in rows if row["workflow"]} == {
            "alert": "failing" if "alert" in failing and network == "live" else network,
            "oracle": "failing" if "oracle" in failing else None,
        }
        assert [row["state"] for row in rows if row["contract"]] == [network]
        expect(self.page.locator(".account tbody .name")).to_have_count(len(causes))
        for name, words in causes.items():
            expect(self.page.locator(f'.account tr[data-key="{name}"] .cause')).to_contain_text(words)
        expect(self.page.locator(".network .badge")).to_have_text(network)
        expect(self.page.locator(".workflows .name:has(.badge) > a")).to_have_text(list(failing))
        assert self.in_metrics() == causes.keys()
        return rows

    def in_metrics(self):
        families = text_string_to_metric_families(get(f"{self.url}/metrics")[1])
        return {
            each.labels["problem"] for family in families if family.name == "rflow_problem" for each in family.samples
        }


def _instants(problems):
    return {name: datetime.fromisoformat(problem["since"]) for name, problem in problems.items()}


@pytest.mark.timeout(600)
def test_every_view_gives_the_same_account_and_each_problem_is_told_once(
    browser,
    project,
    servers,
    anvil,
    proxy,
    webhook,
    cleanup,
):
    chain, pager, pings = anvil(31337, 0.5), cleanup.enter_context(Webhook()), cleanup.enter_context(Webhook())
    token, other, line = chain.deploy("Token"), chain.deploy("Token"), proxy(chain.url)
    urls = {"RPC": line.url, "HOOK": webhook.url, "PAGER": pager.url, "PING": f"{pings.url}/ping/{PING_KEY}"}
    made = project(PROJECT, env={"TOKEN": str(token), "OTHER": str(other), **urls})
    made.sql("CREATE TABLE public.divisor AS SELECT 1 AS n; GRANT SELECT ON public.divisor TO PUBLIC")
    # The process that is asked has only the runner, so it learns of most problems from the other.
    asked = made.start("run", "--http", "127.0.0.1:0", "--role", "runner")
    asked.wait_for_log(" ready: ")
    page = cleanup.enter_context(browser.new_page())
    page.goto(served_at(asked))
    views, start = Views(made, served_at(asked), page), 0

    def told():
        found = {}
        for body in pager.bodies[start:]:
            found.setdefault(body["incident"].partition(":")[2], []).append(body.get("resolve", False))
        return found

    def set_read_only(value):
        name = urlsplit(made.database_url).path[1:]
        sql(servers.database_url, f'ALTER DATABASE "{name}" SET default_transaction_read_only = {value}')
        sql(servers.database_url, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    roles = {f"role/{role}": f"no process with the {role} role" for role in ("sinks", "streams")}
    views.agree(roles | {"network/main": "no indexer is running"}, network="not started")
    eventually(lambda: told().keys() >= {*roles, "network/main"})

    working = made.start("run", "--http", "off", "--role", "indexer,sinks,streams")
    working.wait_for_log(" ready: ")
    views.agree({})
    eventually(
        lambda: pings.requests and not made.sql("SELECT FROM rflow.incidents UNION SELECT FROM rflow.health_notices")
    )
    start = len(pager.bodies)
    assert {(request.method, request.path) for request in pings.requests} == {("GET", f"/ping/{PING_KEY}")}

    webhook.status = 503
    for _ in range(3):
        chain.send(token, "mint", chain.accounts[0], 1)
    made.sql("UPDATE public.divisor SET n = 0")
    made.sql(HOLD)
    causes = {
        "channel hook": "answered 503",
        "steps/alert": "the step tell of alert keeps failing",
        "poll/oracle": "division by zero",
        "held payments": "an audit is on",
    }
    rows = views.agree(causes, failing=("alert", "oracle"))
    assert rows[0]["retrying"] > 0
    expect(page.locator('.workflows tr[data-key="alert"]')).to_contain_text("retrying")
    pinged = len(pings.requests)

    line.cut()
    views.agree(causes | {"network/main": line.address}, network="stalled", failing=("alert", "oracle"))
    lasting = ["channel hook", "poll/oracle", "held payments", "network/main"]  # the step is explained by its channel
    eventually(lambda: told().keys() >= set(lasting))
    assert len(pings.requests) == pinged

    line.restore()
    webhook.status = 200
    made.sql("UPDATE public.divisor SET n = 1; DELETE FROM rflow.payment_holds")
    views.agree({})
    eventually(lambda: len(pings.requests) > pinged and all(True in told()[name] for name in lasting))

    set_read_only("on")
    try:
        eventually(lambda: "database" in told())
        assert "read-only" in views.readyz()["database"]["cause"]
        assert "database" in {problem["name"] for row in made.json("ls") for problem in row["problems"]}
        expect(page.locator('.account tr[data-key="database"]')).to_contain_text("read-only")
    finally:
        set_read_only("off")
    eventually(lambda: True in told()["database"])
    assert [told()[name] for name in [*lasting, "database"]] == [[False, True]] * 5
    assert "steps/alert" not in told()

    views.agree({})
    start = len(pager.bodies)
    made.sql(NO_SPACE)
    for table in GROWING_TABLES:
        made.sql(f"CREATE TRIGGER no_space BEFORE INSERT ON rflow.{table} FOR EACH ROW EXECUTE FUNCTION no_space()")
    eventually(lambda: "database" in told())
    assert "No space left" in views.readyz()["database"]["cause"]
    assert "No space left" in made.run("ls").stdout
    expect(page.locator('.account tr[data-key="database"]')).to_contain_text("No space left")
    for table in GROWING_TABLES:
        made.sql(f"DROP TRIGGER no_space ON rflow.{table}")
    eventually(lambda: True in told()["database"])
    assert told()["database"] == [False, True]

    made.sql(SET_ASIDE)
    chain.send(other, "mint", chain.accounts[0], 1)
    causes = {"set aside/alert": "was set aside", "abi/main/Misread": "add their layout to the ABI"}
    assert views.agree(causes, failing=("alert",))[0]["last_failed_at"]
    expect(page.locator('.workflows tr[data-key="alert"]')).to_contain_text("last failed")

    made.sql("UPDATE rflow.runs SET status = 'succeeded', error = NULL")
    assert working.stop() == 0
    views.agree(roles | {"network/main": "no indexer is running"}, network="stopped")
    made.sql(FAR_BEHIND)
    views.agree(roles, network="catching up")
    made.sql(HALT)
    views.agree(roles | {"network/main": "a reorg went too deep"}, network="halted")
    made.sql(FINISH)
    views.agree(roles, network="finished")
    assert PING_KEY not in asked.log + working.log
