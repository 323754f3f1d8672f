"""Reads the blocks that were read near the head a second time, to find logs that the node left out.

- A block is read again before the progress record that makes it deep enough for any trigger that waits.
- The same call covers half of the younger blocks too, so one is needed only every so many blocks.
- A reading with fewer logs than an earlier one takes nothing back, and is published only when no endpoint has more.
- On a fast chain the first reading is by range, which a backend on another branch can answer unnoticed. So where two
  readings of a block differ, its header decides.
"""

import logging
from collections.abc import Collection, Mapping, Sequence

from rflow.errors import PermanentError, TransientError
from rflow.indexer.chain import Block, Chunk, NodeLog, Span
from rflow.indexer.fetch.children import factories_of
from rflow.indexer.fetch.headers import read_block, read_blocks
from rflow.indexer.fetch.log_counts import UNKNOWN_HASH, Counting, LogCount
from rflow.indexer.fetch.reading import Reader, Reading
from rflow.indexer.follow.canonical import CanonicalChain
from rflow.indexer.follow.finality import Finality
from rflow.indexer.ports import NodePort, Unsettled
from rflow.schemas.project import Network
from rflow.schemas.project.chains import chain_of
from rflow.schemas.project.subscriptions import Subscription

logger = logging.getLogger("rflow")

UNHURRIED_DEPTH = 16  # where every trigger fires at the head
UNHURRIED_SECONDS = 16  # the same for a fast chain, where 16 blocks are less than a backend may lag
TRIES_FOR_A_FULL_READING = 20


class TipReplaced(Exception):
    """The node no longer has our newest block, so a difference between two readings may come from a reorg."""


class StrayBlock(Exception):
    """The node has our newest block, but the logs that we published for this earlier one were of another branch."""

    def __init__(self, number: int) -> None:
        self.number = number


def unhurried_depth(network: Network) -> int:
    chain = chain_of(network.chain_id)
    return min(int(UNHURRIED_SECONDS / chain.block_seconds), network.reorg_window) if chain.fast else UNHURRIED_DEPTH


class Rereading:
    def __init__(
        self,
        network: Network,
        node: NodePort,
        subscriptions: Sequence[Subscription],
        canonical: CanonicalChain,
        finality: Finality,
        reader: Reader,
    ) -> None:
        self._name = network.name
        self._node = node
        self._canonical = canonical
        self._finality = finality
        self._reader = reader
        self._fast = chain_of(network.chain_id).fast
        self._unhurried_depth = unhurried_depth(network)
        self._sources = {source.id: source for subscription in subscriptions for source in subscription.sources}
        depths = {subscription.confirmations for subscription in subscriptions} - {0}
        self._depth = min([network.reorg_window, *(depth for depth in depths if isinstance(depth, int))])
        self._unhurried = not depths
        self._short_readings = 0

    async def before(self, end: int) -> int | None:
        """The first block that lacked logs, of those that must be read again before `end` is announced."""
        return await self._read_again(self._last_due(end), end)

    async def at_leisure(self) -> int | None:
        """The same for a network where nothing waits, once the head is published."""
        end = self._canonical.cursor.number
        return await self._read_again(end - self._unhurried_depth, end) if self._unhurried else None

    async def confirms(self, reading: Reading) -> bool:
        """For a new range at the head. If some of its blocks would be deep enough for a trigger as soon as they are
        published, it is read again now. Returns False if the two readings differ."""
        chunk = reading.chunk
        if not reading.sources or self._last_due(chunk.span.last) < chunk.span.first:
            return True
        counting = Counting(reading.sources, factories_of(reading.sources), self._canonical.children, reading.finds)
        again = await self._logs(chunk.span, counting)
        return all(
            _hashes(again, number) <= {hash_read}
            and counting.log_count(number, hash_read, again.get(number, ()))
            == counting.log_count(number, hash_read, chunk.logs.get(number, ()))
            for number, hash_read in _hashes_by_number(chunk).items()
        )

    async def check_repeated(self, chunk: Chunk) -> None:
        """After a restart, blocks that were published from a range are read by hash. Raises if the two disagree."""
        if self._fast and chunk.linked and chunk.span.first <= self._canonical.history.tip.number:
            await self._check_hashes(chunk.blocks.values())

    def count_logs(self, reading: Reading, *, by_range: bool) -> list[LogCount]:
        """Counts the logs of a reading near the head.

        If a block has shown more logs before, this raises `Unsettled`, up to `TRIES_FOR_A_FULL_READING` times.
        """
        chunk = reading.chunk
        known = self._canonical.log_counts
        if not ((chunk.linked or by_range) and reading.sources):
            return []
        sought = [factory for factory in factories_of(reading.sources) if factory.id in reading.finds]
        counting = Counting(reading.sources, sought, self._canonical.children, reading.finds)
        log_counts = [
            counting.log_count(number, block_hash, chunk.logs.get(number, ()))
            for number, block_hash in _hashes_by_number(chunk).items()
        ]
        if short := next(filter(known.lacking_in, log_counts), None):
            self._keep(log_counts, chunk.logs)
            self._insist(short.number)
        self._short_readings = 0
        return log_counts

    def first_fuller(self, log_counts: Sequence[LogCount], logs: Mapping[int, list[NodeLog]]) -> int | None:
        """The first of our blocks that has more logs than were published. What was read is kept for its return."""
        canonical = self._canonical
        first = next(
            (one.number for one in log_counts if canonical.log_counts.exceeded_by(one) and self._is_ours(one)), None
        )
        if first is not None:
            self._keep(canonical.log_counts.add(one for one in log_counts if one.number >= first), logs)
        return first

    def _last_due(self, end: int) -> int:
        """The last block that is deep enough for some trigger once `end` is published."""
        return max(end - self._depth, self._finality.highest_read)

    async def _read_again(self, due: int, end: int) -> int | None:
        canonical = self._canonical
        if (oldest := canonical.log_counts.oldest) is None or oldest > min(due, canonical.cursor.number):
            return None
        last = min(max(due, (due + end) // 2), canonical.cursor.number)
        waiting = [
            log_count
            for log_count in canonical.log_counts.above(-1)
            if log_count.number <= last and self._is_ours(log_count)
        ]
        if (first := await self._compare(waiting) if waiting else None) is None:
            canonical.log_counts.close_through(last)
        return first

    async def _compare(self, waiting: Sequence[LogCount]) -> int | None:
        asked = {key for log_count in waiting for key in log_count.counts}
        sources = [source for key, source in self._sources.items() if key in asked]
        counting = Counting(sources, factories_of(sources), self._canonical.children, {})
        found = await self._logs(Span(waiting[0].number, waiting[-1].number), counting)
        if self._fast and (differing := [one.number for one in waiting if _differs(one, found)]):
            await self._check_hashes((await read_blocks(self._node, self._name, differing)).values())
            numbers = {one.number for one in waiting}
            waiting = [one for one in self._canonical.log_counts.above(-1) if one.number in numbers]
        logs = {
            log_count.number: [
                log for log in found.get(log_count.number, ()) if log.block_hash.lower() == log_count.hash
            ]
            for log_count in waiting
        }
        return self.first_fuller([counting.log_count(one.number, one.hash, logs[one.number]) for one in waiting], logs)

    async def _check_hashes(self, headers: Collection[Block]) -> None:
        """Compares headers that were just read with the hashes that were taken from logs."""
        history = self._canonical.history
        tip = history.tip
        if (await read_block(self._node, self._name, tip.number)).hash != tip.hash:
            raise TipReplaced
        if strays := [block.number for block in headers if history.contradicts(block)]:
            raise StrayBlock(min(strays))
        self._canonical.log_counts.name_hashes(headers)

    async def _logs(self, span: Span, counting: Counting) -> dict[int, list[NodeLog]]:
        """Blocks that the node has pruned during a long stop must not halt the network."""
        try:
            return await self._reader.logs_again(span, counting.sources, counting.factories)
        except TransientError:
            raise
        except PermanentError as failure:
            logger.warning("network %s: blocks %d to %d are not read a second time: %s", self._name, *span, failure)
            return {}

    def _is_ours(self, log_count: LogCount) -> bool:
        """Whether the block is on our branch, and recent enough to be taken back."""
        history = self._canonical.history
        if not history.oldest < log_count.number <= history.tip.number:
            return False
        if (ours := history.get(log_count.number)) is None:  # a block of a range is stored only if it has logs
            return self._fast
        return log_count.hash in (ours.hash, UNKNOWN_HASH)

    def _keep(self, log_counts: Sequence[LogCount], logs: Mapping[int, list[NodeLog]]) -> None:
        for log_count in log_counts:
            self._canonical.log_counts.keep(log_count.hash, logs.get(log_count.number, []))

    def _insist(self, number: int) -> None:
        self._short_readings += 1
        problem = f"the node of network {self._name} gives fewer logs of block {number} than it did before"
        if self._short_readings < TRIES_FOR_A_FULL_READING:
            raise Unsettled(problem)
        way_out = f"`rflow rewind --network {self._name} --to-block {number} --refetch`"
        logger.error("%s, so some are missing. With a better endpoint in `rpc`, run %s", problem, way_out)


def _hashes_by_number(chunk: Chunk) -> dict[int, str]:
    """For each of the chunk's heights, but those that the chain is known to have skipped."""
    blocks = {number: chunk.blocks.get(number) for number in chunk.span.numbers}
    return {n: block.hash if block else UNKNOWN_HASH for n, block in blocks.items() if not (block and block.skipped)}


def _hashes(logs: Mapping[int, list[NodeLog]], number: int) -> set[str]:
    return {log.block_hash.lower() for log in logs.get(number, ())}


def _differs(log_count: LogCount, logs: Mapping[int, list[NodeLog]]) -> bool:
    """Whether a second reading names another hash for the block, or has none of its logs."""
    hashes = _hashes(logs, log_count.number)
    return hashes != {log_count.hash} if hashes else any(log_count.counts.values())
