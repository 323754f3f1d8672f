"""Runners inside the test's own process, on real Postgres and Kafka, fed with runs by hand."""

import asyncio
import secrets
import textwrap
import time
from contextlib import AsyncExitStack
from pathlib import Path

from psycopg.types.json import Jsonb

from rflow.clients.kafka import Kafka
from rflow.clients.postgres import Database, fetch_all, fetch_dicts
from rflow.ops.kinds import parse_project
from rflow.schemas.project import KafkaSettings
from rflow.schemas.runs import NewRun
from rflow.sinks.claims.store import store_runs
from rflow.sinks.runner import run_runner
from rflow.sinks.runner.edits import with_earlier_definitions
from tests.harness.services import delete_topics

TOKEN, ALICE, BOB = ("0x" + digit * 40 for digit in "1ab")
SECRET = "hunter2hunter2"
GENESIS = 1_700_000_000
PROJECT = """
name: {name}
networks:
  main: {{ chain_id: 31337, rpc: "{rpc}", poll_interval: 50ms }}
  side: {{ chain_id: 31338, rpc: "{rpc}" }}
contracts:
  Token: {{ abi: erc20, address: {{ main: "{token}", side: "{token}" }} }}
constants: {{ hosts: {{ main: "https://main.example" }} }}
secrets: {{ key: {secret} }}
channels:
  hook: {{ webhook: "{url}/hook" }}
  log: {{ console: true }}
  {channels}
{more}
workflows:
"""
TRIGGER = "trigger: { event: { contract: Token, name: Transfer, network: main } }"


def project_of(
    workflows,
    url="http://127.0.0.1:1",
    *,
    name="rehearsed",
    channels="",
    rpc=None,
    token=TOKEN,
    more="",
    folder="/nowhere",
):
    """`workflows` maps names to what follows the trigger. `URL` in them stands for `url`."""
    text = PROJECT.format(name=name, url=url, channels=channels, rpc=rpc or url, token=token, secret=SECRET, more=more)
    for workflow, body in workflows.items():
        text += f"  {workflow}:\n" + textwrap.indent(f"{TRIGGER}\n{textwrap.dedent(body)}\n", "    ")
    return parse_project(text.replace("URL", url), Path(folder, "rflow.yaml"), {})


def transfer(block, value=1, *, network="main", log_index=0, to=BOB):
    """Blocks are a second apart."""
    return {
        "id": f"{network}:{block}:{log_index}",
        "network": network,
        "contract": "Token",
        "name": "Transfer",
        "args": {"from": ALICE, "to": to, "value": value},
        "tx_hash": f"0x{block:064x}",
        "log_index": log_index,
        "block_number": block,
        "block_hash": f"0x{block:064x}",
        "block_timestamp": GENESIS + block,
    }


class Bench:
    def __init__(self, servers, database_url, url):
        self.name, self.url = f"t{secrets.token_hex(5)}", url
        self.database = Database(database_url)
        self.kafka = Kafka(KafkaSettings(servers.bootstrap, partitions=1), self.name)
        self.runners = []
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        await self.database.migrate(self.name)
        await self._stack.enter_async_context(self.database)
        await self.kafka.create_topics([])
        self._stack.callback(delete_topics, self.kafka.settings.bootstrap, f"rflow.{self.name}.")
        self._stack.push_async_callback(self.stop)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def load(self, options=None, **workflows):
        self.project = project_of(workflows, self.url, name=self.name, **options or {})

    async def restart(self, **workflows):
        """With an edited project file, as `rflow run` starts."""
        await self.stop()
        self.load(**workflows)
        async with self.database.connection() as conn:
            self.project = await with_earlier_definitions(conn, self.project)
        self.start()

    def start(self, database=None):
        self.runners.append(asyncio.create_task(run_runner(self.project, database or self.database, self.kafka)))

    async def stop(self):
        for runner in self.runners:
            runner.cancel()
        await asyncio.gather(*self.runners, return_exceptions=True)
        self.runners.clear()

    async def add(self, workflow, *triggers, **fields):
        """Returns the runs' keys."""
        chosen = self.project.workflows[workflow]
        runs = [NewRun(f"{workflow}:{each.get('id')}", chosen, each, **fields) for each in triggers or [transfer(1)]]
        async with self.database.transaction() as conn:
            await store_runs(conn, runs)
        return [run.key for run in runs]

    async def arrive(self, subscription, *events, error=None):
        rows = [
            (subscription, e["id"], e["network"], e["block_number"], e["block_timestamp"], Jsonb(e), error)
            for e in events
        ]
        columns = "watch, event_id, network, block_number, block_timestamp, event, error"
        async with self.database.transaction() as conn:
            insert = f"INSERT INTO rflow.awaited_events ({columns}) VALUES (%s, %s, %s, %s, %s, %s, %s)"
            await conn.cursor().executemany(insert, rows)

    async def tick(self, subscription, block, network="main", finished=False):
        await self.sql(
            "INSERT INTO rflow.awaited_clocks VALUES (%s, %s, %s, %s, %s) ON CONFLICT (watch, network) DO UPDATE"
            " SET (block_number, block_timestamp, finished) ="
            " (excluded.block_number, excluded.block_timestamp, excluded.finished) RETURNING 1",
            [subscription, network, block, GENESIS + block, finished],
        )

    async def sql(self, statement, params=None):
        async with self.database.connection() as conn:
            return await fetch_all(conn, statement, params)

    async def holds(self, query):
        """Waits until the query's one cell is true."""
        return await self.until(lambda: self._cell(query))

    async def row(self, key):
        async with self.database.connection() as conn:
            return (await fetch_dicts(conn, "SELECT * FROM rflow.runs WHERE key = %s", [key]))[0]

    async def reaches(self, key, status):
        """The run's row, once it has this status and no runner."""

        async def reached():
            row = await self.row(key)
            return row["status"] == status and row["runner"] is None and row

        return await self.until(reached)

    async def until(self, condition, timeout=40):
        deadline = time.monotonic() + timeout
        while not (found := await outcome if asyncio.iscoroutine(outcome := condition()) else outcome):
            if time.monotonic() > deadline:
                raise AssertionError(await self.sql("SELECT key, status, error, steps FROM rflow.runs LIMIT 9"))
            await asyncio.sleep(0.03)
        return found

    async def _cell(self, query):
        return (await self.sql(query))[0][0]
