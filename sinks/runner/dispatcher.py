"""The runner's one loop: commit what runs have done, lease what is due, and start a task for each run.

- Leases and queued writes share one session and take turns, so a row leased to this runner and not among `_held`
  is known to be abandoned.
- Tasks and queued writes outlive the session, so an outage repeats no finished step.
- Each workflow has its own limit on runs in flight, so none can crowd out another.
"""

import asyncio
import logging
import math
import random
import time
from collections import Counter
from contextlib import suppress

import psycopg

from rflow.errors import PermanentError, TransientError
from rflow.runtime import crash_points, health
from rflow.schemas.exact_json import Unstorable
from rflow.schemas.project.workflows import Workflow
from rflow.sinks.engine.effects import Effects
from rflow.sinks.engine.progress import Run
from rflow.sinks.runner.definitions import Definitions
from rflow.sinks.runner.execution import advance
from rflow.sinks.runner.journal import Journal
from rflow.sinks.runner.leases import LEASE_SECONDS, Leases, plan_by_index, set_aside
from rflow.sinks.runner.reports import RunReports
from rflow.sinks.runner.state import recall_masked_words

log = logging.getLogger("rflow")

SWEEP_SECONDS = 0.25
UPKEEP_SECONDS = 1.0
DRAIN_SECONDS = 3.0
CRASHING_SECONDS = 15.0  # how long a run that hit a bug counts as a problem
MOST_PER_WORKFLOW = 128
MOST_AT_ONCE = MOST_PER_WORKFLOW // 2  # so that one half works while Postgres records or leases the other
MOST_IN_ALL = 512  # each may hold a socket
FEWEST_PER_WORKFLOW = 4  # granted even past MOST_IN_ALL


class Dispatcher:
    def __init__(self, effects: Effects, definitions: Definitions) -> None:
        self._effects = effects
        self._definitions = definitions
        self._runner = random.SystemRandom().randrange(1, 2**31)
        self._stirred = asyncio.Event()
        self._stopping = asyncio.Event()
        self._journal = Journal(self._stirred.set)
        self._reports = RunReports(effects.project.redactor)
        self._held: dict[Run, asyncio.Task[None]] = {}
        self._in_flight: Counter[str] = Counter()
        self._due_at: dict[str, float] = {}
        self._limits: dict[str, Workflow | PermanentError] = dict(effects.project.workflows)
        self._sweep_at = self._upkeep_at = 0.0
        self._takeover_at: float | None = None

    def wake(self, workflow: str, seconds: float = 0) -> None:
        if workflow in self._limits:
            self._due_at[workflow] = min(self._due_at.get(workflow, math.inf), time.monotonic() + seconds)
            self._stirred.set()

    async def serve(self) -> None:
        """Runs the loop. Returns once `drain` has finished and every write is committed."""
        async with self._effects.database.session() as conn:
            leases = Leases(conn, self._runner)
            await leases.announce()
            await recall_masked_words(conn, self._effects.project.redactor)
            await plan_by_index(conn)
            # After an outage every runner has lost its lock, and may hold results that it has yet to record.
            self._takeover_at = 0 if self._takeover_at is None else time.monotonic() + LEASE_SECONDS
            while not self._stopping.is_set() or self._held or self._journal:
                self._stirred.clear()
                with suppress(psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                    await self._turn(leases)
                await self._rest()
            await leases.free((), of_others=False)

    async def drain(self) -> None:
        """Starts no further step, and gives attempts in flight a little time."""
        self._stopping.set()
        self._stirred.set()
        if self._held:
            _, unfinished = await asyncio.wait(self._held.values(), timeout=DRAIN_SECONDS)
            for task in unfinished:
                task.cancel()

    async def _turn(self, leases: Leases) -> None:
        now = time.monotonic()
        if now >= self._upkeep_at:
            held = [run.key for run in self._held]
            await leases.renew(held)
            await leases.free(held, of_others=now >= (self._takeover_at or 0))
            self._upkeep_at = now + UPKEEP_SECONDS
        await self._journal.flush(leases.conn)
        if now >= self._sweep_at:
            await self._sweep(leases)
        for _ in range(2):  # lets the runs whose writes were just committed finish and free their places
            await asyncio.sleep(0)
        await self._lease(leases)

    async def _rest(self) -> None:
        """Sleeps until a run is due, the next sweep, or a wake-up."""
        if self._journal or (self._stopping.is_set() and not self._held):
            return
        soonest = min([self._sweep_at, *(at for name, at in self._due_at.items() if self._room(name, 0))])
        timer = asyncio.get_running_loop().call_later(max(0, soonest - time.monotonic()), self._stirred.set)
        await self._stirred.wait()
        timer.cancel()

    async def _sweep(self, leases: Leases) -> None:
        for name, version, seconds in await leases.due():
            if name not in self._limits:  # a workflow that has left the project keeps the limits that it had
                self._limits[name] = await self._definitions.find(leases.conn, name, version)
            self.wake(name, seconds)
        self._sweep_at = time.monotonic() + SWEEP_SECONDS
        health.healthy("runner")

    async def _lease(self, leases: Leases) -> None:
        room = self._share_room()
        limited = {name: each for name in room if isinstance(each := self._limits[name], Workflow) and _limited(each)}
        runs = await leases.take({name: count for name, count in room.items() if name not in limited})
        await self._start(leases, runs, room)
        for name, workflow in limited.items():
            runs, seconds = await leases.take_limited(workflow, room[name])
            await self._start(leases, runs, room)
            if seconds is not None:
                self.wake(name, seconds)

    def _share_room(self) -> dict[str, int]:
        """Removes from the schedule the workflows that have runs due and spare concurrency.

        Returns how many runs each may start.
        """
        now = time.monotonic()
        due = [name for name, at in self._due_at.items() if at <= now and self._room(name, 0)]
        for name in due:
            del self._due_at[name]
        return {name: self._room(name, len(due)) for name in due}

    def _room(self, workflow: str, sharers: int) -> int:
        """Returns how many more runs the workflow may start, if `sharers` workflows divide the spare capacity."""
        if self._stopping.is_set():
            return 0
        used = self._in_flight[workflow]
        share = math.ceil((MOST_IN_ALL - len(self._held)) / max(1, sharers))
        return max(0, min(MOST_PER_WORKFLOW - used, MOST_AT_ONCE, share), FEWEST_PER_WORKFLOW - used)

    async def _start(self, leases: Leases, runs: list[Run], room: dict[str, int]) -> None:
        for run in runs:
            crash_points.reach("run_leased")
            workflow = await self._definitions.find(leases.conn, run.workflow, run.version)
            self._held[run] = asyncio.create_task(self._execute(run, workflow))
            self._in_flight[run.workflow] += 1
        for name, count in Counter(run.workflow for run in runs).items():
            if count == room[name] or _limited(self._limits[name]):
                self.wake(name)

    async def _execute(self, run: Run, workflow: Workflow | PermanentError) -> None:
        try:
            seconds = await self._advance(run, workflow)
            if seconds is not None and seconds < SWEEP_SECONDS:
                self.wake(run.workflow, seconds)
            elif _limited(self._limits[run.workflow]):
                self.wake(run.workflow)
        except TransientError:
            pass  # nothing has happened that its row does not show, so it is freed and leased again
        except Exception as bug:
            log.exception("the run %s hit a bug and starts again from its journal", run.key)
            problem = f"the run {run.key} hit a bug and starts again: {bug!r}"
            health.unhealthy_for(CRASHING_SECONDS, f"crashes/{run.workflow}", problem)
        finally:
            del self._held[run]
            self._in_flight[run.workflow] -= 1
            self._stirred.set()

    async def _advance(self, run: Run, workflow: Workflow | PermanentError) -> float | None:
        try:
            return await advance(run, workflow, self._effects, self._journal, self._reports, self._stopping)
        except Unstorable as error:  # not even the step's failure could be recorded, so it would repeat for ever
            async with self._effects.database.connection() as conn:
                await set_aside(conn, run.key, run.epoch, self._effects.project.redactor.text(str(error)))
            return None


def _limited(workflow: Workflow | PermanentError) -> bool:
    return isinstance(workflow, Workflow) and bool(workflow.concurrency or workflow.rate_limit)
