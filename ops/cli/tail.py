from typing import TYPE_CHECKING, Annotated, Any

import typer

from rflow.ops.cli.options import DEFAULT_CONFIG, Config, choose, choose_several, load, with_services

if TYPE_CHECKING:
    from rflow.ops.services import Services


def command(
    what: Annotated[str, typer.Argument(metavar="[logs|runs]", show_default=False)] = "logs",
    config: Config = DEFAULT_CONFIG,
    as_json: Annotated[bool, typer.Option("--json", help="Print each record as a line of JSON.")] = False,
    network: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these networks' logs.")] = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin at the oldest record kept.")] = False,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many.")] = None,
) -> None:
    """Follow decoded logs and transactions, or runs as they are claimed.

    Example: rflow tail logs --network ethereum
    """
    import json
    from contextlib import aclosing

    from rflow.ops.inspect.history.tail import follow

    project = load(config)
    runs = choose("stream", what.lower(), ("logs", "runs")) == "runs"
    networks = choose_several("network", network, project.networks)

    async def work(services: "Services") -> None:
        kafka = services.kafka
        printed = 0
        await kafka.create_topics(networks)
        topics = [kafka.topics.runs] if runs else [kafka.topics.logs(name) for name in networks]
        async with aclosing(follow(kafka, topics, from_start=from_start)) as records:
            async for record in records:
                print(json.dumps(record) if as_json else _line(record), flush=True)
                if (printed := printed + 1) == limit:
                    return

    with_services(project, work, kafka=True)


def _line(record: dict[str, Any]) -> str:
    from rflow.ops.cli.output import cell

    match record["type"]:
        case "run":
            return cell(f"{record['workflow']}  {record['key']}")
        case "reorg":
            return cell(f"{record['network']}  reorg: {record['depth']} blocks above {record['fork_block']} taken back")
    own = [(name, record[name]) for name in ("from", "to", "value", "status") if name in record]
    args = " ".join(f"{name}={cell(value)}" for name, value in (*own, *record.get("args", {}).items()))
    place = f"{record['network']} {record['block_number']}  {record['contract']}.{record['name']}"
    return cell(f"{place}  {args or record.get('flaw', '')}  {record['tx_hash']}")
