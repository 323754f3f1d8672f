"""Two chains, their real followers, and the real matchers, throttles, correlators and ledgers, under seeded faults."""

import json
import random
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import msgspec

from rflow.errors import TransientError
from rflow.indexer.ports import ListStart
from rflow.ops.kinds import parse_project
from rflow.schemas import exact_json
from rflow.schemas.project.lists import ListHistory
from rflow.schemas.records import BackfillRange, Reorg
from rflow.streams.matching import Rows
from rflow.streams.matching.segments import Framer
from rflow.streams.pipeline import Memory, Pipeline
from tests.harness.fake_chain import FakeChain, FakeIndexer, FakeNode, transfer, word
from tests.harness.indexing import CONTRACTS, NOTIFY, OTHER_TOKEN, TOKEN, event

DEEP = 5  # no reorg goes this far
CHAIN_IDS = {"main": 1, "side": 2}
WITHIN, COUNT, WINDOW, COOLDOWN = 40, 2, 90, 25
QUIET = 20
RECEIVER = "${{ event.args.to }}"
THROTTLE = {"threshold": {"count": COUNT, "window": f"{WINDOW}s"}, "cooldown": f"{COOLDOWN}s"}
HANDLERS = {"steps": NOTIFY, "on_reorg": NOTIFY, "on_return": NOTIFY}
ODD = "${{ trigger.args.value % 2 == 1 }}"


def single(contract="Token", **keys):
    return {"trigger": {"event": event(contract, **{"start_block": 1} | keys)}, **HANDLERS}


def pair(confirmations):
    follows = {"network": "side", "where": "${{ event.args.to == events.a.args.to }}"}
    listed = [("a", {}), ("b", follows)]
    events = [{"id": name, "event": event(start_block=1, confirmations=confirmations, **keys)} for name, keys in listed]
    return {"trigger": {"all": {"events": events, "within": f"{WITHIN}s"}}, **HANDLERS, "on_timeout": NOTIFY}


def waiting():
    awaited = event(network="side", confirmations=DEEP, start_block=1, where="${{ event.args.to == trigger.args.to }}")
    return single(confirmations=DEEP) | {"steps": [{"wait_for": {"event": awaited, "timeout": f"{WITHIN}s"}}]}


def alarm(kind, confirmations, network="main", **keys):
    watched = {"event": event(start_block=1, confirmations=confirmations, network=network), "key": RECEIVER}
    return {"trigger": {kind: watched | keys}, "steps": NOTIFY, "on_recover": NOTIFY}


def window(confirmations, network="main", **span):
    """Its condition can also turn true as a log leaves."""
    values = {"total": {"sum": "${{ event.args.value }}"}, "low": {"min": "${{ event.args.value }}"}}
    condition = "${{ window.total > 120 or window.low > 70 }}"
    return alarm("window", confirmations, network, values=values, condition=condition, **span)


ALWAYS = {
    "window": window(DEEP, ["main", "side"], over=f"{WITHIN}s"),
    "hasty_window": window(0, blocks=3),
    "long_window": window(0, ["main", "side"], over="1w"),
    "silence": alarm("silence", DEEP, ["main", "side"], **{"for": f"{QUIET}s"}),
    "hasty_silence": alarm("silence", 0, **{"for": f"{QUIET}s"}),
    "listed": single(confirmations=DEEP, where="${{ trigger.args.value in lists.wanted }}"),
    "waiting": waiting(),
    "head": single(where=ODD, network=["main", "side"]),
    "both": single(confirmations=DEEP, run_on="both"),
    "final": single(confirmations="finalized", start_block=4, end_block=20),
    "throttled": single(confirmations=DEEP, throttle=THROTTLE | {"key": "${{ trigger.args.to }}"}),
    "pair": pair(DEEP),
    "final_pair": pair("finalized"),
    "hasty_pair": pair(0),
}
SOMETIMES = {
    "late": single("Other", confirmations=DEEP, throttle=THROTTLE),
    "flaky": single(confirmations=DEEP),
    "late_pair": pair(DEEP),
    "late_window": window(DEEP, over=f"{WITHIN}s"),
}


@cache
def project_with(extras):
    return project_of(ALWAYS | {name: SOMETIMES[name] for name in sorted(extras)})


def project_of(workflows):
    networks = {name: {"chain_id": id, "rpc": "http://127.0.0.1:1"} for name, id in CHAIN_IDS.items()}
    document = {
        "name": "simulation",
        "networks": networks,
        "contracts": CONTRACTS,
        "lists": {"wanted": {"managed": True}},
        "channels": {"log": {"console": True}},
        "workflows": workflows,
    }
    return parse_project(json.dumps(document), Path("/nowhere/rflow.yaml"), {})


@dataclass
class Reader:
    """A sink's place in one topic."""

    topic: list
    position: int = 0
    framer: Framer = field(default_factory=Framer)

    def take(self, count):
        records = self.topic[self.position : self.position + count]
        self.position += len(records)
        return self.framer.feed(records)

    def restart(self, position=None):
        self.position = self.position - self.framer.open_records if position is None else position
        self.framer = Framer()


class StoredList:
    """A managed list as Postgres would hold it, with every version whole for the model."""

    def __init__(self, rng):
        self._rng = rng
        self.history = ListHistory()
        self.versions = [set()]
        self.starts = {name: [] for name in CHAIN_IDS}
        self.change()

    def change(self):
        entries, history = {str(value) for value in self._rng.sample(range(100), 50)}, self.history
        history.version += 1
        for entry in self.versions[-1] - entries:
            history.record([entry], history.current[entry], history.version)
        history.record(entries - self.versions[-1], history.version, None)
        self.versions.append(entries)

    def at(self, network, block):
        return self.versions[[version for first, version in self.starts[network] if first <= block][-1]]

    def port(self, network):
        starts = self.starts[network]

        async def undated():
            if not starts:
                return [("wanted", self.history.version, None)]
            return [("wanted", version, 0) for version in range(starts[-1][1] + 1, len(self.versions))]

        async def record(new):
            for start in new:
                starts.append((start.first_block, start.version))
                self.history.start(network, start.first_block, start.version)

        async def lower(first_block):
            if starts and starts[-1][0] > first_block:
                await record([ListStart("wanted", starts[-1][1], first_block)])

        return SimpleNamespace(undated=undated, record=record, lower=lower)


class Network:
    def __init__(self, name, rng, project, wanted):
        self.name, self.rng = name, rng
        self.chain = FakeChain(finality_depth=DEEP, salt=CHAIN_IDS[name])
        self.node = FakeNode(self.chain, max_range=rng.choice([None, None, 4]))
        self.indexer = FakeIndexer(project, name, self.node, lists=wanted.port(name))
        self.readers = [Reader(self.indexer.main), Reader(self.indexer.catchup)]
        self.rows, self.mempool, self.highest, self.starts = {}, [], 0, None

    def mine(self, count, quiet=False):
        rng = self.rng
        for _ in range(count):
            back, self.mempool = (self.mempool, []) if rng.random() < 0.4 else ([], self.mempool)
            fresh = [self.transfer(word(rng.getrandbits(64))) for _ in range(rng.choice([0, 0, 1, 2]))]
            back = [self.transfer(emit.tx_hash, emit.address) if rng.random() < 0.2 else emit for emit in back]
            self.chain.mine(*([] if quiet else back + fresh), seconds=rng.choice([0, 5, 12, 12]))
        self.highest = max(self.highest, self.chain.head)

    def transfer(self, tx_hash, token=None):
        token = token or self.rng.choice([TOKEN, TOKEN, OTHER_TOKEN])
        return transfer(token, self.rng.randrange(100), receiver=self.rng.randint(1, 2), tx_hash=tx_hash)

    def reorg(self):
        if room := self.chain.head - self.chain.finalized:
            depth = self.rng.randint(1, room)
            self.mempool += self.chain.drop(depth)
            self.mine(max(1, depth + self.rng.randint(-1, 1)))

    def meddle(self, call):
        self.node.lag = 0 if call == "logs" else self.rng.choice([0] * 9 + [2])
        if (luck := self.rng.random()) < 0.01:
            self.reorg()
        elif luck < 0.02:
            raise TransientError("the node is away")

    def store(self, effects):
        for effect in effects:
            if isinstance(effect, Reorg):
                self.rows = {key: log for key, log in self.rows.items() if log.block_number <= effect.fork_block}
            elif isinstance(effect, Rows):
                for log in effect.logs:
                    key = (log.contract, log.signature, log.block_number, log.log_index, log.tx_hash)
                    assert not (effect.fresh and key in self.rows), "a row said to be fresh is stored already"
                    self.rows.setdefault(key, log)


class World:
    network_type = Network

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.reorgs = rng.random() < 0.8
        self.wanted = StoredList(rng)
        self.project = self.any_project()
        self.networks = {name: self.network_type(name, rng, self.project, self.wanted) for name in CHAIN_IDS}
        self.memory, self.claimed = Memory(), []
        self.restart_sink()

    def any_project(self):
        return project_with(frozenset(name for name in SOMETIMES if self.rng.random() < 0.4))

    def last_project(self):
        return project_with(frozenset(SOMETIMES))

    def restart_sink(self):
        """Only what survives JSON is kept, as in Postgres."""
        memory = self.memory
        tables = [table for held in memory.matchers.values() for table in vars(held).values()]
        for table in (*tables, *memory.throttles.values(), *memory.operator_tables.values()):
            stored = exact_json.loads(exact_json.dumps(table))
            table.clear()
            table.update(sorted(stored.items(), key=lambda _: self.rng.random()))
        self.project.lists["wanted"].history = self.wanted.history
        self.pipeline = Pipeline(self.project, memory)
        for network in self.networks.values():
            network.starts = None
            for reader in network.readers:
                reader.restart()

    def read(self, network, reader, count):
        database, matcher = network.indexer.database, self.pipeline.matchers[network.name]
        starts = {subscription: pin.number for subscription, pin in database.stored.pins.items()}
        if starts != network.starts and (network.starts is None or not matcher.started):
            network.starts = starts
            self.note(network, self.pipeline.start(network.name, starts, database.reorgs))
        for item in reader.take(count):
            if not matcher.knows_reorgs_before(item):
                matcher.learn(database.reorgs)
            self.note(network, self.pipeline.feed(item))
        database.backfills = msgspec.convert(self.memory.matchers[network.name].backfills, dict[str, BackfillRange])

    def note(self, network, turn):
        network.store(turn.effects)
        self.claimed += [run for changes in turn.changes for run in changes.runs.values()]

    async def turn(self):
        rng = self.rng
        network = rng.choice([*self.networks.values()])
        reader = rng.choice([*network.readers, network.readers[0]])
        network.indexer.now += rng.choice([0.1, 1, 11])
        match rng.choices(range(10), [20, 6 * self.reorgs, 30, 40, 3, 2, 1, 2, 2, 4])[0]:
            case 0:
                network.mine(rng.choice([1, 1, 2, 7]))
            case 1:
                network.reorg()
            case 2:
                await network.indexer.step()
            case 3:
                self.read(network, reader, rng.choice([1, 3, 10, 100]))
            case 4:
                self.restart_sink()
            case 5:  # an offset reset
                reader.restart(rng.randint(0, reader.position))
            case 6:  # records lost to retention
                reader.restart(rng.randint(reader.position, len(reader.topic)))
            case 7:  # a reload. The indexers get the new file later, by case 8, as in a rolling deploy.
                self.project = self.any_project()
                self.restart_sink()
            case 8:
                network.indexer.kill(self.project)
            case 9:
                self.wanted.change()

    async def run(self, turns=90):
        for network in self.networks.values():
            network.mine(self.rng.randrange(12))
            network.node.before_call = network.meddle if self.reorgs else None
            network.indexer.crashes_at = lambda point: self.rng.random() < 0.01
        for _ in range(turns):
            await self.turn()
        await self.calm_down()

    async def calm_down(self):
        """Every workflow is in the project, and both chains go quiet until all is deep and expired."""
        self.project = self.last_project()
        self.restart_sink()
        latest = max(network.chain.blocks[-1].header.timestamp for network in self.networks.values())
        for network in self.networks.values():
            network.node.before_call, network.node.lag, network.indexer.crashes_at = None, 0, None
            network.chain.mine(seconds=latest + WITHIN + 1 - network.chain.blocks[-1].header.timestamp)
            network.mine(max(network.highest, 20) - network.chain.head + DEEP + 4, quiet=True)
            network.indexer.kill(self.project)
            await network.indexer.settle()
            network.mine(4, quiet=True)  # the grace of a reorg that it has only now seen
        for _ in range(50):
            for network in self.rng.sample([*self.networks.values()], 2):
                await network.indexer.settle()
                for reader in network.readers:
                    self.read(network, reader, len(reader.topic))
            if not any(network.indexer.database.backfills for network in self.networks.values()):
                break
        for network in self.networks.values():
            assert not network.indexer.database.backfills, "a watch never caught up"
            network.indexer.kill()
