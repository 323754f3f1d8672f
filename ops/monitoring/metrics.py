"""Prometheus's view of the workers' counters and of the monitor's samples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rflow.ops.inspect.status.exports import ExportStatus
from rflow.ops.inspect.status.networks import NetworkStatus
from rflow.ops.inspect.status.runs import Counts
from rflow.ops.inspect.status.stalls import NetworkState, state_of_cursors
from rflow.ops.monitoring.monitor import Monitor
from rflow.runtime.metrics import LATENCY_BUCKETS_SECONDS, Series

Labels = tuple[tuple[str, str], ...]

NETWORK_GAUGES: dict[str, tuple[str, Callable[[NetworkStatus], float | None]]] = {
    "rflow_head_block": ("The node's head.", lambda status: status.head),
    "rflow_published_block": ("The last block on the log topic.", lambda status: status.published),
    "rflow_matched_block": ("The last block that the matcher has read.", lambda status: status.matched),
    "rflow_lag_blocks": ("Blocks that the slowest workflow has yet to see.", lambda status: status.lag_blocks),
    "rflow_lag_seconds": ("The age of the last block matched.", lambda status: status.lag_seconds),
    "rflow_network_halted": ("1 if the network needs a person.", lambda status: status.halted),
}
EXPORT_GAUGES: dict[str, tuple[str, Callable[[ExportStatus], float | None]]] = {
    "rflow_export_block": ("The last block that the export has written.", lambda status: status.written),
    "rflow_export_lag_blocks": ("Blocks that are deep enough and not read yet.", lambda status: status.lag_blocks),
}


@dataclass(frozen=True)
class _Families(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def exposition(monitor: Monitor, counts: Counts | None) -> bytes:
    families = [*_gauges(monitor), *_runs(monitor, counts), *counter_families(monitor.reports.counters)]
    return generate_latest(_Families(families))


def _gauges(monitor: Monitor) -> Iterator[Metric]:
    yield GaugeMetricFamily("rflow_ready", "1 if /readyz answers 200.", not monitor.problems)
    yield GaugeMetricFamily("rflow_healthy", "1 if /healthz answers 200.", not monitor.faults)
    began = {problem.name: problem.since.timestamp() for problem in monitor.account}
    yield _gauge("rflow_problem", "1 for each problem that /readyz names.", "problem", dict.fromkeys(began, 1))
    yield _gauge("rflow_problem_start_time_seconds", "When the problem began, in Unix time.", "problem", began)
    paused = GaugeMetricFamily("rflow_paused", "1 for each pause.", labels=["scope", "name"])
    for pause in monitor.pauses:
        paused.add_metric([pause.target.scope.value, pause.target.name], 1)
    yield paused
    for name, (purpose, read) in NETWORK_GAUGES.items():
        yield _gauge(name, purpose, "network", {status.name: read(status) for status in monitor.networks})
    settings = monitor.services.project.networks
    states = {each.name: state_of_cursors(each, settings[each.name], each.cursors)[0] for each in monitor.networks}
    stalled = {
        name: state in (NetworkState.STALLED, NetworkState.HALTED, NetworkState.STOPPED)
        for name, state in states.items()
    }
    yield _gauge("rflow_network_stalled", "1 if the network is not advancing.", "network", stalled)
    yield _gauge("rflow_consumer_lag", "Records after the topic's checkpoint.", "topic", monitor.consumer_lag)
    yield from _of_exports(monitor.exports)
    yield _assignments(monitor.reports.assigned)


def _of_exports(exports: list[ExportStatus]) -> Iterator[Metric]:
    for name, (purpose, read) in EXPORT_GAUGES.items():
        family = GaugeMetricFamily(name, purpose, labels=["export", "network"])
        for status in exports:
            if (value := read(status)) is not None:
                family.add_metric([status.export.name, status.network.name], value)
        yield family


def _assignments(assigned: Mapping[str, list[str]]) -> Metric:
    family = GaugeMetricFamily("rflow_assigned", "1 for each network of each worker.", labels=["worker", "network"])
    for worker, networks in assigned.items():
        for network in networks:
            family.add_metric([worker, network], 1)
    return family


def _gauge(name: str, purpose: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(name, purpose, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _runs(monitor: Monitor, counts: Counts | None) -> Iterator[Metric]:
    if counts is not None:
        family = GaugeMetricFamily("rflow_runs", "Runs in the journal.", labels=["workflow", "status"])
        for workflow in dict.fromkeys([*monitor.services.project.workflows, *counts]):
            for status, count in counts[workflow].items():
                family.add_metric([workflow, status], count)
        yield family


def counter_families(counters: Mapping[Series, float]) -> Iterator[Metric]:
    by_name: dict[str, dict[Labels, float]] = defaultdict(dict)
    for (name, labels), value in counters.items():
        by_name[name][labels] = value
    for name, values in sorted(by_name.items()):
        if name.endswith("_sum"):
            yield _histogram(base := name.removesuffix("_sum"), values, by_name[f"{base}_bucket"])
        elif not name.endswith("_bucket"):
            family = Metric(base := name.removesuffix("_total"), "Since this `rflow run` started.", "counter")
            for labels, value in values.items():
                family.add_sample(f"{base}_total", dict(labels), value)
            yield family


def _histogram(name: str, sums_ms: dict[Labels, float], buckets: dict[Labels, float]) -> Metric:
    family = Metric(name, "Since this `rflow run` started.", "histogram")
    for labels, sum_ms in sums_ms.items():
        totals = list(accumulate(buckets.get((*labels, ("le", str(bound))), 0) for bound in LATENCY_BUCKETS_SECONDS))
        for bound, total in zip(LATENCY_BUCKETS_SECONDS, totals, strict=True):
            family.add_sample(f"{name}_bucket", dict(labels, le=str(float(bound)).replace("inf", "+Inf")), total)
        family.add_sample(f"{name}_count", dict(labels), totals[-1])
        family.add_sample(f"{name}_sum", dict(labels), sum_ms / 1000)
    return family
