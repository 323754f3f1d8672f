"""The real follower on an in-memory chain, store and topics, for injecting faults.

    chain = FakeChain()
    indexer = FakeIndexer(project, "main", FakeNode(chain))
    chain.mine(transfer(TOKEN, 5))
    await indexer.settle()    # indexer.main and indexer.catchup hold the records

Nothing here waits or reads a real clock, so a seed gives the same history every time.
"""

import asyncio
import copy
import itertools
from dataclasses import dataclass, field, replace

import msgspec
from eth_hash.auto import keccak

from rflow.errors import PermanentError, TransientError
from rflow.indexer.calls import Body, Frame, NodeReceipt, NodeTrace, NodeTransaction
from rflow.indexer.chain import Block, NodeLog, Span
from rflow.indexer.fetch.children import Children
from rflow.indexer.follow.opening import open_follower
from rflow.indexer.follow.present import HeadReport, Present
from rflow.indexer.ports import StoredNetwork, TooManyAddresses, TooWide, Unsettled
from rflow.indexer.rewind import start_over
from rflow.runtime.tasks import together
from rflow.schemas.keys import ZERO_HASH

GENESIS_TIME = 1_700_000_000
_serials = itertools.count(1)


def word(value):
    return f"0x{int(value, 16) if isinstance(value, str) else value:064x}"


def address(number):
    return f"0x{number:040x}"


def topic(signature):
    return "0x" + keccak(signature.encode()).hex()


TRANSFER = topic("Transfer(address,address,uint256)")


@dataclass(frozen=True)
class Send:
    """A transaction apart from its block. `calls` are the `Frame`s below it."""

    address: str | None
    sender: str = address(1)
    value: int = 0
    input: str = "0x"
    failed: bool = False
    calls: tuple = ()
    tx_hash: str = field(default_factory=lambda: word(next(_serials)))


def frame(sender, to, value=0, *calls, kind="CALL", data="0x", error=None):
    return Frame(kind, sender, to, hex(value), "0x1", data, error, list(calls))


@dataclass(frozen=True)
class Emit:
    """A log apart from its block. Mine the same one again, and it has come back after a reorg."""

    address: str
    topics: tuple[str, ...]
    data: str = "0x"
    tx_hash: str = field(default_factory=lambda: word(next(_serials)))
    send: Send | None = None  # its transaction, with the same hash


def transfer(token, value, sender=1, receiver=2, **tx):
    return Emit(token, (TRANSFER, word(sender), word(receiver)), word(value), **tx)


@dataclass(frozen=True)
class FakeBlock:
    header: Block
    emits: tuple[Emit, ...]
    silent: tuple[Send, ...] = ()  # the transactions without logs, which come last

    @property
    def sends(self):
        logging = {emit.tx_hash: emit.send or Send(emit.address, tx_hash=emit.tx_hash) for emit in self.emits}
        return [*logging.values(), *self.silent]

    def logs(self, stamped=True):
        indexes = {tx_hash: at for at, tx_hash in enumerate(dict.fromkeys(emit.tx_hash for emit in self.emits))}
        place, stamp = (hex(self.header.number), self.header.hash), hex(self.header.timestamp) if stamped else None
        return [
            NodeLog(e.address, list(e.topics), e.data, *place, e.tx_hash, hex(indexes[e.tx_hash]), hex(at), stamp)
            for at, e in enumerate(sorted(self.emits, key=lambda emit: indexes[emit.tx_hash]))
        ]


class FakeChain:
    """`blocks[n]` is the canonical block n."""

    def __init__(self, finality_depth=8, block_seconds=12, salt=0):
        self.finality_depth, self.block_seconds = finality_depth, block_seconds
        self.blocks, self.by_hash, self.finalized = [], {}, 0
        self.replaced = []  # the whole chain as it was before the last reorg
        self._hashes = (word((salt + 1) << 128 | serial) for serial in itertools.count())
        self.mine()

    @property
    def head(self):
        return len(self.blocks) - 1

    def mine(self, *emits, seconds=None):
        parent = self.blocks[-1].header if self.blocks else Block(-1, ZERO_HASH, GENESIS_TIME)
        time = parent.timestamp + (self.block_seconds if seconds is None else seconds)
        parts = (tuple(each for each in emits if isinstance(each, kind)) for kind in (Emit, Send))
        block = FakeBlock(Block(parent.number + 1, next(self._hashes), time, parent.hash), *parts)
        self.blocks.append(block)
        self.by_hash[block.header.hash] = block
        self.finalized = max(self.finalized, self.head - self.finality_depth)
        return block.header

    def mine_empty(self, count):
        for _ in range(count):
            self.mine()

    def skip_height(self):
        before = self.blocks[-1].header
        self.blocks.append(FakeBlock(Block(before.number + 1, before.hash, before.timestamp, before.hash), ()))

    def drop(self, depth):
        """The first half of a reorg: mine the new branch next. Returns what the dropped blocks had emitted."""
        self.replaced = list(self.blocks)
        dropped, self.blocks = self.blocks[-depth:], self.blocks[:-depth]
        return [emit for block in dropped for emit in (*block.emits, *block.silent)]


@dataclass
class FakeNode:
    """An honest node until one of these is set."""

    chain: FakeChain
    lag: int = 0
    logs_lag: int = 0  # of the backend that serves logs, which answers a range that it lacks with nothing
    receipts_from: int = 0  # it has pruned the logs of earlier blocks, and answers for them with nothing
    stale: bool = False  # still on the branch that the last reorg replaced
    max_range: int | None = None
    max_logs: int | None = None
    max_addresses: int | None = None
    cut_off_at: int | None = None  # silently
    syncing: bool = False
    receipts: bool = False
    stamped: bool = True
    tags: bool = True
    deployed: dict | None = None  # address to block; None: it keeps no old state
    mangle: object = None  # a function over each list of logs
    before_call: object = None  # a function of the call's name, which may change the chain or raise
    delay: object = None  # a function of the call's name: how many turns of the event loop its answer takes
    calls: list = field(default_factory=list)
    rotations: int = 0

    def rotate(self):
        self.rotations += 1

    def in_background(self, *, spread):
        return self

    async def _view(self, *call, lag=0):
        self.calls.append(call)
        for _ in range(1 + (self.delay(call[0]) if self.delay else 0)):
            await asyncio.sleep(0)
        if self.before_call:
            self.before_call(call[0])
        blocks = self.chain.replaced if self.stale and self.chain.replaced else self.chain.blocks
        return blocks[: max(len(blocks) - self.lag - lag, 1)]

    async def tagged(self, tag):
        view = await self._view("tagged", tag)
        if tag == "latest":
            return next(block.header for block in reversed(view) if not block.header.skipped)
        shared = (block for block in reversed(view[: self.chain.finalized + 1]) if self._canonical(block))
        return next(shared).header if self.tags else None

    async def survey(self):
        """As a development node reports, unless `syncing` is set."""
        return [HeadReport("fake", await self.tagged("latest"), self.syncing, simulated=True)]

    def _canonical(self, block):
        return block.header.number <= self.chain.head and self.chain.blocks[block.header.number] is block

    async def blocks(self, numbers):
        view = await self._view("blocks", tuple(numbers))
        return [view[n].header if n < len(view) and not view[n].header.skipped else None for n in numbers]

    async def logs(self, query, where, vet=None):
        assert query.topics and query.addresses != (), "an empty list means everything to some nodes"
        view = await self._view("logs", query, where, lag=self.logs_lag)
        if self.max_addresses and len(query.addresses or ()) > self.max_addresses:
            raise TooManyAddresses("too many addresses")
        kept = [block for block in self._blocks_at(where, view) if block.header.number >= self.receipts_from]
        logs = query.select(log for block in kept for log in block.logs(self.stamped))
        if self.max_logs and len(logs) > self.max_logs:
            raise TooWide(f"more than {self.max_logs} results")
        answer = (self.mangle or list)(logs[: self.cut_off_at])
        if vet:
            await vet(self, answer)
        return answer

    # It is its own and only endpoint.
    key = host = "fake"

    async def with_blooms(self, numbers):
        view = await self._view("blooms", tuple(numbers))
        return [number for number in numbers if number < len(view) and view[number].emits]

    async def keeps_logs(self, number):
        view = await self._view("keeps", number, lag=self.logs_lag)
        return self.receipts_from <= number < len(view)

    async def has_reached(self, number):
        return number < len(await self._view("reached", number, lag=self.logs_lag))

    async def has_block(self, block_hash):
        view = await self._view("has block", block_hash, lag=self.logs_lag)
        return self.chain.by_hash[block_hash].header.number < len(view)

    def _blocks_at(self, where, view):
        if isinstance(where, Span):
            assert 0 <= where.first <= where.last
            if self.max_range and where.width > self.max_range:
                raise TooWide("range too wide", suggested=where)
            return view[where.first : where.last + 1]
        if where.number >= len(view):
            raise Unsettled("unknown block")
        return [self.chain.by_hash[where.hash]]

    async def receipt_logs(self, block):
        await self._view("receipts", block.number)
        kept = self.receipts and block.number >= self.receipts_from
        return self.chain.by_hash[block.hash].logs(self.stamped) if kept else None

    async def body(self, where):
        view = await self._view("body", where if isinstance(where, int) else where.number)
        if (where if isinstance(where, int) else where.number) >= len(view):
            return None
        block = view[where] if isinstance(where, int) else self.chain.by_hash[where.hash]
        sent = [NodeTransaction(s.tx_hash, s.sender, s.address, hex(s.value), "0x9000", s.input) for s in block.sends]
        return None if block.header.skipped else Body(block.header, sent)

    async def tx_receipts(self, block, tx_hashes):
        """As a real node, it has receipts only for the branch that it is on."""
        view = await self._view("tx receipts", block.number, tuple(tx_hashes))
        ours = [each for each in view[block.number : block.number + 1] if each.header.hash == block.hash]
        sends = (send for each in ours for send in each.sends if send.tx_hash in tx_hashes)
        return {send.tx_hash: NodeReceipt(send.tx_hash, block.hash, hex(not send.failed), "0x5208") for send in sends}

    async def traces(self, block):
        await self._view("traces", block.number)
        return [
            NodeTrace(
                send.tx_hash, frame(send.sender, send.address, send.value, *send.calls, error="reverted" * send.failed)
            )
            for send in self.chain.by_hash[block.hash].sends
        ]

    async def has_code(self, address, number):
        await self._view("code", address, number)
        return None if self.deployed is None else self.deployed.get(address, number + 1) <= number


class Crash(TransientError):
    """The process died here."""


@dataclass
class FakeDatabase:
    """What outlives a crash. A matcher reads `stored.pins` and `reorgs`, and writes `backfill ranges`."""

    stored: StoredNetwork = field(default_factory=StoredNetwork)
    reorgs: list = field(default_factory=list)
    backfills: dict = field(default_factory=dict)
    epoch: int = 0
    writes: int = 0


class FakeStore:
    """One epoch's hold on the database. `risk(point)` is called before and after each write, and may raise `Crash`."""

    def __init__(self, database, risk):
        database.epoch += 1
        self.database, self.epoch, self._risk = database, database.epoch, risk

    async def load(self):
        return replace(self.database.stored, children=copy.deepcopy(self.database.stored.children))

    async def backfills(self):
        return dict(self.database.backfills)

    def polled(self):
        pass

    async def pin(self, pins):
        await self._write("pin", lambda old: replace(old, pins={**old.pins, **pins}))

    async def date_terms(self, terms, first_block):
        pass

    async def lower_terms(self, first_block):
        pass

    async def begin(self, change, genesis_hash, reorg=None):
        def begun(old):
            fresh = replace(old, history=(), genesis_hash=genesis_hash)
            return _saved(self._taken_back(fresh, reorg) if reorg else fresh, change)

        await self._write("begin", begun)

    async def save(self, change):
        await self._write("save", lambda old: _saved(old, change))

    async def take_back(self, reorg, change):
        await self._write("take_back", lambda old: _saved(self._taken_back(old, reorg), change))

    async def published(self, reorg):
        await self._write("published", lambda old: replace(old, unpublished=[r for r in old.unpublished if r != reorg]))

    def _taken_back(self, old, reorg):
        self.database.reorgs.append(reorg)
        Children(old.children).take_back(reorg.fork_block)
        history = [block for block in old.history if block.number <= reorg.fork_block]
        log_counts = [log_count for log_count in old.log_counts if log_count.number <= reorg.fork_block]
        unpublished = [*old.unpublished, reorg]
        return replace(
            old,
            history=history,
            log_counts=log_counts,
            reorg_generation=reorg.reorg_generation,
            unpublished=unpublished,
        )

    async def _write(self, name, edit):
        await asyncio.sleep(0)
        self._risk(f"before {name}")
        if self.database.epoch != self.epoch:
            raise TransientError("another indexer has taken over")
        self.database.stored = edit(self.database.stored)
        self.database.writes += 1
        self._risk(f"after {name}")


def _saved(old, change):
    assert not {block.number for block in old.history} & {block.number for block in change.blocks}
    history = [block for block in old.history if block.number >= change.oldest] + [*map(_bare, change.blocks)]
    children = Children(old.children)
    children.add(change.finds)
    log_counts = {
        one.number: one for one in (*old.log_counts, *change.log_counts) if one.number >= change.oldest_log_count
    }
    kept = {"history": history, "children": children.by_factory, "log_counts": list(log_counts.values())}
    return replace(old, cursor=_bare(change.cursor), **kept)


def _bare(block):
    return msgspec.structs.replace(block, parent=None)


class FakeOutput:
    """Records reach the topic one at a time, and a crash may come before any of them or before the ack."""

    def __init__(self, topic, risk):
        self._topic, self._risk = topic, risk

    async def send(self, records):
        for record in records:
            self._risk(f"before {record.__struct_config__.tag}")
            self._topic.append(record)

    async def flush(self):
        await asyncio.sleep(0)
        self._risk("before ack")


@dataclass
class FakeIndexer:
    """Stands where the service does: it steps the follower, and opens a new one after any error."""

    project: object
    network: str
    node: FakeNode
    database: FakeDatabase = field(default_factory=FakeDatabase)
    main: list = field(default_factory=list)
    catchup: list = field(default_factory=list)
    crashes_at: object = None  # a function of a point's name, such as "after save" or "before progress"
    allow_past_payments: bool = False
    lists: object = None
    now: float = 0.0
    problem: TransientError | None = None
    follower: object = None

    async def step(self):
        """One step of the main stream and, beside it, of the backfill ranges. Says whether there may be more to do."""
        self.problem = None
        try:
            self.follower = self.follower or await self._open()
            return any(await together(map(self._patiently, [self.follower.step, self.follower.step_backfills])))
        except TransientError as error:
            self.problem = error
            self.kill()
            return True
        except PermanentError:
            self.kill()
            raise

    async def settle(self, most_steps=2_000):
        """Steps until two in a row, a second apart, find nothing to do."""
        idle = 0
        for _ in range(most_steps):
            idle = 0 if await self.step() else idle + 1
            if idle == 2:
                return
            self.now += idle
        raise AssertionError(f"the indexer does not settle: {self.problem}")

    def kill(self, project=None):
        """The next step starts from the store, with another project if one is given."""
        if self.follower:
            self.follower.close()
        self.follower, self.project = None, project or self.project

    async def refetch(self, block):
        self.kill()
        store = FakeStore(self.database, lambda point: None)
        return await start_over(self.project.networks[self.network], self.node, store, block, self._present())

    def _present(self):
        return Present(self.project.networks[self.network], self.node, self.node.survey)

    async def _patiently(self, step):
        try:
            return await step()
        except Unsettled as error:
            self.problem = error
            return True

    async def _open(self):
        dead = []

        def risk(point):
            if dead or (self.crashes_at and self.crashes_at(point)):
                dead.append(point)
                raise Crash(dead[0])

        ports = FakeStore(self.database, risk), FakeOutput(self.main, risk), FakeOutput(self.catchup, risk)
        options = {"clock": lambda: self.now, "allow_past_payments": self.allow_past_payments, "lists": self.lists}
        return await open_follower(self.project, self.network, self.node, *ports, present=self._present(), **options)
