"""The same faults as in the pipeline's simulation, for transactions, inner calls and the `tx` of logs."""

import os
from collections import Counter, namedtuple
from dataclasses import replace
from functools import cache

import pytest

from rflow.indexer.fetch import reading
from rflow.schemas.records import Transaction
from rflow.streams.firings import ledger
from rflow.streams.matching import matcher
from tests.harness.fake_chain import Send, address, frame, transfer, word
from tests.harness.indexing import NOTIFY, TOKEN, event
from tests.harness.models import paired, throttled
from tests.harness.simulation import (
    CHAIN_IDS,
    COOLDOWN,
    COUNT,
    DEEP,
    HANDLERS,
    THROTTLE,
    WINDOW,
    WITHIN,
    Network,
    World,
    project_of,
    single,
)
from tests.property.test_pipeline_simulation import check_deep, runs_of, transfers

SEEDS = range(int(os.environ.get("RFLOW_TEST_SEEDS", 50)))
PAYEE, SENDERS = address(0xC1), [address(1), address(2)]

Call = namedtuple("Call", "time id hash sender to value failed")


def sent(**keys):
    return {"network": "main", "start_block": 1, "confirmations": DEEP, **keys}


def on_sent(**keys):
    return {"trigger": {"transaction": sent(**keys)}, **HANDLERS}


PAIR = [
    {"id": "a", "transaction": sent(to="Token")},
    {"id": "b", "event": event(**sent(network="side"), where="${{ event.tx.from == events.a.from }}")},
]
ALWAYS = {
    "head": on_sent(status="any", confirmations=0, **{"from": SENDERS[0]}),
    "failed": on_sent(status="failed"),
    "calls": on_sent(contract="Token", function="transfer", where="${{ trigger.args.value > 30 }}"),
    "ether": on_sent(to=PAYEE, internal=True, throttle=THROTTLE),
    "pair": {"trigger": {"all": {"events": PAIR, "within": f"{WITHIN}s"}}, **HANDLERS, "on_timeout": NOTIFY},
}
SAYS_SENDER = [{"notify": {"channel": "log", "message": "${{ trigger.tx.from }}"}}]


@cache
def project_with(late, says_sender):
    """An edit adds or removes a trigger on transactions, or a step's use of `tx`."""
    edited = single(confirmations=DEEP) | ({"steps": SAYS_SENDER} if says_sender else {})
    return project_of(ALWAYS | {"edited": edited} | ({"late": on_sent(to="Token", status="any")} if late else {}))


class SendingNetwork(Network):
    def transfer(self, tx_hash, token=None):
        """One that comes back after a reorg has the same sender and input, but may fail or pay otherwise."""
        rng, seed = self.rng, int(tx_hash, 16)
        payments = [frame(TOKEN, PAYEE, rng.randrange(9), error=rng.choice([None, None, "x"])) for _ in range(2)]
        inner = (frame(TOKEN, address(9), 0, payments[0], error=rng.choice([None, None, "x"])), payments[1])
        data = f"0xa9059cbb{word(2)[2:]}{word(seed % 100)[2:]}"
        send = Send(TOKEN, SENDERS[seed % 2], 0, data, rng.random() < 0.25, inner, tx_hash)
        return send if send.failed else replace(transfer(TOKEN, seed % 100, tx_hash=tx_hash), send=send)


class SendingWorld(World):
    network_type = SendingNetwork

    def __init__(self, seed):
        self.first_status = {}  # by run key: what its steps saw, before any move
        super().__init__(seed)

    def note(self, network, turn):
        super().note(network, turn)
        for run in (run for changes in turn.changes for run in changes.runs.values()):
            self.first_status.setdefault(run.key, run.trigger.get("status"))

    def any_project(self):
        return project_with(self.rng.random() < 0.4, self.rng.random() < 0.5)

    def last_project(self):
        return project_with(True, True)


def calls_of(world, name):
    """Every transaction of the final chain, and every inner payment that succeeded."""
    tops, payments = [], []
    for block in world.networks[name].chain.blocks:
        for send in block.sends:
            key, value = f"{CHAIN_IDS[name]}:{send.tx_hash}:call", int(send.input[-64:], 16)
            tops.append(
                top := Call(
                    block.header.timestamp, key, block.header.hash, send.sender, send.sender, value, send.failed
                )
            )
            outer, second = send.calls
            made = [not (outer.error or outer.calls[0].error), not second.error]
            for ordinal in range(0 if send.failed else sum(made)):
                payments.append(top._replace(id=f"{key}:{TOKEN}:{PAYEE}:0x:succeeded:{ordinal}"))
    return tops, payments


def check_head(world, final):
    """Each has fired, and a run that stands has the block and the status that its transaction ended with."""
    runs = {run.trigger["id"]: run for run in runs_of(world, "head")}
    assert final.keys() <= runs.keys()
    for name, run in runs.items():
        if run.key not in world.memory.orphaned:
            assert run.trigger["block_hash"] == final[name].hash
            assert world.first_status[run.key] == ("failed" if final[name].failed else "succeeded")


def check(world):
    tops, payments = calls_of(world, "main")
    succeeded = [call for call in tops if not call.failed]
    assert max(Counter(run.key for run in world.claimed if run.parent is None).values(), default=1) == 1
    check_head(world, {call.id: call for call in tops if call.sender == SENDERS[0]})
    check_deep(world, "failed", [call for call in tops if call.failed])
    check_deep(world, "calls", [call for call in succeeded if call.value > 30])
    check_deep(world, "ether", throttled(payments, COUNT, WINDOW, COOLDOWN))
    check_deep(world, "late", tops)
    check_deep(world, "edited", transfers(world, "main"))
    senders = {call.id.split(":")[1]: call.sender for name in CHAIN_IDS for call in calls_of(world, name)[0]}
    for run in runs_of(world, "edited"):
        if run.workflow.trigger_subscriptions[0].sources[0].with_tx:
            assert run.trigger["tx"]["from"] == senders[run.trigger["tx_hash"]]
    followers = [log._replace(to=senders[log.id.split(":")[1]]) for log in transfers(world, "side")]
    pairs = [run.context["events"] for run in runs_of(world, "pair", "steps", "on_timeout")]
    assert {each["a"]["id"]: each["b"] and each["b"]["id"] for each in pairs} == paired(succeeded, followers, WITHIN)
    rows = [row for row in world.networks["main"].rows.values() if isinstance(row, Transaction)]
    stored = [(row.id, row.block_hash) for row in rows if (row.contract, row.name) == ("Token", "transaction")]
    assert sorted(stored) == sorted((call.id, call.hash) for call in tops)


async def simulate(seeds):
    for seed in seeds:
        world = SendingWorld(seed)
        try:
            await world.run()
            check(world)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.fixture(autouse=True)
def short_near_zone(monkeypatch):
    """So that blocks are also read by number, as in a backfill."""
    monkeypatch.setattr(reading, "NEAR_BLOCKS", DEEP + 2)


@pytest.mark.timeout(max(300, len(SEEDS)))
async def test_the_runs_equal_a_naive_reading_of_the_final_chains():
    await simulate(SEEDS)


@pytest.mark.parametrize(
    ("owner", "rule", "broken"),
    [
        (ledger, "substance_of", lambda event: event["args"]),
        (matcher.Matcher, "_read_again_for_tx", lambda self, subscription: None),
    ],
)
async def test_a_rule_broken_on_purpose_is_caught(monkeypatch, owner, rule, broken):
    monkeypatch.setattr(owner, rule, broken)
    with pytest.raises((AssertionError, KeyError)):
        await simulate(range(200))
