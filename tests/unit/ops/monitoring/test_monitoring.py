from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from rflow.errors import UserError
from rflow.ops.inspect.status.networks import CursorStatus, NetworkStatus
from rflow.ops.inspect.status.stalls import NetworkState, stall_reason, state_of
from rflow.ops.monitoring.address import DEFAULT_PORT, listen_address
from rflow.ops.monitoring.metrics import counter_families
from rflow.ops.monitoring.monitor import STUCK_SECONDS, Standstills
from rflow.ops.monitoring.progress import Backfill
from rflow.ops.monitoring.reports import WorkerReport, WorkerReports
from rflow.runtime import health, metrics
from rflow.schemas.project import Network, Stall
from rflow.schemas.project.subscriptions import Purpose, Subscription

NOW = datetime(2026, 1, 1, tzinfo=UTC)
LONG_AGO = NOW - timedelta(minutes=10)
NETWORK = Network("main", 1, ("http://node",), stall=Stall(120, "pager"))
SUBSCRIPTION = Subscription(Purpose.DIRECT, "whale", "main", (), kind="event", confirmations="finalized")
LIVE = NetworkStatus(
    "main",
    NOW,
    (CursorStatus(SUBSCRIPTION, 0, 1000),),
    **dict.fromkeys(["head", "published", "matched", "tag_head"], 1000),
    **dict.fromkeys(["tried_at", "moved_at", "matched_at", "tag_moved_at"], NOW),
    leased=True,
    finalized=920,
    tag_block=920,
)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"moved_at": LONG_AGO, "problem": "the node is away"}, "the node is away"),
        ({"moved_at": LONG_AGO}, "head has stayed at block 1000"),
        ({"moved_at": LONG_AGO, "head": 2000}, "the indexer is not advancing"),
        ({"moved_at": LONG_AGO, "leased": False}, "no indexer is running"),
        ({"matched": 900, "matched_at": LONG_AGO}, "the matcher is not reading"),
        ({"tag_moved_at": LONG_AGO, "head": 1081}, "finalized block is stuck at 920"),
        ({"halted": True, "problem": "too deep"}, "too deep"),
    ],
)
def test_a_stall_says_why(changes, reason):
    assert reason in stall_reason(replace(LIVE, **changes), NETWORK)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"problem": "the node is away"}, id="an outage shorter than `after`"),
        pytest.param({"tag_moved_at": LONG_AGO, "head": 1050}, id="a tag between two of its usual steps"),
        pytest.param({"matched": 900}, id="a matcher that is behind but moving"),
        pytest.param(
            {"moved_at": LONG_AGO, "cursors": (CursorStatus(SUBSCRIPTION, 0, 9, True),)}, id="a finished network"
        ),
    ],
)
def test_what_is_no_stall(changes):
    assert stall_reason(replace(LIVE, **changes), NETWORK) is None


@pytest.mark.parametrize(
    ("changes", "lag", "state"),
    [
        ({}, 0, NetworkState.LIVE),
        ({}, 500, NetworkState.CATCHING_UP),
        ({"leased": False}, 0, NetworkState.STOPPED),
        ({"leased": False, "problem": "away"}, 0, NetworkState.STALLED),
        ({"leased": False, "problem": "away", "tried_at": LONG_AGO}, 0, NetworkState.STOPPED),
        ({"leased": False, "tried_at": None}, None, NetworkState.NOT_STARTED),
    ],
)
def test_the_state_that_ls_shows(changes, lag, state):
    assert state_of(replace(LIVE, **changes), NETWORK, lag)[0] is state


def test_lag_counts_from_a_subscriptions_start_to_its_end():
    assert LIVE.lag_of(CursorStatus(replace(SUBSCRIPTION, end=600), start=501)) == 100
    assert LIVE.lag_of(CursorStatus(SUBSCRIPTION, start=501, block_number=900)) == 100
    assert LIVE.lag_of(CursorStatus(SUBSCRIPTION, start=5000)) == 0


def test_only_a_checkpoint_that_stands_still_with_lag_is_stuck():
    standstills = Standstills()
    standstills.note({"stuck": 5, "moving": 5, "drained": 5}, now=0)
    standstills.note({"stuck": 5, "moving": 6, "woken": 5}, now=STUCK_SECONDS)
    assert standstills.stuck(STUCK_SECONDS + 1) == ["stuck"]


def test_counters_do_not_fall_when_a_worker_is_replaced():
    series, reports = ("calls_total", (("network", "main"),)), WorkerReports(["indexer"])
    reports.received("indexer", WorkerReport.decode(WorkerReport([(series, 5)], started={"a": True}).encode()))
    assert reports.all_started.is_set()
    reports.lost("indexer", "it died")
    assert not reports.all_started.is_set()
    reports.received("indexer", WorkerReport([(series, 2)]))
    assert reports.counters[series] == 7


def test_a_worker_that_keeps_dying_stays_a_problem_between_its_deaths(monkeypatch):
    monkeypatch.setattr(health, "problems", {})
    reports, seen = WorkerReports(["runner"]), []
    for _ in range(3):
        reports.lost("runner", "the runner worker was killed")
        reports.received("runner", WorkerReport())
        seen.append(reports.problems)
    assert seen == [{}, {}, {"runner worker": "the runner worker was killed, and keeps dying"}]


def test_a_histogram_is_cumulative_and_in_seconds(monkeypatch):
    monkeypatch.setattr(metrics, "counters", type(metrics.counters)())
    for seconds in (0.07, 0.9, 1000):
        metrics.observe("wait_seconds", seconds)
    (family,) = counter_families(metrics.counters)
    values = {sample.labels.get("le", sample.name): sample.value for sample in family.samples}
    assert [values[bound] for bound in ("0.05", "0.1", "1.0", "300.0", "+Inf")] == [0, 1, 2, 2, 3]
    assert (values["wait_seconds_count"], values["wait_seconds_sum"]) == (3, 1000.97)


def test_a_backfill_gives_its_rate_and_the_time_left():
    backfill = Backfill("main")
    backfill.note(0, 10_000)
    backfill.note(10, 7_500)
    assert str(backfill) == "25%, 7,500 blocks to go, 250 blocks/s, 0:00:30 left"


@pytest.mark.parametrize(
    ("option", "place"),
    [(None, ("127.0.0.1", DEFAULT_PORT)), ("9000", ("127.0.0.1", 9000)), ("[::1]:80", ("::1", 80))],
)
def test_an_address_as_users_type_it(option, place):
    address = listen_address(option, {})
    assert (address.host, address.port) == place


@pytest.mark.parametrize(
    ("option", "message"), [("0.0.0.0:80", "RFLOW_HTTP_TOKEN"), ("localhost", "HOST:PORT"), (":99999", "HOST:PORT")]
)
def test_an_address_that_is_refused(option, message):
    with pytest.raises(UserError, match=message):
        listen_address(option, {})
