"""The pollers alone, on real Postgres. The tests write the pipeline's progress, to stop it where they need it."""

import asyncio
import textwrap
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from psycopg.types.json import Jsonb

from rflow.clients.postgres import Database, fetch_all, fetch_dicts, fetch_value
from rflow.ops.kinds import parse_project
from rflow.runtime import health
from rflow.sinks.claims.for_streams import PostgresClaimStore
from rflow.sinks.claims.outbox import Outbox
from rflow.sinks.engine.progress import JournalEntry, context_of
from rflow.sinks.runner.journal import run_from
from rflow.streams.polling import gate as table_gate
from rflow.streams.polling.poller import run_polls

HEADER = """
name: polled
networks: { local: { chain_id: 31337, rpc: "${RPC:-http://127.0.0.1:1}" } }
contracts:
  Token:
    abi: erc20
    address: "${TOKEN:-0x00000000000000000000000000000000000000aa}"
    index_events: [Transfer]
secrets: { key: "${KEY:-hunter2-hunter2}" }
channels: { log: { console: true } }
workflows:
"""
GAUGE = "query: { sql: SELECT n FROM gauge, every: 50ms, condition: '${{ output > 5 }}' }"


def project_with(env=None, header=HEADER, **triggers):
    workflow = "{}: {{ trigger: {{ {} }}, steps: [{{ notify: {{ channel: log, message: hello }} }}] }}\n"
    workflows = "".join(workflow.format(*pair) for pair in triggers.items())
    return parse_project(header + textwrap.indent(workflows, "  "), Path("rflow.yaml"), env or {})


@pytest.fixture
async def database(database_url):
    health.problems.clear()
    async with Database(database_url) as database:
        await database.migrate("polled")
        yield database


@pytest.fixture
async def conn(database):
    async with database.session() as conn:
        await conn.execute("CREATE TABLE gauge AS SELECT 0::numeric AS n")
        yield conn


@asynccontextmanager
async def polling(project, database, workers=1):
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(run_polls(project, database, PostgresClaimStore(Outbox(database, None))))
            for _ in range(workers)
        ]
        yield
        for task in tasks:
            task.cancel()


async def until(conn, sql):
    async with asyncio.timeout(60):
        while not await fetch_value(conn, sql):
            await asyncio.sleep(0.02)


async def two_more_polls(conn, workflow="alarm"):
    state = f"FROM rflow.read_trigger_state WHERE workflow = '{workflow}'"
    for _ in range(2):
        await until(conn, f"SELECT observed_at > '{await fetch_value(conn, 'SELECT now()')}' {state}")


async def show(conn, *values):
    for value in values:
        await conn.execute("UPDATE gauge SET n = %s", [value])
        await two_more_polls(conn)


async def outputs(conn):
    rows = await fetch_all(conn, "SELECT trigger #> '{args,output}' FROM rflow.runs ORDER BY sequence")
    return [output for (output,) in rows]


async def test_three_workers_fire_each_crossing_once_and_take_turns(database, conn):
    began = await fetch_value(conn, "SELECT now()")
    async with polling(project_with(alarm=GAUGE), database, workers=3):
        await show(conn, 1, 6, 7, 2, 8)
    assert await outputs(conn) == [6, 8]
    [(turns, last)] = await fetch_all(conn, "SELECT turn, observed_at FROM rflow.read_trigger_state")
    assert turns <= (last - began) / timedelta(milliseconds=50) + 2
    for key, trigger in await fetch_all(conn, "SELECT key, trigger FROM rflow.runs"):
        assert key == f"query:alarm:{trigger['query']['observed_at']}"


async def test_an_overtaken_observation_is_dropped(database, conn):
    slow = GAUGE.replace("SELECT n FROM gauge", "'SELECT n FROM gauge, pg_advisory_xact_lock(n::int)'")
    await conn.execute("UPDATE gauge SET n = 9; SELECT pg_advisory_lock(9)")
    blocked = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
    async with polling(project_with(alarm=slow), database, workers=2):
        await until(conn, f"SELECT true {blocked}")
        await conn.execute("UPDATE gauge SET n = 1; UPDATE rflow.read_trigger_state SET busy_until = now()")
        await two_more_polls(conn)
        await conn.execute("SELECT pg_advisory_unlock(9)")
        await show(conn, 2, 6)
    assert await outputs(conn) == [6]


async def test_a_failing_query_logs_once_keeps_its_state_and_stops_no_other(database, conn, caplog):
    other = GAUGE.replace("n FROM gauge", "0")
    async with polling(project_with(alarm=GAUGE, other=other), database):
        await show(conn, 6)
        await conn.execute("ALTER TABLE gauge RENAME TO away")
        for _ in range(3):
            await two_more_polls(conn, "other")
        assert "does not exist" in health.problems["poll/alarm"]
        await conn.execute("ALTER TABLE away RENAME TO gauge")
        await show(conn, 7)
    assert (await outputs(conn), health.problems) == ([6], {})
    assert caplog.text.count("alarm cannot poll") == 1


async def test_a_condition_that_keeps_raising_fails_one_run(database, conn):
    async with polling(project_with(alarm=GAUGE.replace("output > 5", "1 / output > 5")), database):
        await show(conn, 0, 0, 1)
    [(error,)] = await fetch_all(conn, "SELECT error FROM rflow.runs")
    assert "zero" in error


async def test_a_secret_in_the_output_is_not_stored(database, conn):
    echo = "query: { sql: 'SELECT $1::text', args: ['${{ secrets.key }}'], every: 50ms, condition: '${{ true }}' }"
    async with polling(project := project_with(alarm=echo), database):
        await two_more_polls(conn)
    assert await outputs(conn) == [await fetch_value(conn, "SELECT output FROM rflow.read_trigger_state")]
    assert await outputs(conn) == ["[secret]"]
    [row] = await fetch_dicts(conn, "SELECT *, runs::text AS text FROM rflow.runs")
    assert "hunter2" not in row["text"]
    seen = context_of(
        run_from(row),
        project.workflows["alarm"],
        JournalEntry(id="", kind="", started_at=datetime.now()),
        {},
        project.redactor,
    )
    assert seen["trigger"]["args"]["output"] == "hunter2-hunter2"


async def test_a_word_that_the_first_release_masked_is_no_change(database, conn):
    changed = "query: { sql: SELECT 'on ethereum', every: 50ms, mode: changed, condition: '${{ true }}' }"
    project = project_with({"RPC": "http://127.0.0.1:1/?network=ethereum"}, alarm=changed)
    for _ in range(2):
        await conn.execute("""UPDATE rflow.read_trigger_state SET output = '"on [secret]"', busy_until = NULL""")
        async with polling(project, database):
            await two_more_polls(conn)
    assert await fetch_value(conn, "SELECT output FROM rflow.read_trigger_state") == "on ethereum"
    assert await outputs(conn) == []


async def test_reads_follow_a_call_and_a_balance(database, conn, anvil):
    chain = anvil()
    token, holder = chain.deploy("Token"), "0x" + "b" * 40
    rest = "network: local, every: 50ms, condition: '${{ output > 5 }}'"
    call = f"read: {{ contract: Token, function: balanceOf, args: ['{holder}'], {rest} }}"
    balance = f"read: {{ balance: '{holder}', {rest} }}"
    async with polling(project_with({"RPC": chain.url, "TOKEN": token.address}, alarm=call, gas=balance), database):
        chain.send(token, "mint", holder, 2**255)
        await two_more_polls(conn)
        chain.rpc("anvil_setBalance", holder, hex(7))
        await two_more_polls(conn, "gas")
    assert await outputs(conn) == [2**255, 7]
    assert await fetch_value(conn, "SELECT bool_and(key LIKE 'read:%') FROM rflow.runs")


@pytest.mark.parametrize(("missed", "count"), [("missed: run", 3), ("missed: skip", 0), ("", 1)])
async def test_slots_missed_while_stopped_run_once_or_are_named_in_the_log(database, conn, caplog, missed, count):
    minute = ((await fetch_value(conn, "SELECT now()")).minute + 30) % 60
    project = project_with(report=f"schedule: {{ cron: '{minute} * * * *', {missed} }}")
    for away in ("0", "3 hours", "0"):
        await conn.execute("UPDATE rflow.read_trigger_state SET scheduled_through = now() - %s::interval", [away])
        started = await fetch_value(conn, "SELECT now()")
        async with polling(project, database, workers=2):
            await until(conn, f"SELECT scheduled_through > '{started}' FROM rflow.read_trigger_state")
    runs = await fetch_all(conn, "SELECT key, trigger #>> '{schedule,slot}' FROM rflow.runs ORDER BY sequence")
    assert [key for key, _ in runs] == [f"schedule:report:{slot}" for _, slot in runs]
    slots = [datetime.fromisoformat(slot) for _, slot in runs]
    assert len(slots) == count
    said = [message.partition(",")[0] for message in caplog.messages if "will not run" in message]
    assert said == ([f"report missed {3 - count} slots"] if count < 3 else [])
    assert all(later - slot == timedelta(hours=1) for slot, later in pairwise(slots))


FULL = """
INSERT INTO rflow.networks (network, chain_id, first_epoch, epoch, head, polled_at)
VALUES ('local', 1, 1, 1, 100, now());
INSERT INTO rflow.clocks VALUES ('local', 'clock', '{"block_number": 100}');
INSERT INTO rflow.checkpoints VALUES ('group', 'rflow.polled.logs.local', 1, 50, 50, now())
"""
TRANSFERS = "SELECT count(*) FROM rflow_indexer_rflow_idx_token.transfer"


async def full_gate(conn, project, sql=TRANSFERS):
    gate = table_gate.TableGate(project, sql, await fetch_value(conn, "SELECT now()"))
    [subscription] = project.subscriptions
    await conn.execute(FULL)
    cursor = Jsonb({"fingerprint": subscription.fingerprint})
    await conn.execute("INSERT INTO rflow.cursors VALUES ('local', %s, %s)", (subscription.id, cursor))
    return gate


async def test_a_query_waits_while_its_tables_may_be_half_filled(conn):
    gate = await full_gate(conn, project_with(alarm=GAUGE))
    assert await gate.obstacle(conn) is None
    for change, reason in [
        ("UPDATE rflow.networks SET head = 101", "is backfilling"),
        ("DELETE FROM rflow.clocks", "is backfilling"),
        ("UPDATE rflow.networks SET polled_at = now() - interval '1 hour'", "is not being followed yet"),
        ("UPDATE rflow.checkpoints SET moved_at = now() - interval '1 hour'", "is not being followed yet"),
        ("UPDATE rflow.checkpoints SET next_offset = 49", "is being read again"),
        ("""UPDATE rflow.cursors SET value = value || '{"next_block": 100}'""", "is catching up"),
        ("""UPDATE rflow.cursors SET value = '{"fingerprint": "before the edit"}'""", "is catching up"),
        ("DELETE FROM rflow.cursors", "is catching up"),
    ]:
        gate.passed()
        async with conn.transaction(force_rollback=True):
            await conn.execute(change)
            assert await gate.obstacle(conn) == f"local {reason}", change


async def test_a_step_of_an_event_waits_only_for_the_tables_to_reach_its_block(conn):
    gate = await full_gate(conn, project_with(alarm=GAUGE))
    await conn.execute("UPDATE rflow.networks SET head = 5000")
    await conn.execute("""UPDATE rflow.cursors SET value = value || '{"next_block": 50}'""")
    assert await gate.obstacle(conn, {"local": 49}) is None
    assert await gate.obstacle(conn, {"local": 50}) == "local is catching up"
    assert await gate.obstacle(conn, {"elsewhere": 49}) == "local is backfilling"


@pytest.mark.parametrize(("goal_seconds", "expected"), [(3600, None), (0, "local is backfilling")])
async def test_a_clock_that_trails_the_head_passes_unless_it_is_slow(conn, monkeypatch, goal_seconds, expected):
    monkeypatch.setattr(table_gate, "GOAL_SECONDS", goal_seconds)
    gate = await full_gate(conn, project_with(alarm=GAUGE))
    await conn.execute("UPDATE rflow.networks SET head = 105")
    assert await gate.obstacle(conn) == "local is backfilling"
    await conn.execute(
        """UPDATE rflow.networks SET head = 110; UPDATE rflow.clocks SET value = '{"block_number": 105}'"""
    )
    assert await gate.obstacle(conn) == expected


@pytest.mark.parametrize(
    ("bounds", "sql"), [("    start_block: 0\n    end_block: 100\n", TRANSFERS), ("", "TABLE gauge")]
)
async def test_blocks_that_do_not_feed_the_query_hold_nothing_up(conn, bounds, sql):
    gate = await full_gate(conn, project_with(header=HEADER.replace("secrets:", f"{bounds}secrets:"), alarm=GAUGE), sql)
    await conn.execute("UPDATE rflow.networks SET head = 1000000")
    assert await gate.obstacle(conn) is None
