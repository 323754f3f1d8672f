"""One pass over a `wait_for` step's parked runs and events, inside a transaction that holds the step's lock.

- A run or an event has a join key once it has been compared with all those of the other side that have one.
- Runs are keyed oldest first, and not while an older run is on its way to the step.
- A run times out only when no event below the clock is left to compare.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace
from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, fetch_dicts, fetch_value, named_sql
from rflow.schemas.errors import Failure
from rflow.schemas.expr import EvaluationError
from rflow.schemas.redaction import Redactor
from rflow.schemas.steps import Step, WaitFor
from rflow.sinks.runner.definitions import Definitions
from rflow.sinks.runner.joins import NEVER, NO_KEY, is_later, join_of, key_range, window
from rflow.sinks.runner.journal import run_from
from rflow.sinks.runner.state import read_state
from rflow.sinks.steps.progress import Run, StepStatus, context_of, next_step

SQL = named_sql(__file__)

BATCH = 200
PAGE = 20

Record = dict[str, Any]


@dataclass(frozen=True)
class Parked:
    run: Run
    step: Step
    wait: WaitFor
    context: Record


@dataclass
class Pass:
    conn: Connection
    definitions: Definitions
    redactor: Redactor
    workflow: str
    wait: WaitFor  # as the project has it now
    woke: bool = False

    async def run(self) -> bool:
        """Returns whether there is more to do at once."""
        if not await fetch_value(self.conn, SQL["lock"], self._params()):
            return False
        clock = await self._clock()
        more_runs = await self._key_runs()
        if await self._key_events():
            return True
        return await self._expire(clock) or more_runs

    async def _clock(self) -> int:
        """The block time through which every network's events are stored."""
        clocks = dict(await fetch_all(self.conn, SQL["clocks"], self._params(never=NEVER + 1)))
        return int(min(clocks.get(watch.network, 0) for watch in self.wait.watches))

    async def _key_runs(self) -> bool:
        reached = Jsonb([{"id": self.wait.watches[0].slot}])
        rows = await self._fetch("newly_parked", workflow=self.workflow, reached=reached, limit=BATCH)
        parked = [each for row in rows if (each := await self._parked(row))]
        keys = [_keyed(join_of(each.wait).run_key(each.context), window(each.run, each.wait)) for each in parked]
        named = [key | {"id": each.run.key} for each, key in zip(parked, keys, strict=True)]
        promising = {row["id"] for row in await self._fetch("key_runs", batch=Jsonb(named))} if named else set()
        for each, key in zip(parked, named, strict=True):
            if each.run.key in promising:
                async for event in self._pages("events_for_run", key):
                    if await self._judge(each, event):
                        break
        return len(rows) == BATCH

    async def _key_events(self) -> bool:
        events = await self._fetch("new_events", limit=BATCH)
        join = join_of(self.wait)
        keys = [NO_KEY if event["error"] else join.event_key(event["event"]) for event in events]
        named = [
            _keyed(key, (event["block_timestamp"],) * 2) | {"id": event["event_id"]}
            for event, key in zip(events, keys, strict=True)
        ]
        promising = {row["id"] for row in await self._fetch("key_events", batch=Jsonb(named))} if named else set()
        for event, key in zip(events, named, strict=True):
            if event["event_id"] in promising:
                await self._offer(event, key)
        return len(events) == BATCH

    async def _offer(self, event: Record, key: Record) -> None:
        async for row in self._pages("runs_for_event", key):
            if (parked := await self._parked(row)) and await self._judge(parked, event) == "taken":
                return

    async def _judge(self, parked: Parked, event: Record) -> str | None:
        """`taken` if the event ends the wait, `failed` if the `where` does."""
        if not is_later(event["event"], parked.run):
            return None
        context = parked.context | {"event": event["event"]}
        context["state"] = await read_state(self.conn, parked.step, context)
        try:
            if (where := parked.wait.where) and not where.evaluate(context):
                return None
        except EvaluationError as error:
            await self._end(parked.run, None, str(error))
            return "failed"
        if not await self._end(parked.run, None if event["error"] else event["event"], event["error"]):
            return None
        await self.conn.execute(SQL["take"], self._params(id=event["event_id"], run=parked.run.key))
        return "taken"

    async def _expire(self, clock: int) -> bool:
        rows = await self._fetch("expired", clock=clock, limit=BATCH)
        reason = "the step's end_block" if clock > NEVER else "its timeout"
        for row in rows:
            await self._end(run_from(row), None, f"no matching event came before {reason}")
        return len(rows) == BATCH

    async def _parked(self, row: Record) -> Parked | None:
        run = run_from(row)
        workflow = await self.definitions.find(self.conn, run.workflow, run.version)
        if isinstance(workflow, Failure):
            await self.conn.execute(SQL["unpark"], {"key": run.key, "epoch": run.epoch, "steps": Jsonb(run.steps)})
            return None
        step = next_step(run, workflow)
        assert step and isinstance(step.action, WaitFor), "a run parks at its next step"
        return Parked(run, step, step.action, context_of(run, workflow, run.steps[-1].started_at, {}))

    async def _end(self, run: Run, event: Record | None, error: str | None) -> bool:
        self.woke = True
        return await end_wait(self.conn, run, event, error and self.redactor.text(error))

    async def _pages(self, statement: str, key: Record) -> AsyncIterator[Record]:
        after = 0
        while after >= 0:
            page = await self._fetch(statement, **key, after=after, limit=PAGE)
            after = page[-1]["sequence"] if len(page) == PAGE else -1
            for row in page:
                yield row

    async def _fetch(self, statement: str, **params: Any) -> list[Record]:
        return await fetch_dicts(self.conn, SQL[statement], self._params(**params))

    def _params(self, **params: Any) -> Record:
        return {"watch": self.wait.watches[0].id, **params}


async def end_wait(conn: Connection, run: Run, event: Record | None, error: str | None) -> bool:
    """Records the step's outcome and makes the run due. False if it was cancelled, orphaned or paused meanwhile."""
    status = StepStatus.FAILED if event is None else StepStatus.SUCCEEDED
    ended = replace(run.steps[-1], status=status, attempts=1, output=event, error=error, finished_at=datetime.now(UTC))
    params = {"key": run.key, "epoch": run.epoch, "steps": Jsonb([*run.steps[:-1], ended])}
    return bool((await conn.execute(SQL["unpark"], params)).rowcount)


def _keyed(key: str, times: tuple[int, int]) -> Record:
    return {"join_key": key, **key_range(key), "since": times[0], "deadline": times[1]}
