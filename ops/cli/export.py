import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rflow.errors import UserError
from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json, choose, choose_several, load, with_services

if TYPE_CHECKING:
    from rflow.ops.services import Services
    from rflow.schemas.project import Project
    from rflow.schemas.project.exports import Lake
    from rflow.schemas.project.subscriptions import Source

Wanted = list[tuple["Source", str]]  # with the network


def command(
    events: Annotated[list[str] | None, typer.Argument(metavar="CONTRACT.EVENT...", help="The events.")] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="A folder, or s3://BUCKET/PREFIX.")] = None,
    network: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these networks.")] = None,
    from_block: Annotated[int, typer.Option(metavar="B", min=0, max=2**62, help="The first block.")] = 0,
    to_block: Annotated[int | None, typer.Option(metavar="B", min=0, max=2**62, help="The last block.")] = None,
    schema: Annotated[
        str | None, typer.Option(metavar="EXPORT", help="Instead, print the JSON Schema of a topic export's records.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Write event tables as Parquet files, once, with every amount exact.

    Example: rflow export USDC.Transfer --out lake
    """
    from rflow.ops.cli.output import print_json, print_table

    if (schema is None) != bool(events and out is not None) or (schema is not None and (events or out)):
        raise UserError("give events and --out, as in `rflow export USDC.Transfer --out lake`, or else only --schema")
    if to_block is not None and to_block < from_block:
        raise UserError(f"--to-block {to_block} is before --from-block {from_block}")
    project = load(config)
    if schema is not None:
        return print_json(_schema(project, schema))
    networks = choose_several("network", network, project.networks)
    wanted = list(dict.fromkeys(pair for name in events or () for pair in _sources(project, name, networks)))
    lake = _lake(project, out or "", wanted)
    written = with_services(project, lambda services: _write(services, lake, wanted, from_block, to_block))
    if as_json:
        return print_json(written)
    print_table(["EVENT", "NETWORK", "ROWS", "FOLDER"], (list(row.values()) for row in written))


def _schema(project: "Project", name: str) -> object:
    from rflow.schemas.export_records import record_schema
    from rflow.schemas.project.exports import FinalTopic

    topics = {name: each for name, each in project.exports.items() if isinstance(each.destination, FinalTopic)}
    return record_schema(name, topics[choose("topic export", name, topics)].sources)


def _sources(project: "Project", name: str, networks: tuple[str, ...]) -> Wanted:
    """The name may be that of the event's folder, which is how calls are named: USDT.transfer_calls."""
    from rflow.schemas.project.exports import folder_name, split_event_name
    from rflow.schemas.project.subscriptions import Source

    contract, event_name = split_event_name(name)
    own = [(each.event, net) for net in networks for each in project.sources_on(net) if each.contract == contract]
    if not (found := [(event, network) for event, network in own if folder_name(event) == event_name]):
        named = project.contracts[choose("contract", contract, project.contracts)].abi.event(event_name)
        found = [(event, network) for event, network in own if event == named]
    if not found:
        raise UserError(f"{name} is not indexed on {', '.join(networks)}: name it in the contract's `index_events`")
    return [(Source(contract, event, None), network) for event, network in found]  # a table has all its addresses


def _lake(project: "Project", out: str, wanted: Wanted) -> "Lake":
    from importlib.util import find_spec

    from rflow.ops import logs
    from rflow.schemas.project.exports import Lake, event_label
    from rflow.schemas.project.loader.exports import NEEDS_PYARROW, lake_at
    from rflow.schemas.project.loader.project import read_dotenv

    if not find_spec("pyarrow"):
        raise UserError(NEEDS_PYARROW)
    try:
        lake = lake_at(out, Path.cwd(), {**read_dotenv(project.path.parent / ".env"), **os.environ})
    except UserError as mistake:
        raise UserError(f"--out {mistake}") from None
    logs.redact_with(project.redactor.including(lake.s3.secrets if lake.s3 else []))
    for export in project.exports.values():
        place = export.destination
        own = {(event_label(source), each.network) for each in export.subscriptions for source in each.sources}
        shared = any((event_label(source), network) in own for source, network in wanted)
        if shared and isinstance(place, Lake) and _same(place.location, lake.location):
            raise UserError(f"the export {export.name} writes these events to {out}; choose another folder")
    return lake


def _same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


async def _write(
    services: "Services", lake: "Lake", wanted: Wanted, first: int, last: int | None
) -> list[dict[str, object]]:
    from rflow.sinks.exports.lake.folder import folder_of
    from rflow.sinks.exports.lake.from_tables import write_table

    async with services.database.connection() as conn:
        return [
            {
                "event": f"{source.contract}.{source.event.name}",
                "network": network,
                "rows": await write_table(conn, lake, source, network, first, last),
                "folder": f"{lake.written}/{folder_of(source, network)}",
            }
            for source, network in wanted
        ]
