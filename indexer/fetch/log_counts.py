"""How many logs each recent block has shown, kept until it has been read a second time. No I/O.

A node may leave logs out of a successful answer, and no hash shows it.

- A log count only grows, and a block is only taken back when its log count grows: nodes that disagree cause no loop.
- Two readings are compared only in the sources that both asked for.
- Readings are merged by whole groups of one address and event, so a log that two nodes number differently stays one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from rflow.indexer.chain import Block, NodeLog
from rflow.indexer.fetch.children import Children, Finds
from rflow.schemas.project.subscriptions import Emitters, Factory, Source

UNKNOWN_HASH = ""  # of a block that was read by range and had no logs

Groups = dict[str, dict[str, list[NodeLog]]]  # by topic0 and address


@dataclass(frozen=True)
class LogCount:
    number: int
    hash: str
    counts: Mapping[str, int]  # by the id of a source, or of a factory for the logs that name its children

    def exceeds(self, other: "LogCount") -> bool:
        return self.hash == other.hash and any(n > other.counts.get(key, n) for key, n in self.counts.items())


class LogCounts:
    def __init__(self, stored: Iterable[LogCount]) -> None:
        self._log_counts = {log_count.number: log_count for log_count in stored}
        self._fullest: dict[str, list[NodeLog]] = {}  # by hash, of blocks whose readings have differed

    @property
    def oldest(self) -> int | None:
        return min(self._log_counts, default=None)

    def above(self, number: int) -> list[LogCount]:
        return [log_count for known, log_count in sorted(self._log_counts.items()) if known > number]

    def name_hashes(self, blocks: Iterable[Block]) -> None:
        """Gives their hashes to those of the blocks that were counted without one."""
        for block in blocks:
            if (known := self._log_counts.get(block.number)) and known.hash == UNKNOWN_HASH:
                self._log_counts[block.number] = LogCount(block.number, block.hash, known.counts)

    def reach(self, number: int) -> bool:
        return any(known >= number for known in self._log_counts)

    def exceeded_by(self, log_count: LogCount) -> bool:
        return log_count.number in self._log_counts and log_count.exceeds(self._log_counts[log_count.number])

    def lacking_in(self, log_count: LogCount) -> bool:
        return log_count.number in self._log_counts and self._log_counts[log_count.number].exceeds(log_count)

    def add(self, log_counts: Iterable[LogCount]) -> list[LogCount]:
        """Returns them as they now stand."""
        return [self._add(log_count) for log_count in log_counts]

    def _add(self, log_count: LogCount) -> LogCount:
        if (known := self._log_counts.get(log_count.number)) and known.hash == log_count.hash:
            most = {key: max(count, known.counts.get(key, 0)) for key, count in log_count.counts.items()}
            log_count = LogCount(log_count.number, log_count.hash, {**known.counts, **most})
        self._log_counts[log_count.number] = log_count
        return log_count

    def keep(self, block_hash: str, logs: list[NodeLog]) -> None:
        self._fullest[block_hash] = _merged(self._fullest.get(block_hash, []), logs)

    def filled(self, logs: dict[int, list[NodeLog]], blocks: Iterable[Block]) -> dict[int, list[NodeLog]]:
        """A reading, with what earlier ones had beyond it."""
        kept = {block.number: found for block in blocks if (found := self._fullest.get(block.hash))}
        return logs | {number: _merged(logs.get(number, []), found) for number, found in kept.items()}

    def close_through(self, number: int) -> None:
        self._forget([known for known in self._log_counts if known <= number])

    def take_back(self, fork: int) -> None:
        self._forget([known for known in self._log_counts if known > fork])

    def _forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._fullest.pop(self._log_counts.pop(number).hash, None)


@dataclass(frozen=True)
class Counting:
    """What a reading asked for."""

    sources: Collection[Source]
    factories: Collection[Factory]
    children: Children
    finds: Mapping[str, Finds]  # children that the reading itself found

    def log_count(self, number: int, block_hash: str, logs: Iterable[NodeLog]) -> LogCount:
        groups = _grouped(logs)
        counts = {each.id: self._count(groups, each.event.topic0, each.emitters, number) for each in self.sources}
        for factory in self.factories:
            counts[factory.id] = sum(
                self._count(groups, each.event.topic0, each.creators, number) for each in factory.creations
            )
        return LogCount(number, block_hash, counts)

    def _count(self, groups: Groups, topic0: str, emitters: Emitters, number: int) -> int:
        by_address = groups.get(topic0, {}).items()
        if isinstance(emitters, frozenset):
            return sum(_distinct(logs) for address, logs in by_address if address in emitters)
        includes = self.children.includes
        return sum(_distinct(logs) for address, logs in by_address if includes(self.finds, emitters, address, number))


def _distinct(logs: Iterable[NodeLog]) -> int:
    return len({(log.transaction_hash.lower(), log.log_index) for log in logs})


def _grouped(logs: Iterable[NodeLog]) -> Groups:
    groups: Groups = defaultdict(lambda: defaultdict(list))
    for log in logs:
        groups[log.topics[0].lower()][log.address.lower()].append(log)
    return groups


def _merged(logs: Iterable[NodeLog], others: Iterable[NodeLog]) -> list[NodeLog]:
    groups = _grouped(logs)
    for topic0, by_address in _grouped(others).items():
        for address, found in by_address.items():
            groups[topic0][address] = max(groups[topic0][address], found, key=_distinct)
    return [log for by_address in groups.values() for found in by_address.values() for log in found]
