"""Whatever reorgs, crashes, resets, lost records and edits happen, the runs equal a naive reading of the final chains.

RFLOW_TEST_SEEDS=20000 runs more seeds, and RFLOW_TEST_FIRST_SEED says where they begin.
"""

import os
from collections import Counter, namedtuple

import pytest

from rflow.schemas.project.lists import ListHistory
from rflow.sinks.engine.rehearsals import Rehearsals
from rflow.streams.firings import ledger, throttle
from rflow.streams.matching import clock, cursors, holding, matcher, segments
from rflow.streams.operators.watermarks import Watermarks
from rflow.streams.triggers.silence.operator import SilenceOperator
from rflow.streams.triggers.window.blocks import logs_in
from rflow.streams.triggers.window.operator import WindowOperator
from tests.harness.alarms import silence_alarms, window_alarms
from tests.harness.fake_chain import TRANSFER
from tests.harness.indexing import OTHER_TOKEN, TOKEN
from tests.harness.models import paired, silences, throttled, windowed
from tests.harness.simulation import CHAIN_IDS, COOLDOWN, COUNT, DEEP, QUIET, WINDOW, WITHIN, World

FIRST = int(os.environ.get("RFLOW_TEST_FIRST_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("RFLOW_TEST_SEEDS", 100)))

Transfer = namedtuple("Transfer", "time network block index id hash to value")


def transfers(world, name, token=TOKEN):
    return [
        Transfer(
            block.header.timestamp,
            name,
            block.header.number,
            int(log.log_index, 16),
            f"{CHAIN_IDS[name]}:{log.transaction_hash}:{token}:{TRANSFER}:0",
            block.header.hash,
            log.topics[2],
            int(log.data, 16),
        )
        for block in world.networks[name].chain.blocks
        for log in block.logs()
        if log.address == token
    ]


def runs_of(world, workflow, *handlers):
    runs = world.memory.runs.values()
    return [run for run in runs if run.workflow.name == workflow and run.handler in (handlers or ["steps"])]


def check_deep(world, workflow, expected):
    """Exactly these, in this order, and a reorg never touches them."""
    runs = [run for run in runs_of(world, workflow) if run.trigger["phase"] == "confirmed"]
    assert [(run.trigger["id"], run.trigger["block_hash"]) for run in runs] == [(e.id, e.hash) for e in expected]
    assert not world.memory.orphaned & {run.key for run in runs}


def check_head(world, workflow, phase, expected):
    """Each canonical event has fired. A run is orphaned, with one `on_reorg`, unless it has its event's final block."""
    runs = {run.trigger["id"]: run for run in runs_of(world, workflow) if run.trigger["phase"] == phase}
    final, all_runs = {event.id: event for event in expected}, world.memory.runs
    assert final.keys() <= runs.keys()
    for name, run in runs.items():
        assert (f"reorg:{run.key}" in all_runs) == (run.key in world.memory.orphaned)
        if run.key not in world.memory.orphaned:
            assert (run.trigger["block_hash"], run.trigger["args"]["value"]) == (final[name].hash, final[name].value)
            assert f"return:{run.key}" not in all_runs
        elif name in final:
            assert f"return:{run.key}" in all_runs
    assert world.reorgs or not world.memory.orphaned


def check_pairs(world, workflow, starters, followers, exact):
    runs = runs_of(world, workflow, "steps", "on_timeout")
    events = [event for run in runs for event in run.context["events"].values() if event]
    assert max(Counter(event["id"] for event in events).values(), default=1) == 1
    final = {event.id: event.hash for event in (*starters, *followers)}
    live = [run.context["events"] for run in runs if run.key not in world.memory.orphaned]
    assert all(final[event["id"]] == event["block_hash"] for both in live for event in both.values() if event)
    assert {starter.id for starter in starters} <= {event["id"] for event in events}
    if exact:
        assert {both["a"]["id"]: both["b"] and both["b"]["id"] for both in live} == paired(starters, followers, WITHIN)


def check_waits(world, triggers, awaited):
    """A wait across networks pairs events as a correlation does. A run that nothing woke has timed out."""
    rehearsals, runs = Rehearsals(world.project, world.memory.parking, world.project.waits), runs_of(world, "waiting")
    for run in runs:
        rehearsals.add(run)
    rehearsals.settle()
    steps = {run.trigger["id"]: rehearsals[run.key].reports[0] for run in runs}
    woken = {name: step["output"] and step["output"]["id"] for name, step in steps.items()}
    assert woken == paired(triggers, awaited, WITHIN)
    assert all(step["status"] != "waiting" for step in steps.values())


def is_alarming(logs):
    return sum(log.value for log in logs) > 120 or min(log.value for log in logs) > 70


def as_topic(address):
    return "0x" + address[2:].zfill(64)


def check_alarms(world, main, side):
    """Without depth they equal the model only if there was no reorg. What a window holds always does."""
    blocks = {name: network.chain.blocks for name, network in world.networks.items()}
    end = min(each[-1 - DEEP].header.timestamp for each in blocks.values())
    tip = blocks["main"][-1].header
    both = sorted(main + side)

    def runs(workflow):
        return runs_of(world, workflow, "steps", "on_recover")

    assert window_alarms(runs("window"), as_topic) == windowed(both, WITHIN, is_alarming, end)
    assert window_alarms(runs("late_window"), as_topic) == windowed(main, WITHIN, is_alarming, end)
    assert silence_alarms(runs("silence")) == silences(both, QUIET, end)
    if not world.reorgs:
        expected = windowed(main, 3, is_alarming, tip.number, at=lambda event: event.block)
        assert window_alarms(runs("hasty_window"), as_topic) == expected
        assert window_alarms(runs("long_window"), as_topic) == windowed(both, 7 * 86400, is_alarming, end)
        assert silence_alarms(runs("hasty_silence")) == silences(main, QUIET, tip.timestamp)
    final = {event.id: event.hash for event in both}
    for workflow in ("hasty_window", "long_window"):
        for run in runs_of(world, workflow):
            is_exempt = run.key in world.memory.orphaned or run.key.endswith(":left")
            assert is_exempt or run.trigger["block_hash"] == final[run.trigger["id"]]
    assert len(runs("hasty_window")) == 2 * len(runs_of(world, "hasty_window")), "an alarm never ended"
    state = world.memory.operator_tables["operator_state"]
    rows = [row for name, row in state.items() if name.startswith("long_window:window:state:block:")]
    assert {log["id"]: log["block_hash"] for row in rows for log in logs_in(row["logs"])} == final
    assert state["long_window:window:state:summary"]["holds"].startswith(f"{len(both)} log")
    last_times = {event.to: event.time for event in main}
    keys = [row for name, row in state.items() if name.startswith("hasty_silence:silence:state:key:")]
    assert all("alarm" in row and row["since"] >= last_times.get(as_topic(row["key"]), 0) for row in keys)
    assert last_times.keys() <= {as_topic(row["key"]) for row in keys}


def check(world):
    main, side, other = transfers(world, "main"), transfers(world, "side"), transfers(world, "main", OTHER_TOKEN)
    firsts = Counter(run.key for run in world.claimed if run.parent is None)
    assert max(firsts.values(), default=1) == 1
    for name, expected in (("main", main + other), ("side", side)):
        stored = sorted((log.id, log.block_hash) for log in world.networks[name].rows.values())
        assert stored == sorted((event.id, event.hash) for event in expected)
    check_head(world, "head", "confirmed", [event for event in main + side if event.value % 2])
    check_head(world, "both", "unconfirmed", main)
    check_deep(world, "both", main)
    check_deep(world, "flaky", main)
    check_deep(world, "final", [event for event in main if 4 <= event.block <= 20])
    check_deep(world, "throttled", throttled(main, COUNT, WINDOW, COOLDOWN, lambda event: event.to))
    check_deep(world, "late", throttled(other, COUNT, WINDOW, COOLDOWN))
    for workflow in ("pair", "late_pair", "final_pair", "hasty_pair"):
        check_pairs(world, workflow, main, side, exact=workflow != "hasty_pair" or not world.reorgs)
    check_waits(world, main, side)
    check_alarms(world, main, side)
    check_deep(world, "listed", [event for event in main if str(event.value) in world.wanted.at("main", event.block)])
    assert not world.memory.operator_tables["composite_matches"] and not any(
        tables.held_events for tables in world.memory.matchers.values()
    )


async def simulate(seeds):
    for seed in seeds:
        world = World(seed)
        try:
            await world.run()
            check(world)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.timeout(max(300, len(SEEDS)))
async def test_the_runs_equal_a_naive_reading_of_the_final_chains():
    await simulate(SEEDS)


async def test_two_reorgs_do_not_take_a_key_back_to_a_silence_that_has_ended():
    await simulate([4961])


@pytest.mark.parametrize(
    ("owner", "rule", "broken"),
    [
        (clock.Clock, "last_block_at", lambda self, depth: self.block_number - (DEEP - 3 if depth else 0)),
        (holding.Holding, "drop_above", lambda self, block, only=None: None),
        (matcher.Matcher, "_canonical", lambda self, segment: segment),
        (cursors.Cursors, "_missing_out", lambda self, progress: ()),
        (segments.Framer, "_segment", lambda self, progress: segments.Segment(progress, self._logs)),
        (ledger.Ledger, "is_new", lambda self, subscription, output: True),
        (ledger.Ledger, "end_grace", lambda self, reached, only=None: None),
        (throttle, "_whole", lambda seconds: int(seconds) + 1),
        (ListHistory, "version_at", lambda self, at: self.version),
        (WindowOperator, "on_reorg", lambda self, reorg: None),
        (WindowOperator, "_restore_logs", lambda self: None),
        (WindowOperator, "_end_doubts", lambda self, reached: ()),
        (SilenceOperator, "on_event", lambda self, slot, event: ()),
        (Watermarks, "complete_before", lambda self: max(mark.block_timestamp for mark in self._watermarks.values())),
    ],
)
async def test_a_rule_broken_on_purpose_is_caught(monkeypatch, owner, rule, broken):
    monkeypatch.setattr(owner, rule, broken)
    with pytest.raises((AssertionError, KeyError)):
        await simulate(range(300))
