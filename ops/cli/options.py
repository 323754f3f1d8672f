"""What commands share: their options, and the way to a project and its servers."""

import os
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from rflow.errors import UserError
from rflow.ops import logs
from rflow.suggestions import did_you_mean

if TYPE_CHECKING:
    from rflow.ops.services import Services
    from rflow.schemas.project import Project

T = TypeVar("T")

DEFAULT_CONFIG = Path("rflow.yaml")


def _inherit_config(context: typer.Context, path: Path) -> Path:
    """Lets `-c` stand before a subcommand as well as after it."""
    if path != DEFAULT_CONFIG:
        context.meta["config"] = path
    return Path(context.meta.get("config", path))


Config = Annotated[
    Path, typer.Option("--config", "-c", metavar="PATH", help="The project file.", callback=_inherit_config)
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def group(*, no_args_is_help: bool = True) -> typer.Typer:
    """Makes a command group. Its help is plain text, because importing rich would make `--help` slow."""
    return typer.Typer(
        no_args_is_help=no_args_is_help,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        # A flag without a default would make typer import pydantic on the way to a command's help.
        context_settings={"help_option_names": ["-h", "--help"], "default_map": {"help": False}},
    )


def load(config: Path) -> "Project":
    """The checked project. From here on its secrets are kept out of the log."""
    from rflow.ops.cli.settings import adopt_settings
    from rflow.ops.kinds import load_project

    adopt_settings(config if config.is_dir() else config.parent)
    project = load_project(config, os.environ)
    logs.redact_with(project.redactor)
    return project


def with_services(project: "Project", work: Callable[["Services"], Awaitable[T]], *, kafka: bool = False) -> T:
    """`run_connected`, for the commands, which import it only when they need it."""
    from rflow.ops.services import run_connected

    return run_connected(project, work, kafka=kafka)


def choose(kind: str, value: str, choices: Collection[str]) -> str:
    """Returns `value` if it is one of the choices, and raises otherwise."""
    if value in choices:
        return value
    nearest = did_you_mean(value, choices, "'")
    raise UserError(f"there is no {kind} '{value}'.{nearest} Choices: {', '.join(choices) or 'none'}")


def choose_several(kind: str, values: list[str] | None, choices: Collection[str]) -> tuple[str, ...]:
    """Reads an option that is repeated or comma-separated. If it is left out, every choice is returned."""
    chosen = {choose(kind, part.strip(), choices) for value in values or () for part in value.split(",")}
    return tuple(choice for choice in choices if choice in chosen or not chosen)
