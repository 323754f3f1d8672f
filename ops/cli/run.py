from typing import Annotated

import typer

from rflow.ops.cli.options import DEFAULT_CONFIG, Config, choose_several, load


def command(
    config: Config = DEFAULT_CONFIG,
    role: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Only these of indexer, sinks, streams and runner.")
    ] = None,
    network: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these networks.")] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Spread the work over N indexer and N sink processes. One per core, up to 8."
        ),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT|off", help="Where to serve health, metrics and the dashboard."),
    ] = None,
    allow_past_payments: Annotated[
        bool, typer.Option("--allow-past-payments", help="Let workflows pay for past events, held ones included.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Reload whenever a file of the project is saved.")] = False,
) -> None:
    """Watch the chains and run the workflows.

    It runs until it is stopped or, if every trigger and export has an end_block, until all is done.

    Example: rflow run --role indexer,sinks --network ethereum
    """
    import os
    import signal

    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # until the supervisor has something to stop
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until it has something to reload
    from rflow.ops.monitoring.address import listen_address
    from rflow.ops.supervisor import supervise
    from rflow.ops.supervisor.worker_spec import Role, RunOptions, default_workers

    roles = frozenset(map(Role, choose_several("role", role, list(Role))))
    project = load(config)
    address = listen_address(http, os.environ)  # after `load`, which brings the token from .env
    networks = choose_several("network", network, project.networks) if network else None
    supervise(project, RunOptions(roles, networks, workers or default_workers(), allow_past_payments, watch), address)
