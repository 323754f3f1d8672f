from typing import Annotated

import typer

from rflow.ops.cli.options import Json


def command(
    keep: Annotated[bool, typer.Option("--keep", help="Stay up afterwards, with traffic, until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    """Watch workflows fire on two local chains, with nothing to configure.

    It works in a temporary folder, with a Kafka and a Postgres of its own. It exits 1 if an expected run does not come.

    Example: rflow demo --keep
    """
    import sys

    from rich.console import Console

    from rflow.ops.cli.output import print_json
    from rflow.ops.demo.show import Report, show

    def publish(report: Report) -> None:
        if as_json:
            print_json(report)
            sys.stdout.flush()

    console = Console(stderr=as_json, markup=False, highlight=False, emoji=False)
    console.soft_wrap = not console.is_terminal
    show(console, publish, keep=keep)
