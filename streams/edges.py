"""When a query, read or schedule trigger fires.

- A threshold starts as false, and fires when its condition turns true.
- `changed` fires when the output differs from the last one while the condition holds. The first is only a baseline.
- A condition that raises fails one run, and no other until it has had a value again. It is neither true nor false.
- An edit never fires by itself. A threshold that is true stays so until a poll finds it false, `changed` takes a new
  baseline from a new probe, and a new cron expression has missed no slots. A renamed workflow starts afresh.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Any

from croniter import croniter

from rflow.schemas.expr import EvaluationError, canonical
from rflow.schemas.workflows import PollTrigger, ScheduleTrigger

LATEST_START = timedelta(seconds=60)  # a slot that is older has been missed
MOST_MISSED_SLOTS = 1000


@dataclass(frozen=True)
class Edge:
    """What is remembered of the last poll."""

    probe: str | None = None
    output: Any = None
    holds: bool = False
    failing: bool = False


@dataclass(frozen=True)
class Observation:
    probe: str
    output: Any
    stored: Any  # the output without its secrets
    at: datetime


@dataclass(frozen=True)
class Verdict:
    edge: Edge
    fires: bool
    error: str | None = None  # of a run that fires only to fail


def judge(trigger: PollTrigger, last: Edge, seen: Observation) -> Verdict:
    context = {"output": seen.output, "result": seen.output, "now": int(seen.at.timestamp())}
    try:
        holds = bool(trigger.condition.evaluate(context))
    except EvaluationError as error:
        return Verdict(Edge(seen.probe, seen.stored, last.holds, failing=True), not last.failing, str(error))
    if trigger.mode == "threshold":
        moved = not last.holds
    else:
        moved = last.probe == seen.probe and canonical(last.output) != canonical(seen.stored)
    return Verdict(Edge(seen.probe, seen.stored, holds), holds and moved)


def due_slots(trigger: ScheduleTrigger, through: datetime, now: datetime, *, edited: bool) -> list[datetime]:
    """The slots after `through` and up to `now` that fire, oldest first. Times are in UTC."""
    catches_up = trigger.missed == "run" and not edited
    after = through if catches_up else max(through, now - LATEST_START)
    backwards = croniter(trigger.cron, now.replace(microsecond=0) + timedelta(seconds=1)).all_prev(datetime)
    slots = takewhile(lambda slot: slot > after, backwards)
    return sorted(islice(slots, MOST_MISSED_SLOTS if catches_up else 1))


def next_slot(trigger: ScheduleTrigger, now: datetime) -> datetime:
    return croniter(trigger.cron, now.replace(microsecond=0)).get_next(datetime)
