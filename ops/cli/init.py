import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rflow.errors import UserError
from rflow.ops.cli.options import Json, choose
from rflow.ops.logs import harmless

if TYPE_CHECKING:
    from rflow.ops.init.chains import NamedChain
    from rflow.ops.init.starters import Starter

TEMPLATES = ("whale", "admin")


def command(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to put it.")] = Path(),
    address: Annotated[
        str | None, typer.Option(metavar="0x...", help="Watch this contract, with its ABI from Sourcify or Etherscan.")
    ] = None,
    chain: Annotated[str, typer.Option(metavar="NAME|ID", help="Such as base, arbitrum or 137.")] = "ethereum",
    rpc: Annotated[str | None, typer.Option(metavar="URL", help="The chain's node. It is saved in .env.")] = None,
    name: Annotated[str | None, typer.Option(help="The project's name. Default: the folder's.")] = None,
    template: Annotated[
        str | None, typer.Option(metavar="NAME", help="whale, or admin for changes of owners, roles and code.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a working project: an alert on large USDC transfers, or on a contract of your choice.

    Example: rflow init treasury --chain base --rpc https://node.example.org
    """
    from rflow.ops.cli.output import print_json
    from rflow.ops.cli.settings import adopt_settings
    from rflow.ops.init import ADDITIONS, PROJECT_FILE, project_files, refuse_existing, write_project
    from rflow.ops.init.chains import chain_named
    from rflow.schemas.project.loader import values

    adopt_settings(folder)
    network = chain_named(chain)
    name = _checked("--name", name, values.name) or _name_of(folder)
    rpc = _checked("--rpc", rpc, values.url)
    address = _checked("--address", address, values.address)
    refuse_existing(folder, [PROJECT_FILE])
    starter, notes = _starter(network, address, template and choose("template", template.lower(), TEMPLATES))
    outcome = write_project(folder, project_files(name, network, starter, rpc))
    notes += [f"{path} was there and is unchanged: {ADDITIONS[path]}." for path in outcome.kept]
    commands = _next_commands(folder, starter, network, has_node=bool(rpc or os.environ.get("RPC_URL")))
    if as_json:
        return print_json({"folder": folder, "created": outcome.created, "notes": notes, "next": commands})
    lines = [f"Created in {folder.resolve()}:", *(f"  {path}" for path in outcome.created), *notes]
    print(harmless("\n".join([*lines, "", "Next:", *(f"  {each}" for each in commands)])))


def _checked(option: str, text: str | None, parse: Callable[[str], str]) -> str | None:
    from rflow.schemas.project.loader.values import Expected

    try:
        return None if text is None else parse(text)
    except Expected as expected:  # a URL is not repeated, since it may hold a key
        raise UserError(f"{option} must be {expected}" + ("" if option == "--rpc" else f", not '{text}'")) from None


def _name_of(folder: Path) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", folder.resolve().name.lower()))[:60] or "project"


def _starter(chain: "NamedChain", address: str | None, template: str | None) -> tuple["Starter", list[str]]:
    from rflow.ops.init.explorers import explorers_from
    from rflow.ops.init.proxies import fetch_abi
    from rflow.ops.init.starters import admin_alerts, event_alert, whale_alert

    address = address and "0x" + address[2:]
    if template == "admin":
        return admin_alerts(chain, address), []
    if address is None:
        return whale_alert(chain), []
    if template:
        raise UserError("--template whale watches USDC, and takes no --address")
    fetched = fetch_abi(explorers_from(os.environ), chain.id, address)
    notes = [f"It is a proxy: the ABI includes that of {each}." for each in fetched.implementations]
    return event_alert(chain, address, fetched), notes + [f"warning: {warning}" for warning in fetched.warnings]


def _next_commands(folder: Path, starter: "Starter", chain: "NamedChain", *, has_node: bool) -> list[str]:
    commands = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    commands.append(f"rflow test {starter.workflow} --fixture {starter.fixture_path}")
    if not has_node:
        commands.append(f"export RPC_URL=https://YOUR_{chain.name.upper().replace('-', '_')}_NODE")
    return [*commands, "rflow run"]
