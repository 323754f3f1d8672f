"""Windows, silences and polls by key, as `rflow validate` and `rflow test` see them."""

import random
import textwrap
from types import SimpleNamespace

import pytest

from rflow.expr import Scope, compile_value
from rflow.ops.fixtures.suite import Suite
from rflow.schemas.project.loader import ProjectError
from rflow.streams.triggers.window.blocks import HeldLogs
from rflow.streams.triggers.window.totals import Aggregate, KeyWindow

A, B = "0x" + "a1" * 20, "0x" + "b2" * 20
PROJECT = """
name: t
networks: {{ main: {{ chain_id: 1, rpc: "http://127.0.0.1:1" }} }}
contracts: {{ Token: {{ abi: erc20, address: "0x{token}" }} }}
channels: {{ ops: {{ console: true }} }}
lists: {{ wallets: [{a}, {b}], live: {{ managed: true }} }}
workflows:
  w:
    trigger: {{ {trigger} }}
    steps: [{{ notify: {{ channel: ops, message: "on {says}" }} }}]
    on_recover: [{{ notify: {{ channel: ops, message: "off {says}" }} }}]
"""
EVENT = "event: { contract: Token, name: Transfer }"
BY_SENDER = f"{EVENT}, key: '${{{{ event.args.from }}}}'"
SUM = "values: { sent: { sum: '${{ event.args.value }}' } }"
DRAIN = f"window: {{ {BY_SENDER}, over: 1h, {SUM}, condition: '${{{{ window.sent > 10 }}}}' }}"


def sent(value, sender=A, tx=None):
    named = f", tx_hash: '0x{tx:064x}'" if tx else ""
    return f"{{ event: Transfer, args: {{ from: {sender}, value: {value} }}{named} }}"


@pytest.fixture
def play(tmp_path):
    """Returns the messages of a fixture's runs, with `!` before that of an orphaned one."""

    def run(trigger, says, *timeline, fixture=None):
        says = " ".join(f"${{{{ {each} }}}}" for each in says.split())
        (tmp_path / "rflow.yaml").write_text(PROJECT.format(trigger=trigger, says=says, token="11" * 20, a=A, b=B))
        (tmp_path / "f.yaml").write_text(textwrap.dedent(fixture or f"timeline: [{', '.join(timeline)}]"))
        result = Suite(tmp_path / "rflow.yaml", {}).run(tmp_path / "f.yaml", "w").result
        assert list(result.lines())
        told = ("!" * (run["status"] == "orphaned") + (run["error"] or run["messages"][0]) for run in result.runs)
        return [text.replace(A, "A").replace(B, "B") for text in told]

    return run


def test_a_key_fires_once_as_it_turns_true_and_recovers_with_no_further_log(play):
    timeline = [sent(6), sent(9, B), "{wait: 30m}", sent(5), sent(1), "{wait: 31m}", sent(5), "{wait: 2h}"]
    told = play(DRAIN, "window.key window.sent trigger.args.value", *timeline)
    assert told == ["on A 11 5", "off A 6 5", "on A 11 5", "off A 5 5"]


def test_sums_are_exact_and_a_log_may_fire_by_leaving(play):
    values = "values: { mean: { sum: '${{ event.args.value / 10 }}' }, low: { min: '${{ event.args.value }}' } }"
    trigger = f"window: {{ {EVENT}, blocks: 3, {values}, condition: '${{{{ window.low > 1 }}}}' }}"
    told = play(trigger, "window.mean window.low trigger.args.value", sent(1), sent(2), sent(2**200), "{mine: 5}")
    assert told == [f"on {(2**200 + 2) // 10}.{(2**200 + 2) % 10} 2 1", "off 0 null 1"]


def test_a_log_that_a_reorg_only_moves_keeps_its_alarm(play):
    timeline = [sent(6), sent(5, tx=1), "{reorg: 1}", sent(5, tx=1), "{mine: 9}"]
    assert play(DRAIN, "window.sent", *timeline) == ["on 11"]


def test_a_reorg_takes_a_contribution_back_and_orphans_its_run(play):
    timeline = [sent(6), sent(5), "{reorg: 1}", "{mine: 9}", sent(4), sent(1)]
    assert play(DRAIN, "window.sent", *timeline) == ["!on 11", "off 6", "on 11"]


def test_the_log_that_takes_an_orphans_place_fires(play):
    timeline = [sent(6), sent(5), "{reorg: 1}", sent(7), "{mine: 9}"]
    assert play(DRAIN, "window.sent", *timeline) == ["!on 11", "off 13", "on 13"]


def test_a_log_that_returns_late_or_changed_counts_and_the_next_one_fires(play):
    late = [sent(11, tx=1), "{reorg: 1}", "{mine: 9}", sent(11, tx=1), sent(1)]
    assert play(DRAIN, "window.sent", *late) == ["!on 11", "off 0", "on 12"]
    changed = [sent(11, tx=1), "{reorg: 1}", sent(12, tx=1), "{mine: 9}", sent(1)]
    assert play(DRAIN, "window.sent", *changed) == ["!on 11", "off 12", "on 13"]


def test_logs_that_left_in_orphaned_blocks_count_again():
    held = HeldLogs([], in_blocks=True)
    for number in (1, 2):
        held.add("k", (), {}, held.block_at("main", (number, 0, number), leaves_at=number + 3))
    assert [len(held.windows[name]) for name in held.drop_next()] == [1]
    assert held.take_back(SimpleNamespace(network="main", fork_block=3, fork_timestamp=3), now=3) == set()
    assert (held.windows["k"].values()["count"], held.next_leaving()) == (2, 4)


def test_an_error_fails_a_run_and_stops_nothing(play):
    trigger = DRAIN.replace("event.args.value }}", "60 // event.args.value }}")
    failed, fired = play(trigger, "window.sent", sent(0), sent(5))
    assert ("zero" in failed, fired) == (True, "on 12")


def test_silence_covers_keys_seen_and_listed_and_ends_with_the_next_log(play):
    trigger = f"silence: {{ {BY_SENDER}, for: 1h, keys: [{B.upper().replace('X', 'x')}] }}"
    timeline = [sent(1), "{wait: 50m}", sent(2), "{wait: 50m}", "{wait: 20m}", "{wait: 5h}", sent(3), sent(4, B)]
    told = play(trigger, "silence.key trigger.args.value", *timeline)
    assert told == ["on B null", "on A 2", "off A 3", "off B 4"]


def test_a_log_that_a_reorg_took_is_no_sign_of_life(play):
    timeline = [sent(1), "{wait: 50m}", sent(2), "{reorg: 1}", "{wait: 20m}"]
    assert play(f"silence: {{ {EVENT}, for: 1h }}", "trigger.args.value", *timeline) == ["on 1"]


def test_each_row_of_a_query_is_judged_apart_and_one_that_disappears_has_recovered(play):
    trigger = "query: { sql: select 1, every: 1m, key: who, condition: '${{ output.n > 5 }}' }"
    polls = ["[{who: a, n: 1}, {who: b, n: 9}]", "[{who: a, n: 7}, {who: b, n: 8}]", "[{who: a, n: 2}]", "[]"]
    told = play(
        trigger, "trigger.key trigger.args.output.n trigger.args.previous.n", *(f"{{poll: {p}}}" for p in polls)
    )
    assert told == ["on b 9 null", "on a 7 1", "off a 2 7", "off b 8 8"]


def test_each_item_of_a_read_is_judged_apart(play):
    each = "for_each: '${{ lists.wallets }}', balance: '${{ item }}'"
    trigger = f"read: {{ {each}, every: 1m, mode: changed, condition: '${{{{ output < default(previous, 0) }}}}' }}"
    polls = [f"{{poll: {{ {A}: {a}, {B}: {b} }} }}" for a, b in [(5, 5), (4, 6), (3, 6), (3, 6)]]
    assert play(trigger, "trigger.key trigger.args.output", *polls) == ["on A 4", "on A 3", "off A 3"]


def test_a_fixture_rehearses_the_steps_and_sets_a_list_that_changes(play):
    assert play(DRAIN, "window.sent", fixture=f"trigger: {{ args: {{ from: {A}, value: 7 }} }}") == ["on 7"]
    trigger = DRAIN.replace("name: Transfer", "name: Transfer, where: '${{ event.args.from in lists.live }}'")
    fixture = f"lists: {{ live: [{B}] }}\ntimeline: [{sent(20)}, {sent(30, B)}]"
    assert play(trigger, "window.key", fixture=fixture) == ["on B"]


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        (DRAIN.replace("over: 1h", "over: 1h, blocks: 2"), "takes only one of: over, blocks"),
        (DRAIN.replace("over: 1h,", ""), "needs one of: over, blocks"),
        (DRAIN.replace("window.sent", "window.snet"), "Did you mean `sent`"),
        (DRAIN.replace("sent: {", "count: {"), "always there"),
        (DRAIN.replace("event.args.value", "event.args.to"), "must be a number"),
        (DRAIN.replace("event.args.from", "trigger.args.from"), "here the log is `event`"),
        (f"silence: {{ {EVENT} }}", "for: is required"),
        (f"silence: {{ {EVENT}, for: 1h, keys: [a] }}", "needs `key`"),
        (f"silence: {{ {BY_SENDER}, for: 1h, keys: [0x12] }}", "is not an address"),
        (f"read: {{ for_each: [1], balance: {A}, every: 1m, condition: true }}", "reads the same for every item"),
        ("read: { for_each: [0x12], balance: '${{ item }}', every: 1m, condition: true }", "is not an address"),
    ],
)
def test_a_mistake_is_named(play, trigger, message):
    with pytest.raises(ProjectError, match=message):
        play(trigger, "run.key", "{wait: 1s}")


def test_a_keys_values_equal_a_recount_as_logs_come_and_go():
    rng = random.Random(1)
    functions = {"sum": sum, "min": min, "max": max, "distinct": lambda values: len(set(values))}
    unused = compile_value(1, Scope({}))
    window = KeyWindow("k", [Aggregate(name, name, unused) for name in (*functions, "first", "last")])
    held = []
    for number in range(2000):
        if held and rng.random() < 0.48:
            window.drop_oldest()
            del held[0]
        else:
            held.append(rng.choice([None, *range(6)]))
            window.add(([held[-1]] * 6, {}, (number, 0, number)))
        known = [value for value in held if value is not None]
        totals = {name: f(known) if known or name in ("sum", "distinct") else None for name, f in functions.items()}
        ends = {"first": held[0], "last": held[-1]} if held else {"first": None, "last": None}
        assert window.values() == {"key": "k", "count": len(held), **totals, **ends}
