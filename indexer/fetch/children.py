"""The contracts that factories have created. No I/O.

`sought` is the last block that was searched for a factory. All its children up to there are known, and no later ones.
A factory whose creators are themselves children is always searched together with theirs, and after it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rflow.abi import DecodeError
from rflow.indexer.chain import NodeLog
from rflow.runtime import health
from rflow.schemas.keys import ZERO_ADDRESS
from rflow.schemas.project.subscriptions import Creation, Emitters, Factory, Source

SKIPPING_SECONDS = 3600  # how long a skipped log counts as a problem


@dataclass
class Finds:
    sought: int
    created: dict[str, int]  # a child's address, and the block that created it


class Children:
    def __init__(self, known: Mapping[str, Finds]) -> None:
        self.by_factory = dict(known)

    def add(self, finds: Mapping[str, Finds]) -> None:
        for factory, found in finds.items():
            known = self.by_factory.setdefault(factory, Finds(found.sought, {}))
            known.sought = max(known.sought, found.sought)
            for address, number in found.created.items():
                known.created.setdefault(address, number)

    def take_back(self, fork: int) -> None:
        for known in self.by_factory.values():
            if known.sought > fork:
                known.sought = fork
                known.created = {address: number for address, number in known.created.items() if number <= fork}

    def of(self, factory: Factory) -> Mapping[str, int]:
        return self.by_factory[factory.id].created

    def behind(self, factories: Iterable[Factory], number: int) -> list[Factory]:
        """The factories whose search has not reached this block."""
        return [factory for factory in factories if self.by_factory[factory.id].sought < number]

    def includes(self, finds: Mapping[str, Finds], emitters: Emitters, address: str, number: int) -> bool:
        """Whether the address is among the emitters in this block. `finds` are children that are not added yet."""
        if emitters is None or isinstance(emitters, frozenset):
            return emitters is None or address in emitters
        if not isinstance(emitters, Factory):
            return emitters.has(address, number)
        new = finds[emitters.id].created if emitters.id in finds else {}
        return self.of(emitters).get(address, new.get(address, number + 1)) <= number

    def found_in(
        self, network: str, logs: Mapping[int, list[NodeLog]], factories: Iterable[Factory], through: int
    ) -> dict[str, Finds]:
        """By factory id. `factories` are in the order that `factories_of` gives."""
        finds: dict[str, Finds] = {}
        for factory in factories:
            known = self.by_factory[factory.id]
            created = dict[str, int]()
            for number in sorted(number for number in logs if number > known.sought):
                for child in self._announced(network, finds, factory, logs[number], number):
                    if child not in known.created and child != ZERO_ADDRESS:
                        created.setdefault(child, number)
            finds[factory.id] = Finds(through, created)
        return finds

    def _announced(
        self, network: str, finds: Mapping[str, Finds], factory: Factory, logs: list[NodeLog], number: int
    ) -> Iterator[str]:
        for creation in factory.creations:
            topic0 = creation.event.topic0
            for log in logs if creation.start == "earliest" or number >= creation.start else ():
                if log.topics[0].lower() == topic0 and self.includes(
                    finds, creation.creators, log.address.lower(), number
                ):
                    try:
                        yield from _children(log, creation)
                    except DecodeError as error:
                        _note_unreadable(network, log, creation.event.name, number, error)


def factories_of(sources: Iterable[Source]) -> list[Factory]:
    """Each once, and after those whose children create its own."""
    own = (party for source in sources for party in source.parties if isinstance(party, Factory))
    return list({each.id: each for factory in own for each in factory.lineage}.values())


def _children(log: NodeLog, creation: Creation) -> Iterator[str]:
    return _at(creation.event.decode(log.topics, log.data)[0], creation.child.split("."))


def _note_unreadable(network: str, log: NodeLog, event: str, number: int, error: DecodeError) -> None:
    """No record is made of such a log, so nothing else would show that a child is missing."""
    problem = (
        f"the factory at {log.address.lower()} emits {event} in block {number}, which does not fit its ABI: {error}. "
        "The child that it names is not watched: correct the ABI"
    )
    health.unhealthy_for(SKIPPING_SECONDS, f"abi/{network}/{event}", problem)


def _at(value: Any, path: Sequence[str]) -> Iterator[str]:
    if isinstance(value, list):
        chosen = bool(path) and path[0].isdecimal()
        for item in value[int(path[0]) :][:1] if chosen else value:
            yield from _at(item, path[chosen:])
    elif path:
        yield from _at(value[path[0]], path[1:])
    elif (number := int(value, 0)) < 2**160:  # an address, or a bytes32 or a number that holds one
        yield f"0x{number:040x}"
