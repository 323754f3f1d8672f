"""An export's reader on topics that repeat, lose and take back segments, against the chain itself."""

import os
import random
from itertools import count
from types import SimpleNamespace

import msgspec
from aiokafka import TopicPartition
from msgspec.structs import replace

from rflow.schemas.project.exports import event_label
from rflow.schemas.records import Progress
from rflow.sinks.exports.checkpoint import checkpoint_of
from rflow.sinks.exports.cursor import ExportCursor
from rflow.sinks.exports.destination import LastRow
from rflow.sinks.exports.feed import SegmentFeed
from rflow.sinks.exports.horizon import Fork, Horizon
from rflow.sinks.exports.reader import FinalLogs
from rflow.streams.matching.clock import Clock
from tests.harness.exported_logs import log_of, subscription_to

SEEDS = int(os.environ.get("RFLOW_TEST_SEEDS", 150))
DEPTH, START = 3, 4
SUBSCRIPTION = subscription_to("event A(uint256 n)", "event B(uint256 n)", confirmations=DEPTH)
SOURCES = SUBSCRIPTION.sources


class Topic:
    def __init__(self, name):
        self.partition, self.values, self.first = TopicPartition(name, 0), [], 0


class Consumer:
    def __init__(self, topic, offset, rng):
        self.topic, self.offset, self.rng = topic, offset, rng

    async def getmany(self, **_):
        first = max(self.offset, self.topic.first)
        self.offset = min(len(self.topic.values), first + self.rng.randint(1, 12))
        records = [SimpleNamespace(offset=at, value=self.topic.values[at]) for at in range(first, self.offset)]
        return {self.topic.partition: [SimpleNamespace(records=lambda: records)]}

    async def end_offsets(self, _):
        return {self.topic.partition: len(self.topic.values)}

    async def position(self, _):
        return self.offset


class World:
    """The chain, the indexer, the sink's clock, and a destination that knows its last rows."""

    def __init__(self, seed):
        self.rng, self.serial = random.Random(seed), count()
        self.blocks, self.forks, self.epoch, self.deepest = [[]], [], 1, 0
        self.live, self.catchup = Topic("live"), Topic("catchup")
        self.rows, self.saved, self.asked, self.mended = [], {}, None, False
        self.restart()

    @property
    def horizon(self):
        return Horizon(Clock(len(self.blocks) - 1, reorg_generation=len(self.forks)), list(self.forks))

    def publish(self, topic, first, last, sources=SOURCES, closed=True):
        names = [source.event.name for source in sources]
        logs = [log for block in self.blocks[first : last + 1] for log in block if log.name in names]
        ids = [source.id for source in sources]
        progress = Progress("eth", 1, self.epoch, len(self.forks), first, last, "", 0, last, None, None, len(logs), ids)
        records = [*(replace(log, epoch=self.epoch) for log in logs), *[progress] * closed]
        topic.values += [*map(msgspec.json.encode, records), b'{"type": "of a later release"}']

    def mine(self):
        rng, first = self.rng, len(self.blocks)
        for number in range(first, first + rng.randint(1, 4)):
            sources = rng.choices(SOURCES, k=rng.choice([0, 0, 1, 3]))
            logs = [log_of(each, number, at, n=str(next(self.serial))) for at, each in enumerate(sources)]
            self.blocks.append([replace(log, block_hash=f"{number} on {len(self.forks)}") for log in logs])
        last = len(self.blocks) - 1
        self.deepest = max(self.deepest, last - DEPTH)
        if rng.random() < 0.1:  # an indexer dies in a segment, and the next repeats some blocks
            self.publish(self.live, first, last, closed=False)
            self.epoch += 1
            first = rng.randint(max(0, first - 5), first)
        if rng.random() < 0.95:
            self.publish(self.live, first, last, SOURCES[: rng.choice([1, *[2] * 12])])

    def reorg(self, lowest=None):
        fork = self.rng.randint(self.deepest if lowest is None else lowest, len(self.blocks) - 1)
        orphaned = {"a block without logs", *(log.block_hash for block in self.blocks[fork + 1 :] for log in block)}
        del self.blocks[fork + 1 :]
        self.deepest = min(self.deepest, fork)
        self.forks.append(Fork(len(self.forks) + 1, fork, frozenset(orphaned)))

    def expire(self):
        topic = self.rng.choice([self.live, self.catchup])
        topic.first = self.rng.randint(topic.first, len(topic.values))

    def serve(self):
        """Answers a part of the request, after a range that somebody else asked for."""
        other = self.rng.randrange(len(self.blocks))
        self.publish(self.catchup, other, self.rng.randrange(other, len(self.blocks)))
        if self.asked and (first := self.asked[0]) <= (last := min(self.asked[1], len(self.blocks) - 1)):
            self.publish(self.catchup, first, self.rng.randint(first, last))

    async def ask(self, first, last):
        assert first <= last
        self.asked = first, last

    async def advance(self, _):
        self.asked = None

    def restart(self):
        self.pending = []
        self.cursor = cursor = ExportCursor(SUBSCRIPTION, checkpoint_of(self.saved), START)
        labels = {source.event.name: event_label(source) for source in SOURCES}
        cursor.adopt({labels[row.name]: LastRow(row.block_number, row.block_hash) for row in self.rows})
        cursor.apply_reorgs(self.horizon)
        if (wrong_from := cursor.checkpoint.wrong_from) is not None:
            assert self.mended or not self.is_canonical(), "it stopped though its rows are right"
            self.mended = True  # from now on its last row is only known to be before that block
            self.rows = [row for row in self.rows if row.block_number < wrong_from]
            cursor.go_back(cursor.rewind_target(wrong_from))
        assert self.is_canonical()
        self.saved = cursor.as_json()
        offsets = [
            (topic, cursor.checkpoint.offsets.get(topic.partition.topic, 0)) for topic in (self.live, self.catchup)
        ]
        feeds = [SegmentFeed(Consumer(topic, at, self.rng), topic.partition, at, 1) for topic, at in offsets]
        self.reader = FinalLogs(SUBSCRIPTION, cursor, *feeds, self)

    def restore(self):
        """The database goes back to its first checkpoint, and the indexer copies the reorgs back from the topic."""
        if not self.mended:
            self.saved = {"reorg_generation": 0}
            self.restart()

    def is_canonical(self):
        return {row.id for row in self.rows} <= {log.id for block in self.blocks for log in block}

    async def export(self, crash_share=0.1, commit_share=0.5):
        if self.cursor.is_undercut(horizon := self.horizon):
            return self.restart()
        self.saved["reorg_generation"] = self.cursor.checkpoint.reorg_generation = horizon.reorg_generation
        if self.rng.random() < crash_share:  # the topic is ahead of the horizon, by a branch that it does not know
            self.reorg()
            self.mine()
        logs, _ = await self.reader.read(horizon)
        assert all(log.block_number <= horizon.clock.block_number - DEPTH for log in logs)
        self.cursor.note_rows(logs)
        self.pending += logs
        if self.rng.random() < crash_share:  # as a lake does, it may have written one event and not the other
            self.rows += [log for log in self.pending if log.name == "A"]
            self.restart()
        elif self.rng.random() < commit_share:
            self.rows += self.pending
            self.pending = []
            self.cursor.checkpoint.offsets = self.reader.resume_offsets
            self.saved = self.cursor.as_json()


async def test_every_canonical_log_is_written_once_in_order_and_only_a_reorg_of_written_rows_stops_it():
    for seed in range(SEEDS):
        world = World(seed)
        events = {
            world.mine: 8,
            world.reorg: 2,
            world.expire: 0.5,
            world.serve: 3,
            world.restart: 1,
            world.restore: 0.5,
        }
        events[lambda world=world: world.reorg(lowest=max(0, world.deepest - 6))] = 0.5
        for event in world.rng.choices(list(events), list(events.values()), k=60):
            event()
            await world.export()
        final = len(world.blocks) - 1 - DEPTH
        for _ in range(2000):
            await world.export(crash_share=0, commit_share=1)
            if world.cursor.next_block > final:
                break
            if world.asked:
                world.serve()
        for name in "AB":
            written = [row.id for row in world.rows if row.name == name]
            through = max(final, world.deepest)
            canonical = [log for block in world.blocks[START : through + 1] for log in block if log.name == name]
            assert written == [log.id for log in canonical[: len(written)]], seed
            assert len(written) >= sum(log.block_number <= final for log in canonical), seed
