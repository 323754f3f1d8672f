import logging
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rflow.errors import UserError
from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json, choose, load, with_services

if TYPE_CHECKING:
    from rflow.ops.services import Services


def command(
    network: Annotated[str, typer.Option(metavar="NAME", help="The network to read again.")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    to_block: Annotated[int | None, typer.Option(metavar="B", min=0, help="The first block to read again.")] = None,
    to_earliest: Annotated[bool, typer.Option("--to-earliest", help="All that there is.")] = False,
    from_node: Annotated[
        bool, typer.Option("--from-node", help="Refill from the node what the topic has lost.")
    ] = False,
    refetch: Annotated[
        bool,
        typer.Option("--refetch", help="Take the blocks back as a reorg would, after a deep one or a chain reset."),
    ] = False,
    export: Annotated[
        str | None, typer.Option(metavar="NAME", help="Instead, write this export's blocks again.")
    ] = None,
) -> None:
    """Read a network's logs again. Nothing fires twice.

    Dropped event tables are rebuilt, and a widened filter picks up what it had missed.

    Example: rflow rewind --network ethereum --to-block 19000000
    """
    from rflow.ops.cli.output import print_json

    if to_earliest == (to_block is not None):
        raise UserError("give either --to-block or --to-earliest")
    if refetch and (from_node or to_block is None):
        raise UserError("--refetch takes --to-block, and no --from-node")
    if export is not None and (refetch or from_node):
        raise UserError("--export takes neither --refetch nor --from-node; it fetches what it lacks by itself")
    project = load(config)
    choose("network", network, project.subscribed_networks)
    since = "its earliest block" if to_block is None else f"block {to_block}"
    if export is not None:
        choose("export", export, [name for name, each in project.exports.items() if each.on(network)])
        with_services(project, lambda services: _redo(services, export, network, to_block))
        if as_json:
            return print_json({"network": network, "to_block": to_block, "export": export})
        return print(f"export {export} will write {network} again from {since}, in `rflow run`.")
    work = _refetch if refetch else _refill if from_node else _rewind
    done = with_services(project, lambda services: work(services, network, to_block), kafka=True)
    if as_json:
        return print_json({"network": network, "to_block": to_block, **done})
    print(f"{network} will be read again from {since}, from the {done['source']}, by `rflow run`.")


async def _rewind(services: "Services", network: str, block: int | None) -> dict[str, Any]:
    from rflow.ops.inspect.history.rewind import describe_loss, rewind

    rewound = await rewind(services, network, block)
    if rewound.lost:
        logging.getLogger("rflow").warning("%s", describe_loss(network, rewound.lost))
    return {"source": "topic", "offsets": rewound.offsets, "lost_blocks": rewound.lost}


async def _redo(services: "Services", export: str, network: str, block: int | None) -> None:
    from rflow.ops.inspect.history.rewind import redo_export

    await redo_export(services, services.project.exports[export], network, block)


async def _refill(services: "Services", network: str, block: int | None) -> dict[str, Any]:
    from rflow.ops.inspect.history.rewind import refill

    await refill(services, network, block)
    return {"source": "node"}


async def _refetch(services: "Services", network: str, block: int | None) -> dict[str, Any]:
    from rflow.clients.rpc import Rpc
    from rflow.indexer.rewind import refetch

    async with Rpc(settings := services.project.networks[network]) as rpc:
        await refetch(services.database, rpc, settings, block or 0)
    return {"source": "node"}
