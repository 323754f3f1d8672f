"""Reads stored rows back, under a workflow that may have been edited since."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rflow.schemas.records import Event
from rflow.streams.triggers.all.correlations import Correlation
from rflow.streams.triggers.all.rules import ListedLog, Rules


@dataclass(frozen=True)
class Restorer:
    rules: Rules
    new_slots: Sequence[str]

    def log(self, events: Mapping[str, Event], errors: Mapping[str, str]) -> ListedLog | None:
        """None if no listed event wants it any more."""
        names = [(old, new) for old, event in events.items() for new in self._slots_for(old, event)]
        raised = {new: errors[old] for old, new in names if old in errors}
        return self.rules.log({new: events[old] for old, new in names}, raised) if names else None

    def correlation(self, row: Mapping[str, Any]) -> Correlation | list[ListedLog]:
        """One that no longer stands as it is comes apart into logs, to be matched afresh."""
        stored = {slot: row["alternatives"].get(slot, {slot: event}) for slot, event in row["events"].items()}
        logs = {slot: log for slot, events in stored.items() if (log := self.log(events, {}))}
        fits = all(slot in logs and slot in logs[slot].events for slot in stored)
        if fits and row["opener"] in self.rules.openers and len(logs) < len(self.rules.slots):
            correlation = Correlation.of(self.rules, row["opener"], logs)
            if all(log.time <= correlation.deadline for log in logs.values()):
                return correlation
        return list(logs.values())

    def _slots_for(self, stored: str, event: Event) -> Iterator[str]:
        """An id that is gone is taken to be renamed, if a new one subscribes to the same event."""
        slots = [stored] if stored in self.rules.slots else self.new_slots
        return (slot for slot in slots if self.rules.slots[slot].reads(event))
