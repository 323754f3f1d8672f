"""Reads the blocks that were read near the head a second time, to find logs that the node left out.

- A block is read again before the progress record that makes it deep enough for any trigger that waits.
- One call also serves the blocks halfway from there to the newest, so it is needed only every so many blocks.
- Fewer logs than before take nothing back, and are published only when no endpoint has more.
"""

import logging
from collections.abc import Mapping, Sequence

from rflow.indexer.chain import NodeLog, Span
from rflow.indexer.children import factories_of
from rflow.indexer.finality import Finality
from rflow.indexer.ledger import Ledger
from rflow.indexer.ports import Unsettled
from rflow.indexer.reading import Reader, Reading
from rflow.indexer.tallies import Counting, Tally
from rflow.schemas.errors import Failure, Unavailable
from rflow.schemas.project import Network
from rflow.schemas.watches import Watch

logger = logging.getLogger("rflow")

UNHURRIED_DEPTH = 16  # where every trigger fires at the head
TRIES_FOR_A_FULL_READING = 20


class Rereading:
    def __init__(
        self, network: Network, watches: Sequence[Watch], ledger: Ledger, finality: Finality, reader: Reader
    ) -> None:
        self._name, self._ledger, self._finality, self._reader = network.name, ledger, finality, reader
        self._sources = {source.id: source for watch in watches for source in watch.sources}
        depths = {watch.confirmations for watch in watches} - {0}
        self._depth = min([network.reorg_window, *(depth for depth in depths if isinstance(depth, int))])
        self._unhurried = not depths
        self._short_readings = 0

    async def before(self, end: int) -> int | None:
        """The first block that lacked logs, of those that must be read again before `end` is announced."""
        return await self._read_again(max(end - self._depth, self._finality.highest_read), end)

    async def at_leisure(self) -> int | None:
        """The same for a network where nothing waits, once the head is published."""
        end = self._ledger.cursor.number
        return await self._read_again(end - UNHURRIED_DEPTH, end) if self._unhurried else None

    def tally(self, reading: Reading) -> list[Tally]:
        """Of a main stream's reading. Raises for as long as another try may bring logs that a block has shown."""
        chunk, known = reading.chunk, self._ledger.tallies
        if not (chunk.linked and reading.sources):
            return []
        sought = [factory for factory in factories_of(reading.sources) if factory.id in reading.finds]
        counting = Counting(reading.sources, sought, self._ledger.children, reading.finds)
        blocks = (block for _, block in sorted(chunk.blocks.items()) if not block.skipped)
        tallies = [counting.tally(block.number, block.hash, chunk.logs.get(block.number, ())) for block in blocks]
        if short := next(filter(known.lacking_in, tallies), None):
            self._keep(tallies, chunk.logs)
            self._insist(short.number)
        self._short_readings = 0
        return tallies

    def first_fuller(self, tallies: Sequence[Tally], logs: Mapping[int, list[NodeLog]]) -> int | None:
        """The first of our blocks that has more logs than were published. What was read is kept for its return."""
        ledger = self._ledger
        first = next((one.number for one in tallies if ledger.tallies.exceeded_by(one) and self._is_ours(one)), None)
        if first is not None:
            self._keep(ledger.tallies.add(one for one in tallies if one.number >= first), logs)
        return first

    async def _read_again(self, due: int, end: int) -> int | None:
        ledger = self._ledger
        if (oldest := ledger.tallies.oldest) is None or oldest > min(due, ledger.cursor.number):
            return None
        last = min(max(due, (due + end) // 2), ledger.cursor.number)
        waiting = [tally for tally in ledger.tallies.above(-1) if tally.number <= last and self._is_ours(tally)]
        if (first := await self._compare(waiting) if waiting else None) is None:
            ledger.tallies.close_through(last)
        return first

    async def _compare(self, waiting: Sequence[Tally]) -> int | None:
        asked = {key for tally in waiting for key in tally.counts}
        sources = [source for key, source in self._sources.items() if key in asked]
        counting = Counting(sources, factories_of(sources), self._ledger.children, {})
        found = await self._logs(Span(waiting[0].number, waiting[-1].number), counting)
        logs = {
            tally.number: [log for log in found.get(tally.number, ()) if log.block_hash.lower() == tally.hash]
            for tally in waiting
        }
        return self.first_fuller([counting.tally(one.number, one.hash, logs[one.number]) for one in waiting], logs)

    async def _logs(self, span: Span, counting: Counting) -> dict[int, list[NodeLog]]:
        """Blocks that the node has pruned during a long stop must not halt the network."""
        try:
            return await self._reader.logs_again(span, counting.sources, counting.factories)
        except Unavailable:
            raise
        except Failure as failure:
            logger.warning("network %s: blocks %d to %d are not read a second time: %s", self._name, *span, failure)
            return {}

    def _is_ours(self, tally: Tally) -> bool:
        """And can still be taken back."""
        history = self._ledger.history
        return (
            tally.number > history.oldest
            and (ours := history.get(tally.number)) is not None
            and ours.hash == tally.hash
        )

    def _keep(self, tallies: Sequence[Tally], logs: Mapping[int, list[NodeLog]]) -> None:
        for tally in tallies:
            self._ledger.tallies.keep(tally.hash, logs.get(tally.number, []))

    def _insist(self, number: int) -> None:
        self._short_readings += 1
        problem = f"the node of network {self._name} gives fewer logs of block {number} than it did before"
        if self._short_readings < TRIES_FOR_A_FULL_READING:
            raise Unsettled(problem)
        way_out = f"`rflow rewind --network {self._name} --to-block {number} --refetch`"
        logger.error("%s, so some are missing. With a better endpoint in `rpc`, run %s", problem, way_out)
