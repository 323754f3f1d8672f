"""Pieces of project files that whole-run tests share."""

import textwrap

from rflow.ops.demo.chain import artifact_path
from tests.harness.waiting import eventually

USDC = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"
ALICE, BOB = "0x" + "a1" * 20, "0x" + "b0" * 20


def notify(message):
    return f'[{{ notify: {{ channel: ops, message: "{message}" }} }}]'


def project_text(node, webhook, contracts, workflows, network=""):
    """One network, `main`, and one channel, `ops`. A contract is a deployed one, or its settings as YAML."""
    lines = [
        "networks:",
        f'  main: {{ chain_id: {node.chain_id}, rpc: "{node.url}", poll_interval: 50ms, {network} }}',
        "channels:",
        f'  ops: {{ webhook: "{webhook.url}" }}',
        "contracts:",
    ]
    for name, contract in contracts.items():
        deployed = not isinstance(contract, str)
        settings = f'abi: "{artifact_path(contract.name)}", address: {contract.address}' if deployed else contract
        lines.append(f"  {name}: {{ {settings} }}")
    workflows = textwrap.dedent(workflows).strip("\n")
    return "\n".join([*lines, *(["workflows:", textwrap.indent(workflows, "  ")] if workflows else []), ""])


def reached(made, block, network="main"):
    """Whether the sink has read through this block and every run has ended."""
    clock = made.sql("SELECT block_number FROM rflow.clocks WHERE owner = %s", (network,))
    busy = "SELECT FROM rflow.runs WHERE finished_at IS NULL AND NOT paused UNION ALL SELECT FROM rflow.findings"
    return bool(clock) and clock[0][0] >= block and not made.sql(busy)


def outlast_grace(made, chain, reorgs=1):
    """A reorg's grace counts from the head at which it was seen."""
    eventually(lambda: made.sql("SELECT count(*) FROM rflow.reorgs") == [(reorgs,)])
    chain.mine(4)


def start_ready(made, *args):
    process = made.start(*args)
    process.wait_for_log(" ready: ")
    return process
