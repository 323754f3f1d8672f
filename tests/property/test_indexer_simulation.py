"""The real follower under seeded reorgs, crashes, lag, pruning, caps and late answers, against the final chain."""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from rflow.errors import PermanentError, TransientError
from rflow.indexer.fetch import coverage, prefetch, reading, recent
from rflow.indexer.follow import canonical
from rflow.indexer.ports import Pruned
from rflow.schemas.records import BackfillRange, Log, Progress
from tests.harness.fake_chain import TRANSFER, FakeChain, FakeIndexer, FakeNode, address, transfer, word
from tests.harness.indexing import (
    CREATED,
    OTHER_TOKEN,
    SWAP,
    TOKEN,
    created,
    event,
    on,
    on_both,
    project_of,
    swap,
)
from tests.harness.stream import of_type, segments, surviving

SEEDS = int(os.environ.get("RFLOW_TEST_SEEDS", 50))
WINDOW, NEAR, DEEPEST = 12, 4, 9
POOLS = [address(0xB0 + number) for number in range(6)]
WORKFLOWS = {
    "token": on(start_block=0, confirmations="finalized"),
    "other": on("Other", start_block=9, end_block=40),
    "pools": on("Pool", start_block=6),
    "pair": on_both(event(start_block=3, confirmations=2), event(start_block=3)),
}
PROJECT = project_of(WORKFLOWS, reorg_window=WINDOW, max_logs=7)
# On a fast chain the newest blocks are read by range: twice at once if a trigger waits for few blocks, else once.
FAST_PROJECTS = [
    project_of(workflows, chain_id=42161, reorg_window=WINDOW, max_logs=7)
    for workflows in (
        WORKFLOWS,
        WORKFLOWS | {"pair": on_both(event(start_block=3, confirmations=6), event(start_block=3))},
    )
]
SOURCES = {source.contract: source.id for source in PROJECT.sources_on("main")}


@pytest.fixture(autouse=True)
def short_near_zone(monkeypatch):
    """So that reorgs also reach the blocks that are read by range."""
    monkeypatch.setattr(reading, "NEAR_BLOCKS", NEAR)
    monkeypatch.setattr(recent, "FEWEST_BLOCKS_BY_RANGE", 2)


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    """So that ranges also wait for room, and are dropped and read again."""
    monkeypatch.setattr(prefetch, "MOST_WEIGHT", 12)
    monkeypatch.setattr(prefetch, "BATCH_WEIGHT", 8)


class World:
    def __init__(self, seed, project):
        self.random = rng = random.Random(seed)
        self.chain = FakeChain(finality_depth=DEEPEST)
        limits = {"max_range": rng.choice([None, 3]), rng.choice(["max_logs", "cut_off_at"]): 7}
        self.node = FakeNode(self.chain, **limits, receipts=True, stamped=rng.random() < 0.5)
        if seed % 2:  # answers overtake each other
            self.node.delay = lambda call: rng.choice([0, 0, 3, 20])
        self.indexer = FakeIndexer(project, "main", self.node)
        self.waiting, self.highest, self.fork = [], 0, 0
        self.split = rng.random() < 0.4  # whether some backends stay on a replaced branch for a while
        self.pruned = seed % 3 == 0  # whether the node lacks old receipts, until it is replaced halfway

    def emit(self):
        rng = self.random
        pool, value, tx_hash = rng.choice(POOLS), rng.randrange(1000), word(rng.getrandbits(64))
        twice = [transfer(TOKEN, value + place, tx_hash=tx_hash) for place in range(2)]
        return rng.choice([twice, [transfer(OTHER_TOKEN, value)], [created(pool)], *[[swap(pool, value)]] * 2])

    def mine(self, count):
        for _ in range(count):
            returning, self.waiting = (self.waiting, []) if self.random.random() < 0.4 else ([], self.waiting)
            fresh = [emit for _ in range(self.random.choice([0, 0, 1, 3])) for emit in self.emit()]
            self.chain.mine(*returning, *fresh)
        self.highest = max(self.highest, self.chain.head)

    def reorg(self):
        if room := self.chain.head - self.chain.finalized:
            depth = self.random.randint(1, room)
            self.waiting += self.chain.drop(depth)
            self.fork = self.chain.head
            self.mine(max(1, depth + self.random.randint(-1, 2)))

    def meddle(self, call):
        """Between any two calls the chain may move, and the next may reach another backend."""
        rng, node = self.random, self.node
        node.lag, node.logs_lag = rng.choice([0] * 9 + [1, 6]), 0
        if (luck := rng.random()) < 0.02:
            self.reorg()
        elif luck < 0.05:
            self.mine(1)
        elif luck < 0.06:
            raise TransientError("the node is away")
        node.stale = self.split and self.highest - self.fork < NEAR and rng.random() < 0.2
        # A backend that answers a range which it lacks with nothing is survived while it lags within the near zone.
        if call == "logs":
            level = self.chain.head == self.highest and not node.stale
            node.lag, node.logs_lag = 0, rng.choice([0, 0, 0, 1]) if level else 0

    async def run(self):
        rng, indexer = self.random, self.indexer
        self.mine(rng.randrange(rng.choice([30, 90])))
        self.node.receipts_from = self.chain.finalized if self.pruned else 0
        self.node.before_call, indexer.crashes_at = self.meddle, lambda point: rng.random() < 0.015
        for turn in range(45):
            rng.choice([self.reorg, lambda: self.mine(rng.choice([1, 1, 2, 15])), *[lambda: None] * 3])()
            if turn in (15, 30) and (cursor := indexer.database.stored.cursor) and cursor.number > 6:
                indexer.database.backfills[str(turn)] = BackfillRange(
                    [SOURCES["Pool"], SOURCES["Other"]], 1, cursor.number
                )
            indexer.now += rng.choice([0.125, 1, 11])
            if turn == 22:
                self.node.receipts_from = 0
            with suppress(*[Pruned] if self.node.receipts_from else []):
                await indexer.step()
        self.node.before_call = indexer.crashes_at = None
        self.node.lag, self.node.logs_lag, self.node.stale = 0, 0, False
        self.mine(self.highest - self.chain.head + 1)
        await indexer.settle()
        indexer.now += 30  # a public chain's tags are read no more often
        await indexer.settle()
        indexer.kill()


def naive(chain, chain_id, spans):
    """What reading each final block from the top would find, for each contract within its span."""
    pools = set()
    for block in chain.blocks:
        pools |= {address(int(emit.data, 16)) for emit in block.emits if emit.topics[0] == CREATED}
        emitters = {("Token", TRANSFER): {TOKEN}, ("Other", TRANSFER): {OTHER_TOKEN}, ("Pool", SWAP): pools}
        ordinals, header = Counter(), block.header
        for log in block.logs():
            kind = f"{chain_id}:{log.transaction_hash}:{log.address}:{log.topics[0]}"
            ordinals[kind] += 1
            for (contract, topic0), addresses in emitters.items():
                if topic0 == log.topics[0] and log.address in addresses and header.number in spans.get(contract, ()):
                    yield f"{kind}:{ordinals[kind] - 1}", contract, header.hash, header.timestamp, int(log.data, 16)


def facts(logs):
    return [(log.id, log.contract, log.block_hash, log.block_timestamp, int(log.args["value"])) for log in logs]


def backfill_logs(indexer, key):
    by_block = {}
    for logs, progress in segments(indexer.catchup):
        forks = [
            reorg.fork_block for reorg in indexer.database.reorgs if reorg.reorg_generation > progress.reorg_generation
        ]
        if progress.backfill == key:
            for number in range(progress.from_block, min([progress.block_number, *forks]) + 1):
                by_block[number] = [log for log in logs if log.block_number == number]
    assert sorted(by_block) == list(range(1, indexer.database.backfills[key].to_block + 1))
    return [log for number in sorted(by_block) for log in by_block[number]]


def check(world):
    chain, indexer, everywhere = world.chain, world.indexer, range(world.chain.head + 1)
    canonical = {block.header.hash for block in chain.blocks}
    spans = {"Token": everywhere, "Other": range(9, 41), "Pool": everywhere[6:]}
    chain_id = indexer.project.networks["main"].chain_id
    assert facts(surviving(indexer.main)) == list(naive(chain, chain_id, spans))
    for key, backfill in indexer.database.backfills.items():
        wanted = range(backfill.from_block, backfill.to_block + 1)
        assert facts(backfill_logs(indexer, key)) == list(naive(chain, chain_id, {"Pool": wanted, "Other": wanted}))
    named = {block_hash for reorg in indexer.database.reorgs for block_hash in reorg.orphaned}
    assert {log.block_hash for log in of_type(Log, indexer.main + indexer.catchup)} - canonical <= named
    assert world.split or not named & canonical
    for progress in of_type(Progress, indexer.main):
        if progress.finalized > 0:
            assert ancestor(chain, progress.block_hash, progress.finalized).hash in canonical
        for mark in progress.depths.values():
            assert ancestor(chain, progress.block_hash, mark.block_number).timestamp == mark.block_timestamp
    assert (indexer.main[-1].block_number, indexer.main[-1].finalized) == (chain.head, chain.finalized)
    assert len(indexer.database.stored.history) <= WINDOW + 1


def ancestor(chain, block_hash, number):
    header = chain.by_hash[block_hash].header
    while header.number > number:
        header = chain.by_hash[header.parent].header
    return header


async def simulate(seeds, project=PROJECT):
    for seed in seeds:
        world = World(seed, project)
        try:
            await world.run()
            check(world)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


async def test_the_topics_equal_the_final_chain():
    await simulate(range(SEEDS))


@pytest.mark.parametrize("project", FAST_PROJECTS, ids=["shallow", "deep"])
async def test_the_topics_equal_the_final_chain_where_the_head_is_read_by_range(project):
    await simulate(range(SEEDS // 2), project)


async def _trusting(self, chunk):
    return True


@pytest.mark.parametrize(
    ("owner", "rule", "broken"),
    [
        (canonical.CanonicalChain, "_on_branch", _trusting),
        (coverage.Coverage, "vet", lambda self, where, head: None),
        (reading.Fetcher, "_suspect", lambda self, logs: False),
        (reading.Plan, "for_newcomers", lambda self, addresses: reading.Plan((), (), frozenset())),
        (reading.Children, "take_back", lambda self, fork: None),
    ],
)
async def test_a_rule_broken_on_purpose_is_caught(monkeypatch, owner, rule, broken):
    monkeypatch.setattr(owner, rule, broken)
    with pytest.raises(AssertionError):
        for seed in range(100):
            with suppress(PermanentError, TransientError):  # a halt is not enough: the comparison itself must notice
                await simulate([seed])
