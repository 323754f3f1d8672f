"""Finds the sources that want a call, without trying each of them. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from rflow.indexer.calls import ChainCall
from rflow.schemas.project.subscriptions import CallSource, Emitters

MOST_INDEXED_ADDRESSES = 100  # a source with more is quicker to try on each call than to index for each block

Includes = Callable[[Emitters, str, int], bool]  # whether an address is among some emitters in a block


class Sieve:
    def __init__(self, sources: Sequence[CallSource], includes: Includes) -> None:
        self.needs_traces = any(source.internal for source in sources)
        self._includes = includes
        self._by_to: dict[str | None, list[CallSource]] = {}
        self._by_sender: dict[str | None, list[CallSource]] = {}
        self._others: list[CallSource] = []
        for source in sources:
            for index, parties in ((self._by_to, [source.emitters]), (self._by_sender, list(source.senders))):
                few = [each for each in parties if isinstance(each, frozenset) and len(each) <= MOST_INDEXED_ADDRESSES]
                if len(few) == len(parties):
                    for address in set(chain(*few)):
                        index.setdefault(address, []).append(source)
                    break
            else:
                self._others.append(source)

    def may_want(self, number: int, call: ChainCall) -> bool:
        """For a transaction whose status is not known yet."""
        return any(self._concerned(number, call))

    def wanting(self, number: int, call: ChainCall) -> list[CallSource]:
        return [source for source in self._concerned(number, call) if source.status in ("any", call.status)]

    def _concerned(self, number: int, call: ChainCall) -> Iterator[CallSource]:
        for source in chain(self._by_to.get(call.to, ()), self._by_sender.get(call.sender, ()), self._others):
            if (
                (source.internal or not call.index)
                and (not source.event.of_function or call.selector == source.event.prefix)
                and self._includes(source.emitters, call.to or "", number)
                and any(self._includes(each, call.sender, number) for each in source.senders)
            ):
                yield source
