"""`rflow demo`: sets the stage, plays the scenes, checks the journal, and clears up."""

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Callable
from dataclasses import asdict
from threading import Event
from typing import Any, NoReturn

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rflow.errors import PermanentError, TransientError
from rflow.ops.demo.scenes import EXPECTED_RUNS, SCENES, Script, ScriptLine, Voice
from rflow.ops.demo.stage import USERS_SERVERS, DemoProject, open_stage
from rflow.ops.inspect.status.runs import Counts, count_runs
from rflow.ops.services import Services
from rflow.ops.stack import programs

Report = dict[str, Any]

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
READING_SECONDS = 3
TRAFFIC_SECONDS = 1
STYLES = {Voice.CHAIN: "", Voice.MESSAGE: "bold green", Voice.WHY: "cyan"}
EXAMPLE_SQL = "select count(*), sum(value) from rflow_indexer_rflow_idx_dusd.transfer"


def show(console: Console, publish: Callable[[Report], None], *, keep: bool) -> None:
    _install()
    stop = Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    try:
        _perform(console, publish, stop, keep=keep)
    except (PermanentError, TransientError, KeyboardInterrupt):
        if stop.is_set():  # Ctrl-C reaches the chains too, so a call to one may fail first
            raise KeyboardInterrupt from None
        raise
    console.print("Everything has been stopped and removed. `rflow init` starts a project of your own.")


def _install() -> None:
    """Installs the servers here, where the user sees the progress. In `rflow run` it would go to the log."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    for program in (programs.anvil, programs.postgres, programs.kafka_java):
        program()


def _perform(console: Console, publish: Callable[[Report], None], stop: Event, *, keep: bool) -> None:
    console.print("Starting two local chains, home and away, and `rflow run` with its own Kafka and Postgres.")
    with open_stage(stop) as stage:
        console.print(f"Project:   {stage.config}\nDashboard: {stage.dashboard}", soft_wrap=True)
        script = Script(stage)
        report: Report = {"scenes": [_play(console, stage, script, title) for title in SCENES]}
        report["runs"] = _summarize(console, stage)
        if not keep:
            return publish(report)
        commands = _commands(stage, script)
        publish(report | {"dashboard": stage.dashboard, "config": str(stage.config), "commands": commands})
        _stay(console, stage, commands, stop)


def _play(console: Console, stage: DemoProject, script: Script, title: str) -> Report:
    console.print(f"\n{list(SCENES).index(title) + 1}. {title}", style="bold")
    lines = []
    for line in SCENES[title](script):
        _print_line(console, line)
        lines.append(asdict(line))
    stage.pause(READING_SECONDS if console.is_terminal else 0)
    return {"title": title, "lines": lines}


def _print_line(console: Console, line: ScriptLine) -> None:
    if not console.is_terminal:
        return console.print(f"   {line.voice:5}  {line.text}", soft_wrap=True)
    row = Table.grid()
    row.add_column(width=10)
    row.add_column(overflow="fold")
    row.add_row(Text(f"   {line.voice}", "dim"), Text(line.text, STYLES[line.voice]))
    console.print(row)


def _summarize(console: Console, stage: DemoProject) -> Counts:
    runs = stage.until("every run to end", lambda: stage.ask(_ended_runs))
    console.print("\nThe journal", style="bold")
    for workflow, counts in sorted(runs.items()):
        console.print(f"   {workflow:6} " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    if runs != EXPECTED_RUNS:
        raise PermanentError(f"the journal should hold exactly these runs: {EXPECTED_RUNS}")
    console.print("Every expected run came once, and no other did.\n")
    return runs


async def _ended_runs(services: Services) -> Counts:
    """Counts the runs once all have ended. Until then the result is empty."""
    async with services.database.connection() as conn:
        counts = await count_runs(conn)
    if any(each["pending"] or each["running"] or each["waiting"] for each in counts.values()):
        return {}
    return {workflow: {status: n for status, n in each.items() if n} for workflow, each in counts.items()}


def _commands(stage: DemoProject, script: Script) -> list[str]:
    """Commands for the user's shell, which may lack rflow on its PATH and may name other servers."""
    program = ["rflow"] if shutil.which("rflow") else [sys.executable, "-m", "rflow"]
    unset = [word for name in USERS_SERVERS if name in os.environ for word in ("-u", name)]
    start = ["env", *unset, *program] if unset else program
    tails = (["ls"], ["runs"], ["why", script.whale_tx], ["query", EXAMPLE_SQL])
    return [shlex.join([*start, name, "-c", str(stage.config), *words]) for name, *words in tails]


def _stay(console: Console, stage: DemoProject, commands: list[str], stop: Event) -> None:
    console.print(f"The chains stay busy until Ctrl-C. Open {stage.dashboard}, or try:", soft_wrap=True)
    for command in commands:
        console.print(f"   {command}", soft_wrap=True)
    try:
        _keep_busy(stage)
    except (PermanentError, TransientError, KeyboardInterrupt):
        if not stop.is_set():
            raise
    console.print("\nStopping.")


def _keep_busy(stage: DemoProject) -> NoReturn:
    traffic = stage.world.traffic()
    while True:
        next(traffic)
        stage.pause(TRAFFIC_SECONDS)
