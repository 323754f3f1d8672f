"""The `rflow` command.

Each name in `COMMANDS` is a module here whose `command` is a function or a `typer.Typer`. All of them are imported
for any `--help`, so they import the rest of rflow inside their functions.
"""

import gc
import logging
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from rflow.errors import RflowError, UserError
from rflow.ops import logs
from rflow.ops.cli.options import group

COMMANDS = (
    "demo",
    "init",
    "validate",
    "run",
    "reload",
    "ls",
    "runs",
    "pause",
    "resume",
    "lists",
    "tables",
    "query",
    "export",
    "test",
    "replay",
    "rewind",
    "recover",
    "why",
    "tail",
    "stack",
)
GC_THRESHOLDS = (100_000, 20, 20)  # imports and batches both allocate many objects and few cycles


def main() -> None:
    _restart_in_utf8()
    gc.set_threshold(*GC_THRESHOLDS)
    logs.configure()
    try:
        _app()(_command_first(sys.argv[1:]), prog_name="rflow")
    except RflowError as error:
        for line in logs.harmless(str(error)).split("\n"):
            print(f"error: {line}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        logging.getLogger("rflow").exception("rflow hit a bug")
        sys.exit(1)
    finally:
        _flush()
        gc.freeze()  # or Python would walk every object several times as it exits


def _restart_in_utf8() -> None:
    """Python decodes paths, arguments and variables by the locale, and can be told otherwise only as it starts."""
    if sys.getfilesystemencoding() != "utf-8":
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONUTF8": "1"})  # the variable is for child processes


def _command_first(words: list[str]) -> list[str]:
    """Accepts `-c PATH` before the command. As an option there, typer would import pydantic for every `--help`."""
    return [*words[2:3], *words[:2], *words[3:]] if words[:1] in (["-c"], ["--config"]) else words


def _flush() -> None:
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # Python would try again as it exits, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _app() -> typer.Typer:
    app = group()
    app.callback()(_root)
    for name in COMMANDS:
        command = import_module(f"{__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"rflow {version('rflow')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Run a workflow, exactly once, when something happens on an EVM chain.

    Example: rflow run -c treasury/rflow.yaml
    """
