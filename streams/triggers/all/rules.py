"""An `all` trigger in the terms that matching needs: the order of logs, and what each listed event asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.project.workflows import ListedEvent
from rflow.schemas.records import Event, place_of
from rflow.streams.equality import Key, key_of
from rflow.streams.operators.listing import ListingTrigger

# Block time, the network's rank, block number, transaction index, log index, id.
Position = tuple[int, int, int, int, int, str]
Context = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ListedLog:
    """One log and each listed event that it may be. Two contracts at one address can decode it differently."""

    position: Position
    events: dict[str, Event]
    errors: dict[str, str] = field(default_factory=dict)
    deferred: bool = False  # to the end of its second, by a rank above every network's
    leftover: bool = False  # it fitted nowhere in the first pass over its block

    @property
    def id(self) -> str:
        return self.position[-1]

    @property
    def time(self) -> int:
        return self.position[0]

    @property
    def block(self) -> tuple[int, int, int]:
        return self.position[:3]

    @property
    def block_number(self) -> int:
        return self.position[2]

    @property
    def network(self) -> str:
        return str(next(iter(self.events.values()))["network"])

    def row(self) -> dict[str, Any]:
        place = {"network": self.network, "block_number": self.block_number, "block_timestamp": self.time}
        row = {**place, "events": self.events, "errors": self.errors, "deferred": self.deferred}
        return row | {"leftover": True} if self.leftover else row


class Slot:
    """What a log must satisfy to join a correlation as one listed event."""

    def __init__(self, listed: ListedEvent, earlier: Sequence[str]) -> None:
        self.id = listed.id
        self.subscriptions = listed.subscriptions
        self.where = listed.where
        read = {path[1:2] for path in self.where.paths if path[0] == "events"} if self.where else set()
        self.needs = tuple(slot for slot in earlier if (slot,) in read or () in read)
        joins = self.where.joins("event") if self.where else []
        self._log_sides = [near for near, _ in joins]
        self._held_sides = [far for _, far in joins]

    def context(self, event: Event, held: Mapping[str, Event]) -> Context:
        return {"event": event, "events": held}

    def accepts(self, event: Event, held: Mapping[str, Event]) -> bool:
        return self.where is None or bool(self.where.evaluate(self.context(event, held)))

    def log_key(self, event: Event) -> Key:
        """A log can only satisfy correlations whose `held_key` is the same. None: the key raised, so any may do."""
        return key_of(self._log_sides, self.context(event, dict.fromkeys(self.needs, event)))

    def held_key(self, held: Mapping[str, Event]) -> Key:
        return key_of(self._held_sides, self.context({}, held))

    def reads(self, event: Event) -> bool:
        return any(subscription.reads(event, if_unknown=True) for subscription in self.subscriptions)


class LateFirstSlot(Slot):
    """The first of two unordered events, coming second: it is judged by the other's `where`, turned round."""

    def __init__(self, listed: ListedEvent, second: Slot) -> None:
        super().__init__(listed, ())
        self.where = second.where
        self.needs = (second.id,)
        self._log_sides = second._held_sides
        self._held_sides = second._log_sides

    def context(self, event: Event, held: Mapping[str, Event]) -> Context:
        return {"event": held[self.needs[0]], "events": {self.id: event}}


@dataclass(frozen=True)
class CorrelationSettings(ListingTrigger):
    """The part of an `all` trigger that the correlator reads."""

    within_seconds: float
    ordered: bool = True


class Rules:
    def __init__(self, trigger: CorrelationSettings) -> None:
        ids = [listed.id for listed in trigger.events]
        self.slots = {listed.id: Slot(listed, ids[:place]) for place, listed in enumerate(trigger.events)}
        self.ordered = trigger.ordered or len(ids) != 2
        if not self.ordered:
            self.slots[ids[0]] = LateFirstSlot(trigger.events[0], self.slots[ids[1]])
        self.openers = ids[:1] if self.ordered else ids
        self.within_seconds = int(trigger.within_seconds)  # block times are whole
        self.subscriptions: list[Subscription] = [
            subscription for listed in trigger.events for subscription in listed.subscriptions
        ]
        networks = dict.fromkeys(subscription.network for subscription in self.subscriptions)
        self.ranks = {network: rank for rank, network in enumerate(networks)}
        self._last_starter_rank = len(trigger.events[0].subscriptions) - 1 if self.ordered else 0

    def position(self, event: Event) -> Position:
        rank = self.ranks[event["network"]]
        return event["block_timestamp"], rank, *place_of(event), event["id"]

    def log(self, events: Mapping[str, Event], errors: Mapping[str, str]) -> ListedLog:
        listed = {slot: events[slot] for slot in self.slots if slot in events}
        raised = {slot: errors[slot] for slot in listed if slot in errors}
        return ListedLog(self.position(next(iter(listed.values()))), listed, raised)

    def may_tie_with_starter(self, log: ListedLog) -> bool:
        """Whether a network that is taken after the log's own can have a starter in the same second."""
        return log.position[1] < self._last_starter_rank

    def deferred(self, log: ListedLog) -> ListedLog:
        time, rank, *_ = log.position
        return replace(log, position=(time, rank + len(self.ranks), *log.position[2:]), deferred=True, leftover=False)

    def too_young(self, log: ListedLog) -> tuple[int, ...]:
        """The first position of a starter that the log cannot follow. One is open only after a reorg or an edit."""
        time, rank, number = log.block
        return (time, rank, number + 1) if self.ordered else (time + self.within_seconds + 1,)
