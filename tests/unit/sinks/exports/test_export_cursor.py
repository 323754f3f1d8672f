"""What edits and reorgs do to an export's positions, and what its expressions and health say."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from rflow.ops.inspect.status.exports import ExportStatus
from rflow.ops.inspect.status.networks import NetworkStatus
from rflow.ops.inspect.status.problems import Reporter, problems_of_export
from rflow.runtime import health
from rflow.schemas.project.exports import event_label
from rflow.sinks.exports.checkpoint import ExportCheckpoint, checkpoint_of, inherited
from rflow.sinks.exports.cursor import ExportCursor
from rflow.sinks.exports.destination import LastRow
from rflow.sinks.exports.expressions import LogEvaluator
from rflow.sinks.exports.horizon import Fork, Horizon
from rflow.streams.matching.clock import Clock
from tests.harness.exported_logs import log_of, subscription_to
from tests.harness.project_files import load

ONE = subscription_to("event A(uint256 n)", confirmations=2)
TWO = subscription_to("event A(uint256 n)", "event B(uint256 n)", confirmations=2)
LABEL = event_label(ONE.sources[0])


def written(subscription=ONE, last_row=15):
    """From block 10 through block 20."""
    cursor = ExportCursor(subscription, ExportCheckpoint(reorg_generation=0), 10)
    cursor.adopt({LABEL: LastRow(last_row, "ours")} if last_row else {})
    cursor.checkpoint.events[LABEL].next_block = 21
    return cursor


@pytest.mark.parametrize(
    ("confirmations", "forks", "wrong_from", "refetched", "next_block"),
    [
        (2, [(20, {"later"})], None, None, 21),
        (2, [(15, {"later"})], None, None, 16),
        (2, [(14, {"ours"})], 15, None, 16),
        (2, [(12, {"ours"}), (14, {"ours"})], 13, None, 16),
        (2, [(12, {"of the branch before ours, as a restored database sees it"})], None, None, 16),
        (2, [(12, {"the newest blocks only"}, True)], 13, None, 16),
        (2, [(11, set())], None, 12, 16),
        (0, [(11, set())], 12, None, 16),
    ],
)
def test_only_a_reorg_of_written_rows_stops_an_export(confirmations, forks, wrong_from, refetched, next_block):
    cursor = written(replace(ONE, confirmations=confirmations))
    horizon = Horizon(Clock(30), [Fork(number, *fork) for number, fork in enumerate(forks, 1)])
    assert cursor.is_undercut(horizon) == (next_block < 21)
    assert cursor.apply_reorgs(horizon) == refetched
    assert (cursor.checkpoint.wrong_from, cursor.next_block) == (wrong_from, next_block)
    assert not cursor.is_undercut(horizon)


def test_a_rewind_keeps_rows_before_the_start_and_still_mends_a_reorg_that_forked_there():
    cursor = written()
    assert cursor.rewind_target(0) == 10
    cursor.apply_reorgs(Horizon(Clock(30), [Fork(1, 4, {"ours"})]))
    cursor.go_back(cursor.rewind_target(5))
    assert (cursor.checkpoint.wrong_from, cursor.next_block, cursor.last_row) == (None, 10, -1)


def test_a_latest_start_skips_nothing_after_the_rows_or_the_checkpoint_that_a_destination_has():
    seeded = ExportCursor(TWO, ExportCheckpoint(), 50)
    seeded.adopt({LABEL: LastRow(15, "ours")})
    restarted = ExportCursor(TWO, checkpoint_of(seeded.as_json()), 50)
    assert [position.next_block for position in restarted.checkpoint.events.values()] == [16, 16]
    renamed = ExportCursor(ONE, inherited([ExportCheckpoint(), written(last_row=None).checkpoint], {LABEL}), 50)
    renamed.adopt({})
    assert (renamed.next_block, renamed.rewind_target(0)) == (21, 10)
    assert inherited([written().checkpoint], {"another event of the same lake"}) == ExportCheckpoint()
    assert ExportCursor(replace(ONE, start=50), renamed.checkpoint, 50).next_block == 50


def test_a_topic_goes_on_when_a_contract_is_renamed_and_renamed_back_but_not_for_another_contract():
    def next_block_as(checkpoint, last_rows, **changes):
        cursor = ExportCursor(replace(ONE, sources=(replace(ONE.sources[0], **changes),)), checkpoint, 10)
        cursor.adopt(last_rows)
        cursor.follow_renames()
        return cursor.next_block

    checkpoint = written().checkpoint
    assert next_block_as(checkpoint, {LABEL: LastRow(24, "not in the checkpoint")}, contract="D") == 25
    assert list(checkpoint.events) == ["D.A(uint256)"]
    assert next_block_as(checkpoint, {"D.A(uint256)": LastRow(30, "")}, contract="C") == 31
    assert next_block_as(checkpoint, {}, contract="E", emitters=None) == 10


def test_a_lake_that_has_lost_its_last_rows_is_noticed():
    found = [{}, {LABEL: LastRow(14, "")}, {LABEL: LastRow(15, "ours")}]
    assert list(map(written().lacking_in, found)) == [[LABEL], [LABEL], []]


def test_a_renamed_export_stops_only_if_its_destinations_last_row_is_an_orphan():
    for orphaned, wrong_from in (("ours", 13), ("another", None)):
        cursor = written()
        cursor.checkpoint.reorg_generation = None
        cursor.apply_reorgs(Horizon(Clock(30), [Fork(1, 12, {orphaned}, True)]))
        assert cursor.checkpoint.wrong_from == wrong_from


def test_a_block_is_final_by_the_sinks_clock_and_never_above_a_fork_that_the_sink_has_yet_to_read():
    clock = Clock(30, finalized=12)
    assert Horizon(clock, []).last_final(ONE) == 28
    assert Horizon(clock, []).last_final(replace(ONE, end=20)) == 20
    assert Horizon(clock, []).last_final(replace(ONE, confirmations="finalized")) == 12
    assert Horizon(clock, [Fork(1, 25, set())]).last_final(ONE) == 25


def test_an_added_event_begins_at_the_start_and_a_lower_start_counts_only_while_there_are_no_rows():
    grown = ExportCursor(TWO, written().checkpoint, 10)
    assert (grown.next_block, grown.checkpoint.events[LABEL].next_block) == (10, 21)
    for last_row, expected in ((15, (10, 21)), (None, (5, 5))):
        lowered = ExportCursor(ONE, written(last_row=last_row).checkpoint, 5)
        lowered.adopt({})
        assert (lowered.first_block, lowered.next_block) == expected
    assert ExportCursor(ONE, written().checkpoint, 40).next_block == 40


def test_a_filter_that_fails_on_a_log_keeps_it_and_is_a_problem():
    where = 'where: "${{ 10 / event.args.value > 1 }}"'
    export = load(f"exports: {{out: {{events: USDC.Transfer, topic: t, {where}}}}}").exports["out"]
    evaluator = LogEvaluator(export.subscriptions[0], "where", export.where, "it is exported")
    logs = [log_of(export.sources[0], 1, value=value) for value in ("1", "20", "0")]
    assert [evaluator.value(log, otherwise=True) for log in logs] == [True, False, True]
    assert logs[2].id in health.problems["export/eth/out/where"]


@pytest.mark.parametrize(
    ("read", "idle_seconds", "running_seconds", "stalled"),
    [(50, 200, 900, True), (None, 200, 900, True), (50, 60, 900, False), (50, 200, 60, False), (98, 200, 900, False)],
)
def test_an_export_that_has_work_and_does_not_move_is_a_problem(read, idle_seconds, running_seconds, stalled):
    export = load("exports: {out: {events: USDC.Transfer, topic: t, confirmations: 2}}").exports["out"]
    now = datetime.now(UTC)
    network = NetworkStatus("eth", now, matched=100)
    status = ExportStatus(export, export.on("eth"), network, read=read, moved_at=now - timedelta(seconds=idle_seconds))
    sinks = Reporter("id", ["sinks"], [], now - timedelta(seconds=running_seconds), now, 0, False)
    assert [problem.name for problem in problems_of_export(status, [sinks])] == ["export/eth/out"] * stalled
