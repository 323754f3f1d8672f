"""Masking is for display: steps compute with true values, and no table holds a secret."""

import json
import textwrap
from pathlib import Path

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Database
from rflow.ops.inspect.status.runs import read_runs
from rflow.ops.kinds import parse_project
from rflow.schemas.project.workflows import Handler
from rflow.schemas.runs import NewRun
from rflow.sinks.claims.store import store_runs
from tests.harness.first_release import migrate_as_first_release
from tests.harness.repairs import retry_run
from tests.harness.runner import ALICE, BOB, TOKEN, TRIGGER, Bench, transfer

KEY = "Zq81/xT4+mW7s0ph"
PROJECT = """
name: {name}
networks: {{ main: {{ chain_id: 31337, rpc: "http://127.0.0.1:1/rpc?network={network}&dkey=AkX93jq7Lm20" }} }}
contracts: {{ Token: {{ abi: erc20, address: "{token}" }} }}
secrets: {secrets}
channels: {{ hook: {{ webhook: "URL/hook" }} }}
workflows:
  w:
"""
PAY_ONCE = """
    concurrency: 1
    steps:
      - if: "${{ ('paid:' + trigger.args.from + ':' + trigger.args.to) not in state }}"
        http_call: {url: URL/pay, json: {for: '${{ trigger.args.from }}', to: '${{ trigger.args.to }}'}}
      - set_state: {key: 'paid:${{ trigger.args.from }}:${{ trigger.args.to }}', value: true}
"""


def load(bench, body, env=None, *, network="ethereum", secrets=(KEY,)):
    named = json.dumps({f"s{place}": secret for place, secret in enumerate(secrets)})
    text = PROJECT.format(name=bench.name, network=network, token=TOKEN, secrets=named)
    text += textwrap.indent(f"{TRIGGER}\n{textwrap.dedent(body)}", "    ")
    bench.project = parse_project(text.replace("URL", bench.url), Path("/nowhere/rflow.yaml"), env or {})


def deposit(block, memo, to=BOB):
    """An ERC-20 transfer has no memo, so `from` stands in for one."""
    return transfer(block) | {"args": {"from": memo, "to": to}}


async def finish(bench, *triggers):
    keys = await bench.add("w", *triggers)
    bench.start()
    for key in keys:
        await bench.reaches(key, "succeeded")
    await bench.stop()


def sent(webhook, path):
    return [request.json for request in webhook.requests if request.path == path]


async def stored_text(bench):
    """What steps have stored. The tests' triggers hold secrets on purpose."""
    rows = await bench.sql("SELECT concat(steps, error) FROM rflow.runs UNION SELECT state::text FROM rflow.state")
    return " ".join(text for (text,) in rows).lower()


async def test_a_guard_pays_once_whatever_its_key_holds_and_whichever_secrets_the_project_has(bench, webhook):
    other = "another-Secret-77"
    memos = ["ethereum", KEY, other, "later-a-secret", "[secret]"]
    load(bench, PAY_ONCE, secrets=[KEY, other])
    await finish(bench, *(deposit(block, memo) for block, memo in enumerate(memos * 3)))
    assert [payment["for"] for payment in sent(webhook, "/pay")] == memos
    text = await stored_text(bench)
    assert f"paid:ethereum:{BOB}" in text
    assert "zq81" not in text and other.lower() not in text

    load(bench, PAY_ONCE, secrets=["later-a-secret"])
    await finish(bench, *(deposit(block, memo) for block, memo in enumerate(memos, 100)))
    assert len(sent(webhook, "/pay")) == len(memos)
    assert await bench.sql("SELECT count(*) FROM rflow.state") == [(len(memos),)]


async def test_a_guard_that_the_first_release_stored_masked_still_holds(servers, database_url, webhook, tmp_path):
    bench = Bench(servers, database_url, webhook.url)
    await migrate_as_first_release(bench, tmp_path)
    async with Database(database_url).session() as conn:
        for key in (f"paid:[secret]:{BOB}", f"paid:base:{BOB}"):
            await conn.execute("INSERT INTO rflow.state (key, value, run_key) VALUES (%s, %s, '')", [key, Jsonb(True)])
    async with bench:
        load(bench, PAY_ONCE)
        await finish(bench, deposit(1, "base"), deposit(2, KEY), deposit(3, "arbitrum"), deposit(4, "ethereum", ALICE))
        load(bench, PAY_ONCE, network="optimism")
        await finish(bench, deposit(5, "ethereum"), deposit(6, "optimism"))
    paid = [(payment["for"], payment["to"]) for payment in sent(webhook, "/pay")]
    assert paid == [("arbitrum", BOB), ("ethereum", ALICE), ("optimism", BOB)]


async def test_an_echo_is_true_after_a_restart_in_state_and_in_on_reorg_and_is_never_stored(bench, webhook):
    wallet = "0x" + "c0ffee42" * 8
    echo = {
        "ethereum": {"usd": 3},
        KEY: [KEY.upper(), KEY.replace("/", "\\/"), KEY.replace("/", "%2f").replace("+", "%2B")],
        "wallet": wallet[2:].upper(),
    }
    webhook.reply = lambda request: echo if request.path.startswith("/price") else {}
    body = """
        steps:
          - {id: call, http_call: {url: 'URL/price?ids=${COIN}', json: {pk: '${WALLET_PK}'}}}
          - {id: keep, set_state: {key: kept, value: '${{ steps.call.output.body }}'}}
          - {id: nap, delay: 1h}
          - http_call: {url: URL/later, json: ['${{ steps.call.output.body }}', '${{ state.kept }}']}
          - notify: {channel: hook, message: '${{ steps.call.output.body.ethereum.usd }} ${{ state.kept.wallet }}'}
        on_reorg: [{http_call: {url: URL/undo, json: '${{ steps.call.output.body }}'}}]
    """
    env = {"COIN": "ethereum", "WALLET_PK": wallet}
    load(bench, body, env)
    [key] = await bench.add("w")
    bench.start()
    await bench.reaches(key, "waiting")
    await bench.stop()
    await end_delay(bench)
    load(bench, body, env)
    async with bench.database.transaction() as conn:
        await store_runs(conn, [NewRun("undo", bench.project.workflows["w"], {}, {}, Handler.ON_REORG, key)])
    bench.start()
    await bench.reaches(key, "succeeded")
    await bench.reaches("undo", "succeeded")
    assert (sent(webhook, "/later"), sent(webhook, "/undo")) == ([[echo, echo]], [echo])
    assert sent(webhook, "/hook")[0]["message"] == "3 [secret]"
    text = await stored_text(bench)
    assert "zq81" not in text and "c0ffee42" not in text
    async with bench.database.connection() as conn:
        shown = (await read_runs(conn))[-1]["steps"][0]
    assert shown["output"]["body"] == {"ethereum": {"usd": "3"}, "[secret]": ["[secret]"] * 3, "wallet": "[secret]"}
    assert "sealed" not in shown


async def test_a_wait_compares_true_values(bench, webhook):
    webhook.reply = {"invoice": f"for {KEY}"}
    load(
        bench,
        """
        steps:
          - {id: call, http_call: {url: URL/invoice}}
          - set_state: {key: invoice, value: '${{ steps.call.output.body.invoice }}'}
          - wait_for:
              event: {contract: Token, name: Transfer, network: main}
              where: '${{ event.args.to == steps.call.output.body.invoice and event.args.to == state.invoice }}'
        """,
    )
    [key] = await bench.add("w")
    bench.start()
    subscription = (await bench.reaches(key, "waiting"))["awaits"]
    await bench.arrive(subscription, transfer(2, to="for [secret]"), transfer(3, to=f"for {KEY}"))
    assert (await bench.reaches(key, "succeeded"))["steps"][-1]["output"]["block_number"] == 3


async def test_only_a_step_that_reads_a_secret_which_has_changed_fails_and_it_can_be_retried(bench, webhook):
    webhook.reply = {"price": 5, "next": f"/page?key={KEY}"}
    body = """
        steps:
          - {id: call, http_call: {url: URL/first}}
          - {id: nap, delay: 1h}
          - {id: price, http_call: {url: URL/price, json: '${{ steps.call.output.body.price }}'}}
          - {id: say, notify: {channel: hook, message: 'next: ${{ steps.call.output.body.next }}'}}
          - {id: page, http_call: {url: URL/page, json: '${{ steps.call.output.body.next }}'}}
    """
    load(bench, body)
    [key] = await bench.add("w")
    bench.start()
    await bench.reaches(key, "waiting")
    await bench.stop()
    await end_delay(bench)
    load(bench, body, secrets=["the-new-key-9"])
    bench.start()
    assert "page: `steps.call.output.body.next` held a secret" in (await bench.reaches(key, "failed"))["error"]
    assert (sent(webhook, "/price"), sent(webhook, "/page")) == ([5], [])
    assert sent(webhook, "/hook")[0]["message"] == "next: /page?key=[secret]"
    await bench.stop()
    load(bench, body, secrets=["the-new-key-9", KEY])
    async with bench.database.connection() as conn:
        await retry_run(conn, key)
    bench.start()
    await bench.reaches(key, "succeeded")
    assert sent(webhook, "/page") == [f"/page?key={KEY}"]


async def end_delay(bench):
    began = "jsonb_set(steps, '{-1,started_at}', to_jsonb(now() - interval '2h'))"
    await bench.sql(f"UPDATE rflow.runs SET wake_at = now(), steps = {began} RETURNING 1")
