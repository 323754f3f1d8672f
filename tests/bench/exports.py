"""The backfill with an export beside it, and the memory of everything that copies rows out."""

from collections.abc import Iterator
from functools import partial

from tests.bench.jobs import Usage
from tests.bench.replay_node import ReplayNode
from tests.bench.throughput import BACKFILL_LAPS, in_turns, run_backfill
from tests.bench.trials import RFLOW, Rig, Trial, expect
from tests.bench.workload import TOKENS, Json, Workload
from tests.harness.exports import lake_files, lake_rows, topic_messages

EVENTS = [f"{token}.Transfer" for token in TOKENS]
EVERY_ROW = " UNION ALL ".join(f"SELECT * FROM rflow_indexer_rflow_idx_{token.lower()}.transfer" for token in TOKENS)
COPIES = {
    "rflow export": ["export", *EVENTS, "--out", "copy"],
    "rflow query --json": ["query", "--json", "--timeout", "1800", EVERY_ROW],
    "rflow query --csv": ["query", "--csv", "--timeout", "1800", EVERY_ROW],
}


def export_backfill(rig: Rig) -> Iterator[str]:
    workload = Workload(rig.scaled(BACKFILL_LAPS))
    with workload.node() as node:
        sides = {"no export": partial(run_backfill, rig, node, workload)}
        sides |= {kind: partial(_run, rig, node, workload, kind) for kind in ("parquet", "topic")}
        medians = yield from in_turns(rig, sides, workload)
    for kind, target in (("parquet", " (target: at least 0.7)"), ("topic", "")):
        ratio = medians["no export"].seconds / medians[kind].seconds
        yield f"rate with a {kind} export / with none: {ratio:.2f}{target}"


def export_memory(rig: Rig) -> Iterator[str]:
    """Peak resident memory of the process that does the copying, for a tenth of the logs and for all."""
    peaks: list[dict[str, float]] = []
    for laps in (BACKFILL_LAPS / 10, BACKFILL_LAPS):
        workload = Workload(rig.scaled(int(laps)))
        with workload.node() as node, rig.trial() as trial:
            peaks.append({"the exports' worker": _export(trial, node, workload, "parquet").peak_resident["exports"]})
            files = lake_files(trial.folder / "lake")
            yield f"{workload.logs:,} logs: {len(files)} files, {sum(f.stat().st_size for f in files) / 1e6:.1f} MB"
            for name, words in COPIES.items():
                env = {"RFLOW_DATABASE_URL": trial.database_url}
                with trial.start([RFLOW, *words], [name], node.process.pid, **env) as job:
                    usage = job.finish()
                peaks[-1][name] = usage.peak_resident[name]
                yield f"{name}: {usage.seconds:.1f} s"
            _check_lake(trial, "copy", workload)
    for name, few in peaks[0].items():
        yield f"{name}: {few:.0f} MB, and {peaks[1][name]:.0f} MB for ten times the rows (target: no more)"


def _run(rig: Rig, node: ReplayNode, workload: Workload, kind: str) -> Usage:
    with rig.trial() as trial:
        return _export(trial, node, workload, kind)


def _export(trial: Trial, node: ReplayNode, workload: Workload, kind: str) -> Usage:
    place = "lake" if kind == "parquet" else f"{trial.name}-final"
    export: Json = {"events": EVENTS, kind: place, "confirmations": 12, **workload.blocks}
    with trial.rflow(workload.backfill(node) | {"exports": {"all": export}}, node.process.pid) as job:
        usage = job.finish()
    if kind == "parquet":
        _check_lake(trial, place, workload)
    else:
        expect("records", len(topic_messages(trial.rig.bootstrap, place)), workload.logs)
    return usage


def _check_lake(trial: Trial, folder: str, workload: Workload) -> None:
    [(count, value)] = lake_rows(trial.folder / folder, "count(*), sum(value::BIGNUM)")
    expect("rows in the lake", count, workload.logs)
    expect("as the sum of the lake's values", int(value), workload.value)
