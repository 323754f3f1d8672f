"""What a project wants from a network. The indexer fetches sources; the matcher serves subscriptions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, TypeVar

from rflow.abi import Event, Invocation
from rflow.expr import Expression
from rflow.schemas.keys import WITH_TX, digest, settling_subscription_id, subscription_id
from rflow.schemas.project.lists import ListedAddresses
from rflow.schemas.records import is_call

Depth = int | Literal["safe", "finalized"]
Start = int | Literal["earliest", "latest"]

NO_CONTRACT = "chain"  # the `contract` of transactions that a trigger asks for without naming one


@dataclass(frozen=True)
class Creation:
    """An event that announces new contracts. `child` is the path to their addresses, such as `params.oracle`."""

    creators: "frozenset[str] | Factory"
    event: Event
    child: str
    start: int | Literal["earliest"] = "earliest"


@dataclass(frozen=True)
class Factory:
    """Where a contract's addresses come from."""

    creations: tuple[Creation, ...]

    @cached_property
    def id(self) -> str:
        terms = [[_named(each.creators), each.event.declaration, each.child, each.start] for each in self.creations]
        return digest(terms[0] if len(terms) == 1 else terms)[:12]

    @cached_property
    def lineage(self) -> tuple["Factory", ...]:
        """The factories whose children create this one's, each after its own, and then this one."""
        parents = (each.creators for each in self.creations if isinstance(each.creators, Factory))
        return (*{above.id: above for parent in parents for above in parent.lineage}.values(), self)

    @cached_property
    def addresses(self) -> frozenset[str]:
        """The fixed addresses from which all its children descend."""
        creators = (each.creators for factory in self.lineage for each in factory.creations)
        return frozenset[str]().union(*(each for each in creators if isinstance(each, frozenset)))

    @property
    def start(self) -> int | Literal["earliest"]:
        numbers = [each.start for each in self.creations if isinstance(each.start, int)]
        return min(numbers) if len(numbers) == len(self.creations) else "earliest"


Emitters = frozenset[str] | Factory | ListedAddresses | None  # lower-case addresses; None: any address


def _named(emitters: Emitters) -> object:
    return emitters.id if isinstance(emitters, Factory | ListedAddresses) else sorted(emitters or ())


@dataclass(frozen=True)
class Source:
    """One event of one contract on one network."""

    contract: str
    event: Event
    emitters: Emitters
    with_tx: bool = False  # each log comes with the sender, target, value and selector of its transaction

    @cached_property
    def id(self) -> str:
        """Changes whenever the source would yield other records."""
        return self.plain_id + (WITH_TX if self.with_tx else "")

    @cached_property
    def plain_id(self) -> str:
        """Changes only if it would yield other events."""
        return digest([self.contract, self.event.declaration, _named(self.emitters)])[:12]

    @property
    def parties(self) -> tuple[Emitters, ...]:
        """Every set of addresses that decides what it yields."""
        return (self.emitters,)


@dataclass(frozen=True)
class CallSource(Source):
    """Some transactions of one network. `emitters` are the addresses that they are sent to."""

    event: Invocation
    senders: tuple[Emitters, ...] = (None,)
    status: str = "succeeded"  # or "failed" or "any"
    internal: bool = False

    @cached_property
    def plain_id(self) -> str:
        parties = list(map(_named, self.parties))
        return digest([self.contract, self.event.declaration, parties, self.status, self.internal])[:12]

    @property
    def parties(self) -> tuple[Emitters, ...]:
        return (self.emitters, *self.senders)

    def may_yield(self, event: Mapping[str, Any]) -> bool:
        """Whether a stored transaction fits it, as far as that does not depend on addresses that change."""
        to = self.emitters
        return (
            event["name"] == self.event.name
            and (event["to"] in to if isinstance(to, frozenset) else to is None or event["contract"] == self.contract)
            and any(not isinstance(each, frozenset) or event["from"] in each for each in self.senders)
            and self.status in ("any", event["status"])
            and (self.internal or event["call_index"] == 0)
        )


S = TypeVar("S", bound=Source)


def by_record(sources: Iterable[S]) -> list[list[S]]:
    """Groups the sources that want one log or call. Those with the same contract and event share one record of it."""
    groups: dict[tuple[str, str], list[S]] = {}
    for source in sources:
        groups.setdefault((source.contract, source.event.signature), []).append(source)
    return list(groups.values())


class Purpose(StrEnum):
    """What acts on a subscription's matches."""

    DIRECT = "direct"  # the network's own agent, which fires a run for each
    OPERATOR = "operator"  # the operator of a stateful trigger
    WAIT = "wait"  # the runs that are parked at a `wait_for` step
    INDEX = "index"  # nothing: the logs fill the event tables, and an export reads them from the topic by itself


class Phase(StrEnum):
    UNCONFIRMED = "unconfirmed"
    CONFIRMED = "confirmed"


@dataclass(frozen=True, eq=False)
class Subscription:
    """One reader of one network, with a cursor of its own."""

    purpose: Purpose
    owner: str  # the workflow; for an index, the contract or the export
    network: str
    sources: tuple[Source, ...]
    slot: str | None = None  # the id of a composite's listed event, or the label of a `wait_for` step
    # Judged on the log alone, as `trigger` in an event trigger and as `event` elsewhere. A filter that also reads
    # earlier events or a run is on the listed event or the step instead.
    where: Expression | None = None
    confirmations: Depth = 0
    phases: tuple[Phase, ...] = (Phase.CONFIRMED,)
    start: Start = "latest"
    end: int | None = None
    kind: str | None = None  # the key of the trigger's kind; None for a `wait_for` step or an index

    @cached_property
    def id(self) -> str:
        """Unique on its network, and the same after any edit but a change of name or kind."""
        return subscription_id(self.kind or self.purpose.value, self.owner, self.slot)

    @property
    def needs_watermarks(self) -> bool:
        """Whether its reader merges it with other streams in block time, and so must know how far it has come."""
        return self.purpose in (Purpose.OPERATOR, Purpose.WAIT)

    def reads(self, event: Mapping[str, Any], *, if_unknown: bool = False) -> bool:
        """Whether a stored event, which may have been found before an edit, is one of those that it watches.

        A contract that was renamed is known by its addresses. Where those change, the answer is `if_unknown`.
        """
        sources = self.sources if event["network"] == self.network else ()
        if is_call(event):
            return any(isinstance(source, CallSource) and source.may_yield(event) for source in sources)
        for source in sources:
            if source.event.name != event["name"] or type(source) is CallSource:
                continue
            if source.contract == event["contract"] or source.emitters is None:
                return True
            if event["address"].lower() in source.emitters if isinstance(source.emitters, frozenset) else if_unknown:
                return True
        return False

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any edit that asks for other logs from the past."""
        return digest([sorted(source.plain_id for source in self.sources), self.start])[:12]


@dataclass(frozen=True, eq=False)
class SettlingSubscription(Subscription):
    """A trigger that an edit removed while a reorg had its events in doubt. It sees them return and fires nothing."""

    @cached_property
    def id(self) -> str:
        """Differs from the id of the trigger's own subscription, whose cursor is kept in case the trigger returns."""
        return settling_subscription_id(self.kind or self.purpose.value, self.owner, self.slot)
