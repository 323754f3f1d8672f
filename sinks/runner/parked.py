"""Reads the runs that are parked in `wait_for`, and ends their waits."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace
from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_dicts, named_sql
from rflow.errors import PermanentError
from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.project.steps import Step
from rflow.schemas.project.workflows import Workflow
from rflow.sinks.engine.inputs import paths_under
from rflow.sinks.engine.progress import Run, StepStatus, context_of, next_step
from rflow.sinks.runner.definitions import Definitions
from rflow.sinks.runner.journal import run_from
from rflow.streams.waits.rules import Waiter

SQL = named_sql(__file__)

MOST_CACHED = 10_000

Record = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Parked:
    run: Run
    workflow: Workflow  # as the run started with it
    step: Step
    waiter: Waiter
    reads_state: bool


class ParkedRuns:
    """Reads and caches parked runs. A step with no equality compares each of them with every event."""

    def __init__(self, definitions: Definitions, redactor: Redactor) -> None:
        self.definitions = definitions
        self._redactor = redactor
        self._cache: dict[str, tuple[str, Parked]] = {}

    def forget(self) -> None:
        self._cache.clear()

    async def load(self, conn: Connection, wanted: Sequence[Record]) -> dict[str, Parked]:
        """`wanted` has each run's `key` and `row_version`. Those that are no longer parked are left out."""
        cached = ((row, self._cache.get(row["key"])) for row in wanted)
        found = {row["key"]: entry[1] for row, entry in cached if entry and entry[0] == row["row_version"]}
        lacking = [row["key"] for row in wanted if row["key"] not in found]
        for row in await fetch_dicts(conn, SQL["load"], {"keys": lacking}) if lacking else ():
            if parked := await self.parse(conn, row):
                found[row["key"]] = parked
                if len(self._cache) < MOST_CACHED or row["key"] in self._cache:
                    self._cache[row["key"]] = (row["row_version"], parked)
        return found

    async def parse(self, conn: Connection, row: Record) -> Parked | None:
        """Turns a row into a parked run.

        If its definition no longer fits the project, returns None and hands the run back to the runner, which fails it.
        """
        run = run_from(row)
        workflow = await self.definitions.find(conn, run.workflow, run.version)
        if isinstance(workflow, PermanentError):
            await conn.execute(SQL["unpark"], {"key": run.key, "epoch": run.epoch, "steps": Jsonb(run.steps)})
            return None
        step = next_step(run, workflow)
        assert step and step.action.wait, "a run parks at its next step"
        context = context_of(run, workflow, run.steps[-1], {}, self._redactor)
        waiter = Waiter.of(step.action.wait, context, run.events, int(run.created_at.timestamp()))
        return Parked(run, workflow, step, waiter, bool(paths_under("state", step)))


async def end_wait(conn: Connection, run: Run, event: Record | None, error: str | None) -> bool:
    """Records the step's outcome and makes the run due. False if it was cancelled, orphaned or paused meanwhile."""
    status = StepStatus.FAILED if event is None else StepStatus.SUCCEEDED
    ended = replace(run.steps[-1], status=status, attempts=1, output=event, error=error, finished_at=datetime.now(UTC))
    params = {"key": run.key, "epoch": run.epoch, "steps": Jsonb([*run.steps[:-1], ended])}
    return bool((await conn.execute(SQL["unpark"], params)).rowcount)
