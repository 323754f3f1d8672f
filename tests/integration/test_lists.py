"""Lists that change while rflow runs, through the installed command and in Postgres."""

import asyncio
import random

from rflow.clients import lists
from rflow.clients.postgres import Database
from rflow.ops.demo.chain import artifact_path
from rflow.ops.lists import sources
from rflow.runtime.tasks import together, within
from rflow.schemas.project.lists import ChangingList
from tests.harness import Webhook, eventually
from tests.harness.project_files import load, workflow
from tests.harness.projects import ALICE, BOB, notify, project_text, reached, start_ready
from tests.harness.services import sql

CAROL = "0x" + "c0" * 20
VALUE = "${{ trigger.args.value }}"


def said(webhook, name):
    return sorted(int(message.split()[1]) for message in webhook.messages if message.split()[0] == name)


def watching(name, listed, more=""):
    where = f"'${{{{ trigger.args.to in lists.{listed} }}}}'"
    event = f"contract: Token, name: Transfer, start_block: 0, where: {where}"
    return f"{name}: {{ trigger: {{ event: {{ {event} }} }}, steps: {notify(f'{name} {VALUE}')} {more} }}\n"


def test_a_change_counts_from_its_block_in_a_run_a_rewind_a_replay_and_why(project, chain, token, webhook):
    def text(workflows):
        return project_text(chain, webhook, {"Token": token}, workflows) + "lists: { vips: { managed: true } }\n"

    def mint(value):
        tx_hash = chain.send(token, "mint", ALICE, value)["transactionHash"]
        eventually(lambda: reached(made, chain.head))
        return tx_hash

    made = project(text(watching("vip", "vips")))
    running = start_ready(made)
    before = mint(1)
    assert "is not an address" in made.run("lists", "add", "vips", "9.80E+47").stderr
    assert made.json("lists", "add", "vips", f" {ALICE.upper().replace('X', 'x')} ", BOB)["added"] == 2
    during = mint(2)
    listed_at = chain.head
    made.run("lists", "remove", "vips", ALICE, check=True)
    mint(3)
    assert running.stop() == 0
    made.run("lists", "add", "vips", ALICE, check=True)
    chain.send(token, "mint", ALICE, 4)
    made.rewrite(text(watching("vip", "vips") + watching("late", "vips")))
    start_ready(made)
    made.run("rewind", "--network", "main", "--to-earliest", check=True)
    mint(5)
    eventually(lambda: said(webhook, "vip") == said(webhook, "late") == [2, 4, 5])

    replayed = made.json("replay", "vip", "--from-block", 0, "--to-block", chain.head)["runs"]
    assert [int(run["trigger"]["args"]["value"]) for run in replayed] == [2, 4, 5]
    assert [made.json("why", tx_hash)[0]["outcome"] for tx_hash in (before, during)] == ["filtered", "fired"]
    shown = [made.json("lists", "show", "vips", "--block", listed_at + step) for step in (-1, 0, 1)]
    assert shown == [[], [ALICE, BOB], [BOB]]
    [summary] = made.json("lists")
    assert (summary["size"], summary["first_blocks"]) == (2, {"main": listed_at + 2})


def test_a_step_adds_a_contract_and_composites_and_waits_read_the_list(project, chain, token, webhook):
    other = chain.deploy("Token")
    vault = chain.deploy("Vault")
    contracts = {"Vault": vault, "Token": f'abi: "{artifact_path("Token")}", address: "${{{{ lists.tokens }}}}"'}
    deposit = "contract: Vault, name: Deposit"
    by_listed = "where: '${{ event.args.user in lists.tokens }}'"
    workflows = f"""
        enrol:
          trigger: {{ event: {{ {deposit}, where: '${{{{ trigger.args.amount == 1 }}}}' }} }}
          steps:
            - update_list: {{ name: tokens, add: '${{{{ trigger.args.user }}}}' }}
            - wait_for: {{ event: {{ {deposit}, where: '${{{{ event.args.user in lists.tokens and
                event.args.amount > trigger.args.amount }}}}' }} }}
            - notify: {{ channel: ops, message: 'woke ${{{{ len(lists.tokens) }}}}' }}
        moved:
          trigger: {{ event: {{ contract: Token, name: Transfer }} }}
          steps: {notify(f"moved {VALUE}")}
        pair:
          trigger:
            all:
              within: 1h
              events:
                - {{ id: a, event: {{ {deposit}, {by_listed} }} }}
                - {{ id: b, event: {{ contract: Token, name: Transfer }} }}
          steps: {notify("pair ${{ events.a.args.amount }}")}
    """
    made = project(project_text(chain, webhook, contracts, workflows) + "lists: { tokens: { managed: true } }\n")
    start_ready(made)
    unlisted = chain.send(token, "mint", ALICE, 1)["transactionHash"]
    chain.send(vault, "deposit", token.address, 1)
    eventually(lambda: made.json("lists", "show", "tokens") == [token.address.lower()])
    chain.send(vault, "deposit", other.address, 6)
    chain.send(vault, "deposit", token.address, 7)
    chain.send(other, "mint", ALICE, 2)
    chain.send(token, "mint", ALICE, 3)
    eventually(lambda: [said(webhook, name) for name in ("moved", "pair", "woke")] == [[3], [7], [1]])
    assert made.sql("SELECT value FROM rflow_indexer_rflow_idx_token.transfer") == [(3,)]
    [verdict] = [each for each in made.json("why", unlisted) if each["workflow"] == "moved"]
    assert "was not on the list tokens" in verdict["detail"]


def test_a_source_that_fails_or_is_empty_keeps_the_last_list_and_is_a_problem(project, chain, token, webhook, cleanup):
    server = cleanup.enter_context(Webhook())
    declared = f"""lists:
      filed: {{ file: ./list.csv, every: 200ms }}
      served: {{ url: '{server.url}/list', every: 200ms }}
      queried: {{ sql: 'SELECT address FROM public.people', every: 200ms }}
    """
    names = ("filed", "served", "queried")
    workflows = "".join(watching(name, name) for name in names)
    made = project(project_text(chain, webhook, {"Token": token}, workflows) + declared.rstrip() + "\n")

    def fill(*addresses):
        made.write(
            "list.csv", "\ufeffOur list\r\n\r\nName;Address\r\n" + "".join(f"x;{each}\r\n" for each in addresses)
        )
        server.reply = list(addresses)
        made.sql("DELETE FROM people; INSERT INTO people SELECT unnest('{" + ",".join(addresses) + "}'::text[])")

    def problems():
        return {problem["name"] for row in made.json("ls") for problem in row["problems"]}

    def has_all(entries):
        current = "SELECT list, entry FROM rflow.list_entries WHERE removed IS NULL"
        return sorted(made.sql(current)) == sorted((name, entry) for name in names for entry in entries)

    made.sql("CREATE TABLE people (address text)")
    fill(ALICE)
    server.status = 503
    assert "served, from 127.0.0.1, has never been read" in made.run("run", "--http", "off").stderr
    server.status = 200
    start_ready(made)
    fill(ALICE, BOB)
    eventually(lambda: has_all([ALICE, BOB]))
    for broken in ([], [CAROL, "0x123"]):
        fill(*broken)
        eventually(lambda: problems() == {f"list {name}" for name in names})
        assert has_all([ALICE, BOB])
    assert "line 5: '0x123' is not an address" in made.run("validate").stderr
    chain.send(token, "mint", BOB, 1)
    eventually(lambda: len(webhook.messages) == 3)
    fill(CAROL)
    eventually(lambda: has_all([CAROL]) and not problems())
    chain.send(token, "mint", BOB, 2)
    chain.send(token, "mint", CAROL, 3)
    eventually(lambda: [said(webhook, name) for name in names] == [[1, 3]] * 3)


def test_a_run_that_was_queued_sees_a_file_that_was_edited_while_rflow_was_stopped(project, chain, token, webhook):
    barring = f"""
        w:
          trigger: {{ event: {{ contract: Token, name: Transfer, start_block: 0 }} }}
          steps: {notify("${{ trigger.args.to in lists.barred }}")}
    """
    text = project_text(chain, webhook, {"Token": token}, barring) + "lists: { barred: { file: barred.txt } }\n"
    made = project(text, {"barred.txt": BOB})
    chain.send(token, "mint", ALICE, 1)
    running = start_ready(made, "run", "--role", "indexer,sinks", "--http", "off")
    eventually(lambda: made.sql("SELECT FROM rflow.runs"))
    assert running.stop() == 0
    made.write("barred.txt", ALICE)
    made.start()
    assert eventually(lambda: webhook.messages) == ["true"]


async def test_a_source_that_was_read_at_the_start_is_read_again_at_once_only_if_its_list_has_changed(
    database_url, tmp_path, monkeypatch
):
    (tmp_path / "list.txt").write_text(ALICE)
    filed, served = "{file: list.txt, every: 10ms}", "{url: 'http://127.0.0.1:1/list'}"
    loaded = load(workflow(), tmp_path, lists=f"{{filed: {filed}, served: {served}, overwritten: {served}}}")
    read = []
    turns = []

    async def reading(changing, *_):
        read.append(changing.name)
        return {ALICE}

    def is_senior():
        turns.append(True)
        return len(turns) > 3  # it is not known at first

    async def until_mended():
        while len(turns) < 20 or loaded.lists["overwritten"].history.version < 3:
            await asyncio.sleep(0.01)

    monkeypatch.setattr(sources, "_read", reading)
    monkeypatch.setattr(sources, "TICK_SECONDS", 0.01)
    async with Database(database_url) as database, database.connection() as conn:
        await database.migrate("test")
        readings = await sources.read_sources(loaded, database)
        await lists.change(conn, "overwritten", [BOB], (), "an older generation")
        following = sources.keep_reading(loaded, database, is_senior, readings)
        await within(30, together([until_mended()], beside=[following]))
    assert sorted(read) == ["filed", "overwritten", "overwritten", "served"]
    assert list(loaded.lists["overwritten"].history.current) == [ALICE]


async def test_a_copy_that_is_refreshed_now_and_then_knows_every_version(database_url):
    rng = random.Random(1)
    entries = [f"e{number}" for number in range(8)]
    copy = {"x": ChangingList("x", None)}
    async with Database(database_url) as database, database.connection() as conn:
        await database.migrate("test")
        for _ in range(2):  # the second time the database has gone back, and its versions are others
            sql(database_url, "TRUNCATE rflow.lists, rflow.list_versions, rflow.list_entries")
            versions = {0: set()}
            for _ in range(60):
                add, remove = (set(rng.sample(entries, rng.randrange(3))) for _ in range(2))
                held = versions[max(versions)] - remove | add
                made = await lists.change(conn, "x", add, remove, "test")
                assert made.size == len(held)
                versions[made.version] = held
                if rng.random() < 0.3:
                    await lists.refresh(conn, copy)
            await lists.refresh(conn, copy)
            history = copy["x"].history
            assert {number: {each for each in entries if history.has(each, number)} for number in versions} == versions
