"""What one parked run accepts, and when it has waited for long enough.

A run uses the step as it was defined when the run was claimed, even if the workflow has been edited since.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rflow.expr import EvaluationError
from rflow.schemas.project.steps import WaitFor
from rflow.schemas.records import Event, place_of
from rflow.streams.matching.outputs import Watermark

NEVER = 2**62  # the deadline of a run with no timeout
ENDED = NEVER + 1  # the time of a step that has reached its `end_block`


@dataclass(frozen=True, slots=True)
class Ending:
    """How a wait ends: with its event, or with an error."""

    event: Event | None = None
    error: str | None = None
    takes_event: bool = False


@dataclass(frozen=True, slots=True)
class Waiter:
    wait: WaitFor
    context: Mapping[str, Any]  # what the run's expressions see
    since: int  # the first and last block time at which an event can wake it
    deadline: int
    after: Mapping[str, tuple[int, ...]]  # by network, the place of the run's last event

    @classmethod
    def of(cls, wait: WaitFor, context: Mapping[str, Any], events: Sequence[Event], created_at: int) -> "Waiter":
        """`events` are those that fired the run. A run that has none waits from `created_at`."""
        since = max((event["block_timestamp"] for event in events), default=created_at)
        deadline = NEVER if wait.timeout_seconds is None else since + math.floor(wait.timeout_seconds)
        after = {event["network"]: place_of(event) for event in sorted(events, key=place_of)}
        return cls(wait, context, since, deadline, after)

    def judge(self, event: Event, state: Mapping[str, Any] | None = None) -> Ending | None:
        """Returns how the event ends the wait, or None if the run goes on waiting.

        If a filter that reads only the event raises, the event is used up, so that it fails one run and not all of
        them.
        """
        subscription = next(
            (subscription for subscription in self.wait.subscriptions if subscription.network == event["network"]), None
        )
        if subscription is None or not self._is_in_time(event) or not subscription.reads(event):
            return None
        if isinstance(subscription.start, int) and event["block_number"] < subscription.start:
            return None
        context = {**self.context, "event": event}
        if state is not None:
            context["state"] = state
        try:
            where = self.wait.where or subscription.where
            return Ending(event, takes_event=True) if where is None or where.evaluate(context) else None
        except EvaluationError as error:
            return Ending(error=str(error), takes_event=self.wait.where is None)

    def _is_in_time(self, event: Event) -> bool:
        later = place_of(event) > self.after.get(event["network"], (-1, -1))
        return later and self.since <= event["block_timestamp"] <= self.deadline


def time_of(wait: WaitFor, settled: Mapping[str, Watermark]) -> int:
    """The block time through which all of the step's events are known. `settled` is by network."""
    times = []
    for subscription in wait.subscriptions:
        if (mark := settled.get(subscription.network)) is None:
            return 0
        times.append(ENDED if mark.finished else mark.block_timestamp)
    return min(times)


def timed_out(time: int) -> Ending:
    reason = "the step's end_block" if time == ENDED else "its timeout"
    return Ending(error=f"no matching event came before {reason}")
