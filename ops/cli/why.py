from collections import Counter, defaultdict
from typing import Annotated, Any

import typer

from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json, load, with_services

LISTED_ROWS = 5  # of each workflow and outcome, without --all


def command(
    tx_hash: Annotated[str, typer.Argument(metavar="TX_HASH")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    everything: Annotated[
        bool, typer.Option("--all", help=f"List every log, not {LISTED_ROWS} of each workflow and outcome.")
    ] = False,
) -> None:
    """Say what each workflow made of a transaction, and why.

    Example: rflow why 0x5c504ed432cb51138bcf09aa5e8a410dd4a1e204ef84bfed1be16dfba1b22060
    """
    from rflow.ops.cli.output import print_json
    from rflow.ops.inspect.why import explain

    verdicts = with_services(load(config), lambda services: explain(services, tx_hash))
    if as_json:
        return print_json(verdicts)
    if not verdicts:
        return print("No workflow watches events.")
    _print_summary(verdicts)
    listed = Counter[tuple[str, str]]()
    for verdict in verdicts:
        group = verdict["workflow"], verdict["outcome"]
        listed[group] += 1
        if everything or listed[group] <= LISTED_ROWS:
            _print_verdict(verdict)
    if not everything and (more := sum(max(0, count - LISTED_ROWS) for count in listed.values())):
        print(f"{more} more; --all lists them.")


def _print_summary(verdicts: list[dict[str, Any]]) -> None:
    from rflow.ops.cli.output import print_table

    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for verdict in verdicts:
        outcomes[verdict["workflow"]][verdict["outcome"]] += 1
    rows = (
        [
            workflow,
            ", ".join(f"{count} {outcome}" if counts.total() > 1 else outcome for outcome, count in counts.items()),
        ]
        for workflow, counts in outcomes.items()
    )
    print_table(["WORKFLOW", "OUTCOME"], rows)
    print()


def _print_verdict(verdict: dict[str, Any]) -> None:
    from rflow.ops.cli.output import cell

    place = f"log {verdict['log_index']}" if verdict["call_index"] is None else f"call {verdict['call_index']}"
    log = f" ({verdict['event']}, {place} on {verdict['network']})" if verdict["event"] else ""
    print(cell(f"{verdict['workflow']}: {verdict['outcome']}{log}: {verdict['detail']}"))
    for path, value in verdict["values"].items():
        print(f"  {cell(path)} = {cell(value)}")
    if verdict["run_key"]:
        print(f"  run {verdict['run_key']}")
