"""`read: { block: trigger }` in the project file and in a rehearsal, as `rflow test` and `rflow replay` show it."""

import pytest

from rflow.schemas.runs import NewRun
from tests.harness.project_files import OTHER, TRANSFER, TWO_NETWORKS, first_step, load, refusal, workflow
from tests.harness.rehearsals import rehearse
from tests.harness.runner import project_of, transfer

SUPPLY = "read: {contract: USDC, function: totalSupply, block: trigger}"


@pytest.mark.parametrize("step", [SUPPLY, f"read: {{balance: '{OTHER}', block: trigger}}"])
def test_a_read_is_at_the_head_unless_it_names_the_triggers_block(step):
    assert first_step(load(workflow(step))).action.at_trigger
    assert not first_step(load(workflow(step.replace("trigger", "latest")))).action.at_trigger
    assert not first_step(load(workflow(step.replace(", block: trigger", "")))).action.at_trigger


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (workflow(SUPPLY.replace("trigger", "pending")), "trigger"),
        (workflow(SUPPLY, "schedule: '* * * * *'"), "needs a trigger that is an event"),
        (workflow(on_reorg=f"[{{{SUPPLY}}}]"), "the chain no longer has that block"),
        (workflow(trigger=SUPPLY[:-1] + ", every: 1m, condition: true}"), "block"),
    ],
)
def test_a_block_that_the_run_cannot_have_is_refused(text, words):
    assert words in str(refusal(text))


def test_the_trigger_has_no_block_on_another_network():
    contracts = f"{{USDC: {{abi: erc20, address: {{eth: '{OTHER}'}}}}}}"
    step = f"read: {{balance: '{OTHER}', network: base, block: trigger}}"
    text = workflow(step, f"event: {{{TRANSFER}, network: eth}}")
    assert "the trigger has no block on base" in str(refusal(text, networks=TWO_NETWORKS, contracts=contracts))


def test_a_broken_trigger_is_not_also_blamed_on_the_read():
    assert "needs a trigger that is an event" not in str(refusal(workflow(SUPPLY, "event: {contract: Nope, name: X}")))


def test_a_rehearsal_shows_the_block_of_the_runs_last_event_on_the_reads_network():
    read = "{ balance: '${{ trigger.args.to }}', network: '${{ trigger.network }}', block: trigger }"
    project = project_of({"w": f"steps: [{{ read: {read} }}]"})
    events = {"a": transfer(3), "b": transfer(90, network="side"), "c": transfer(7)}
    [step] = rehearse(project, NewRun("key", project.workflows["w"], events["c"], context={"events": events}))
    assert (step["inputs"]["block"], step["inputs"]["block_hash"]) == (7, events["c"]["block_hash"])
