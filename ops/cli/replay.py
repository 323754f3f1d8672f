from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rflow.errors import UserError
from rflow.ops.cli.options import DEFAULT_CONFIG, Config, Json, choose, load, with_services

if TYPE_CHECKING:
    from rflow.ops.services import Services

BLOCKS = "A number, or one for each network: ethereum=19000000,base=9000000."


def command(
    name: Annotated[str, typer.Argument(metavar="WORKFLOW")],
    from_block: Annotated[str, typer.Option(metavar="A", help=f"The first block. {BLOCKS}")],
    to_block: Annotated[str, typer.Option(metavar="B", help="The last block, given in the same way.")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
    diff: Annotated[bool, typer.Option("--diff", help="List only what differs from what happened.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Really run those that have not run.")] = False,
    allow_past_payments: Annotated[
        bool, typer.Option("--allow-past-payments", help="With --live, let the workflow send funds.")
    ] = False,
) -> None:
    """Show what a workflow would do over past blocks. Nothing is changed or sent without --live.

    Example: rflow replay whale --from-block 19000000 --to-block 19001000 --diff
    """
    from rflow.ops.cli.output import print_json
    from rflow.ops.inspect.history import outcomes
    from rflow.ops.inspect.history.replay import replay, replayed_waits
    from rflow.ops.inspect.status.runs import read_run

    project = load(config)
    workflows = {**project.workflows, **project.disabled}
    workflow = workflows[choose("workflow", name, workflows)]
    ranges = _ranges(
        from_block, to_block, dict.fromkeys(subscription.network for subscription in workflow.trigger_subscriptions)
    )
    if live and not workflow.enabled:
        raise UserError(f"{name} has `enabled: false`, so it can be replayed only without --live")
    if live and workflow.trigger.stateful and workflow.trigger.recovers:
        raise UserError(f"--live would raise alarms of {name} that nothing ends. To run it over old blocks, rename it")
    if live and diff:
        raise UserError("--diff only compares, so it does not go with --live")
    if live and workflow.pays and not allow_past_payments:
        raise UserError(f"{name} sends funds: to pay for past events add --allow-past-payments")

    async def work(services: "Services") -> list[Any]:
        waits = [] if diff or live else replayed_waits(workflow, ranges)
        memory = await replay(services, workflow, ranges, waits)
        if diff:
            return await outcomes.differences(services, workflow, ranges, memory)
        if not live:
            return outcomes.describe_all(services.project, memory, waits)
        claimed = await outcomes.claim_live(services, workflow, memory, allow_past_payments=allow_past_payments)
        await outcomes.execute(services, claimed)
        async with services.database.connection() as conn:
            return [await read_run(conn, key) for key in memory.runs if key in claimed]

    runs = with_services(project, work, kafka=True)
    if as_json:
        return print_json({"runs": runs})
    _print_runs(runs)
    noun = "run" if len(runs) == 1 else "runs"
    print(
        f"{len(runs)} {noun} {'would differ' if diff else 'claimed' if live else 'found; nothing was changed or sent'}."
    )


def _ranges(first: str, last: str, networks: Collection[str]) -> dict[str, tuple[int, int]]:
    firsts = _blocks("--from-block", first, networks)
    lasts = _blocks("--to-block", last, networks)
    for network in networks:
        if firsts[network] > lasts[network]:
            raise UserError(f"--from-block {firsts[network]} is after --to-block {lasts[network]}")
    return {network: (firsts[network], lasts[network]) for network in networks}


def _blocks(flag: str, text: str, networks: Collection[str]) -> dict[str, int]:
    blocks: dict[str, int] = {}
    for part in text.split(","):
        network, _, number = part.strip().rpartition("=")
        if not number.replace("_", "").isdecimal():
            raise UserError(f"{flag} is '{text}'. {BLOCKS}")
        blocks |= dict.fromkeys(
            [choose("network", network, networks)] if network else networks, int(number.replace("_", ""))
        )
    if lacking := [network for network in networks if network not in blocks]:
        raise UserError(f"{flag} has no block for {', '.join(lacking)}")
    return blocks


def _print_runs(runs: list[dict[str, Any]]) -> None:
    from rflow.ops.cli.output import cell

    for run in runs:
        block = run["trigger"].get("block_number")  # the silence of a key that has had no log has none
        print(f"{run.get('change', run['status'])}  block {cell(block)}  {run['key']}")
        for step in run["steps"]:
            detail = step.get("error") or step.get("inputs") or ""
            print(f"  {cell(step['id'])}: {step['status']}  {cell(detail)}".rstrip())
