from datetime import UTC, datetime

import pytest

from rflow.schemas.project.steps import Retry
from rflow.schemas.project.workflows import Handler, RateLimit, Throttle
from rflow.sinks.engine.progress import JournalEntry, Run, StepStatus, context_of, next_step
from rflow.streams.triggers.schedule import ScheduleTrigger
from tests.harness.project_files import (
    KEY,
    OTHER,
    TRANSFER,
    TWO_NETWORKS,
    USDC,
    event,
    first_step,
    load,
    load_text,
    refusal,
    workflow,
)

PAY = f"send_transaction: {{signer: payer, to: {OTHER}, value: 1}}"
SAME_RECIPIENT = 'where: "${{ event.args.to == events.a.args.to }}"'


def listed(id_, inside="", beside=""):
    return f"{{id: {id_}, {event(inside)}, {beside}}}"


def all_of(*events, keys="within: 10m"):
    return f"all: {{events: [{', '.join(events)}], {keys}}}"


def test_one_trigger_serves_several_networks_and_events_and_its_step_follows_the_network():
    project = load(
        workflow(
            "read: {contract: USDC, function: totalSupply, network: '${{ trigger.network }}'}",
            "event: {contract: USDC, name: [Transfer, Approval], network: [eth, base]}",
        ),
        networks=TWO_NETWORKS,
        contracts=f"{{USDC: {{abi: erc20, address: {{eth: {USDC}, base: {OTHER}}}}}}}",
    )
    assert [(subscription.network, len(subscription.sources)) for subscription in project.subscriptions] == [
        ("eth", 2),
        ("base", 2),
    ]
    assert first_step(project).action.render(project, {"trigger": {"network": "base"}})["address"] == OTHER


def test_a_workflow_takes_its_limits():
    trigger = event("throttle: {threshold: {count: 5, window: 1h}, cooldown: 10m}")
    found = load(workflow(trigger=trigger, rate_limit="{count: 2, window: 1m}", reorg_grace=0)).workflows["w"]
    assert (found.throttle, found.rate_limit, found.reorg_grace) == (Throttle(5, 3600, 600), RateLimit(2, 60), 0)


@pytest.mark.parametrize(
    ("written", "retry"),
    [
        ("0", Retry(1)),
        ("false", Retry(1)),
        ("3", Retry(4)),
        ("{attempts: 3, backoff: 100ms}", Retry(3, 0.1)),
        ("{max_attempts: 3, backoff: 5m}", Retry(3, 300, 300)),
    ],
)
def test_a_retry_is_a_number_or_a_policy(written, retry):
    step = first_step(load(workflow(f"http_call: {{url: http://h, method: put}}, retry: {written}, timeout: 5s")))
    assert (step.retry, step.timeout_seconds, step.action.method) == (retry, 5, "PUT")


@pytest.mark.parametrize("schedule", ["{cron: 0 9 * * MON-FRI}", "0 9 * * MON-FRI"])
def test_a_schedule_needs_no_network(schedule):
    project = load_text("name: t\n" + workflow(trigger=f"schedule: {schedule}"))
    assert project.workflows["w"].trigger == ScheduleTrigger("0 9 * * MON-FRI", "latest")


@pytest.mark.parametrize("probe", [f"contract: USDC, function: balanceOf, args: [{OTHER}]", f"balance: {OTHER}"])
def test_a_read_trigger_judges_its_output(probe):
    step = "notify: {channel: ops, message: '${{ trigger.args.output }} ${{ trigger.read.observed_at }}'}"
    keys = "every: 30s, mode: changed, condition: '${{ result < wei(1, 6) }}'"
    trigger = load(workflow(step, f"read: {{{probe}, {keys}}}")).workflows["w"].trigger
    assert (trigger.every_seconds, trigger.mode) == (30, "changed")
    assert [trigger.condition.evaluate({"result": n}) for n in (999_999, 1_000_000)] == [True, False]


def test_a_query_trigger_takes_its_arguments_from_the_project_alone():
    text = workflow(trigger="query: {sql: 'select $1;', args: ['${{ constants.a }}'], every: 1m, condition: true}")
    assert load(text, constants="{a: 7}").workflows["w"].trigger.probe.args.evaluate({}) == [7]
    assert "nothing has fired yet" in str(refusal(text.replace("constants.a", "trigger.id")))


@pytest.mark.parametrize("event_b", [listed("b", "confirmations: 3"), listed("b", beside="confirmations: 3")])
def test_a_listed_event_takes_its_depth_inside_or_beside_it(event_b):
    assert [
        subscription.confirmations
        for subscription in load(workflow(trigger=all_of(listed("a"), event_b))).subscriptions
    ] == [0, 3]


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        (all_of(listed("b", SAME_RECIPIENT), listed("a")), "earlier"),
        (all_of(listed("a"), listed("a")), "another listed event"),
        (all_of(listed("a"), listed("b", "where: '${{ secrets.key }}'")), "sees only `event`"),
        (all_of(listed("a"), listed("b"), listed("c"), keys="within: 1m, ordered: false"), "exactly two events"),
        (all_of(), "at least one event"),
        (f"any: {{events: [{listed('a')}, {listed('b', SAME_RECIPIENT)}]}}", "in an `all`"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_in_a_composite_is_named(trigger, message):
    assert message in str(refusal(workflow(trigger=trigger)))


def test_a_wait_takes_a_filter_that_reads_the_run():
    step = f"wait_for: {{{event('')}, where: '${{{{ event.args.to == trigger.args.to }}}}', confirmations: safe}}"
    wait = first_step(load(workflow(step))).action
    assert wait.subscriptions[0].confirmations == "safe" and ("trigger", "args", "to") in wait.where.paths


@pytest.mark.parametrize(
    "function", ["contract: Token, function: transfer", "function: 'transfer(address to, uint256)'"]
)
def test_a_transaction_to_any_address_needs_only_an_abi_or_a_signature(function):
    step = f"send_transaction: {{signer: payer, to: {USDC}, {function}, args: [{OTHER}, '5']}}"
    project = load(workflow(step, "schedule: '@daily'"), contracts="{Token: {abi: erc20}}")
    inputs = first_step(project).action.render(project, {})
    assert (inputs["to"], inputs["data"]) == (USDC.lower(), f"0xa9059cbb{OTHER[2:]:0>64}{5:064x}")


def test_a_recipient_outside_the_allow_list_is_refused():
    assert "`allow` list" in str(refusal(workflow(PAY), signers=f"{{payer: {{private_key: {KEY}, allow: USDC}}}}"))


def test_a_step_id_may_recur_in_each_list_and_names_the_latest_step_that_ended():
    step = "id: alert, notify: {channel: ops, message: m}"
    wait = f"[{{id: alert, wait_for: {{{event('')}}}}}]"
    found = load(workflow(step, on_reorg=f"[{{{step}}}]", on_return=wait, on_failure=f"[{{{step}}}]")).workflows["w"]
    assert [step.label for step in found.every_step] == ["alert", "alert", "on_return/alert", "on_failure/alert"]
    now = datetime.now(UTC)
    run = Run(key="k", workflow="w", version="v", handler=Handler.STEPS, trigger={}, context={}, created_at=now)
    run.record(JournalEntry(id="alert", kind="notify", status=StepStatus.FAILED, output="first", started_at=now))
    assert next_step(run, found).label == "on_failure/alert"
    for status, output in ((StepStatus.WAITING, "first"), (StepStatus.SUCCEEDED, "second")):
        run.record(JournalEntry(id="on_failure/alert", kind="notify", status=status, output="second", started_at=now))
        assert context_of(run, found, run.steps[0], {})["steps"]["alert"]["output"] == output


@pytest.mark.parametrize(
    ("step", "trigger", "warned"),
    [
        (PAY, event("confirmations: 0"), True),
        (PAY, event("confirmations: 5"), False),
        (PAY, event("confirmations: 5, run_on: unconfirmed"), True),
        (PAY, event("confirmations: 5, run_on: both"), True),
        (PAY + ", if: \"${{ trigger.phase == 'confirmed' }}\"", event("confirmations: 5, run_on: both"), False),
        (PAY.replace("value", "wait_for: confirmed, value"), event(""), False),
        (PAY, all_of(listed("a", "confirmations: 5"), listed("b")), True),
    ],
    ids=["head", "depth", "unconfirmed", "both", "guarded", "waits", "composite"],
)
def test_paying_at_head_is_a_warning(step, trigger, warned):
    assert ["sends funds" in warning for warning in load(workflow(step, trigger)).warnings] == [True] * warned


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (workflow(trigger=all_of(listed("a"))), "an `event` trigger and a `wait_for` step"),
        (workflow(trigger=all_of(listed("a"), listed("b")), on_timeout=f"[{{{PAY}}}]"), "sends funds"),
        (workflow(on_timeout="[{delay: 1s}]"), "never runs"),
        (workflow(trigger=event("confirmations: finalized"), on_reorg="[{delay: 1s}]"), "never runs"),
        (workflow(trigger=event("run_on: both")), "both phases fire at head"),
        (workflow(trigger=event("end_block: 5")), "nothing is read"),
        (workflow(trigger=event("confirmations: 5000")), "raise its reorg_window"),
        (workflow("http_call: {url: http://h, headers: {Authorization: Bearer abc}}"), "stored with its runs"),
        (workflow("query: {sql: select 1 from rflow_indexer_rflow_idx_usdc.transfers}"), "idx_usdc.transfer`?"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_doubtful_workflow_is_a_warning(text, message):
    (warning,) = load(text).warnings
    assert message in warning


def test_a_table_that_a_trigger_fills_is_no_warning():
    text = workflow("query: {sql: select 1 from rflow_indexer_rflow_idx_USDC.Transfer}", f"event: {{{TRANSFER}}}")
    assert load(text).warnings == ()
