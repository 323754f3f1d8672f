"""One method for each thing that the page asks for."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from rflow.clients.postgres import Connection, fetch_all, fetch_value, named_sql
from rflow.errors import TransientError, UserError
from rflow.ops.dashboard.alarms import find_alarms
from rflow.ops.dashboard.correlations import count_correlations, find_correlations
from rflow.ops.dashboard.naming import add_names
from rflow.ops.dashboard.ordering import as_declared
from rflow.ops.dashboard.search import Search, find_runs
from rflow.ops.dashboard.summaries import network_summary, workflow_summaries
from rflow.ops.dashboard.throughput import SAMPLE_SECONDS, SAMPLES, Throughput
from rflow.ops.inspect.status.activity import completed
from rflow.ops.inspect.status.networks import read_networks
from rflow.ops.inspect.status.overview import export_row
from rflow.ops.inspect.status.runs import read_run, with_items
from rflow.ops.inspect.status.throttles import tripped_throttles
from rflow.ops.inspect.status.troubles import read_troubles
from rflow.ops.lists.showing import summaries
from rflow.ops.monitoring.monitor import Monitor
from rflow.runtime.tasks import within
from rflow.schemas.exact_json import numbers_as_text
from rflow.sinks.approvals import awaiting

SQL = named_sql(__file__)

READERS = 2  # the rest of the pool stays free for the supervisor, however many pages are open
LISTED_ROWS = 100
WHY_SECONDS = 30

Query = Mapping[str, str]
Json = dict[str, Any]


class Api:
    def __init__(self, monitor: Monitor) -> None:
        self.project = monitor.services.project
        self.throughput = Throughput(self.project.subscribed_networks, monitor.reports)
        self._monitor = monitor
        self._readers = asyncio.Semaphore(READERS)
        self._explaining = asyncio.Lock()

    async def status(self, _: Query) -> Json:
        async with self._reading() as conn:
            networks = await read_networks(conn, self.project, self.project.subscribed_networks)
            totals = await self._totals(conn)
            lists = await summaries(conn, self.project)
        return totals | {
            "project": self.project.name,
            "problems": self._monitor.problems,
            "account": [problem.as_json() for problem in self._monitor.account],
            "pauses": [pause.as_json() for pause in self._monitor.pauses],
            "lists": lists,
            "exports": [export_row(self.project, each, self._monitor.account) for each in self._monitor.exports],
            "plot": {"samples": SAMPLES, "sample_seconds": SAMPLE_SECONDS},
            "networks": [network_summary(self.project, each, self.throughput.of(each.name)) for each in networks],
        }

    async def workflows(self, _: Query) -> Json:
        counts = await self._monitor.run_counts()
        async with self._reading() as conn:
            troubles = await read_troubles(conn, {*self.project.workflows, *counts})
        rows = workflow_summaries(self.project, counts, troubles, self._monitor.account)
        return {"rows": rows, "age_seconds": time.monotonic() - self._monitor.counted_at}

    async def runs(self, query: Query) -> Json:
        search = Search.of(query)
        async with self._reading() as conn:
            return await find_runs(conn, self.project, search)

    async def run(self, query: Query) -> Json:
        key = query.get("key", "")
        async with self._reading() as conn:
            if (run := await read_run(conn, key)) is None:
                raise UserError(f"there is no run with the key '{key}'")
            [run] = await completed(conn, self.project, [await with_items(conn, run, LISTED_ROWS)])
            await add_names(conn, self.project.address_book, [run])
            follow_ups = [later for (later,) in await fetch_all(conn, SQL["follow_ups"], {"key": key})]
        return as_declared(self.project, run) | {"follow_ups": follow_ups}

    async def correlations(self, query: Query) -> list[Json]:
        async with self._reading() as conn:
            rows = await find_correlations(conn, self.project, query)
            await add_names(conn, self.project.address_book, rows)
        return rows

    async def alarms(self, query: Query) -> Json:
        async with self._reading() as conn:
            return await find_alarms(conn, self.project, query)

    async def approvals(self, _: Query) -> list[Json]:
        async with self._reading() as conn:
            return await awaiting(conn, None, LISTED_ROWS)

    async def throttles(self, _: Query) -> list[Json]:
        async with self._reading() as conn:
            return list(map(numbers_as_text, await tripped_throttles(conn, self.project, LISTED_ROWS)))

    async def why(self, query: Query) -> list[Json]:
        from rflow.ops.inspect.why import explain  # it brings in the indexer and the matcher

        async def explain_in_turn() -> list[Json]:
            async with self._explaining:
                return list(map(numbers_as_text, await explain(self._monitor.services, query.get("tx", ""))))

        try:
            return await within(WHY_SECONDS, explain_in_turn())
        except TimeoutError:
            raise TransientError(f"there was no answer within {WHY_SECONDS} s; `rflow why` waits longer") from None

    async def _totals(self, conn: Connection) -> Json:
        """The database's time, and the numbers in the page's header."""
        tripped = await tripped_throttles(conn, self.project, limit=1)
        return {
            "now": await fetch_value(conn, SQL["now"]),
            "correlations": await count_correlations(conn, self.project),
            "throttles": tripped[0]["total"] if tripped else 0,
        }

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[Connection]:
        async with self._readers, self._monitor.services.database.transaction() as conn:
            await conn.execute(SQL["begin_reading"])
            yield conn
