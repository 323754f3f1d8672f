"""Rehearses the runs of an in-memory pipeline together, so that they compete for the events that they wait for."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from rflow.schemas.project import Project
from rflow.schemas.runs import NewRun
from rflow.sinks.engine.rehearsal import Rehearsal, RehearsedState, StepStandIns
from rflow.streams.waits.parking import Parking
from rflow.streams.waits.rules import Ending


@dataclass(frozen=True)
class Woken:
    key: str
    step: str
    ending: Ending


class Rehearsals:
    def __init__(
        self,
        project: Project,
        parking: Parking,
        waits: Collection[str],
        stand_ins: StepStandIns | None = None,
        state: RehearsedState | None = None,
    ) -> None:
        """`waits` are the ids of the subscriptions that the pipeline is fed. Other `wait_for` steps do not wait."""
        self._project = project
        self._parking = parking
        self._waits = waits
        self._stand_ins = stand_ins
        self._state = state
        self._runs: dict[str, tuple[int, Rehearsal]] = {}

    def __getitem__(self, key: str) -> Rehearsal:
        return self._runs[key][1]

    def add(self, run: NewRun, now: datetime | None = None) -> None:
        """Starts a run. Runs must be added in the order in which they were claimed."""
        self._runs[run.key] = (
            len(self._runs),
            Rehearsal(self._project, run, self._stand_ins, self._waits, self._state, now),
        )
        self._advance(run.key)

    def pause(self, key: str) -> None:
        self._parking.unpark(key)

    def resume(self, run: NewRun) -> None:
        """Resumes a paused run, whose events may now be in other blocks."""
        rehearsal = self[run.key]
        rehearsal.run.trigger = run.trigger
        rehearsal.run.context = run.context
        self._advance(run.key)

    def settle(self) -> list[Woken]:
        """Takes every run as far as the events so far allow."""
        woken = []
        while endings := self._parking.decide():
            for key, ending in endings:
                woken.append(Woken(key, self[key].end_wait(ending), ending))
                self._advance(key)
        return woken

    def _advance(self, key: str) -> None:
        order, rehearsal = self._runs[key]
        if waiter := rehearsal.advance():
            self._parking.park(key, order, waiter, rehearsal.state.values)
