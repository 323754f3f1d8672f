"""Which edits let a workflow pay for an event that happened before them."""

from datetime import UTC, datetime, timedelta

import pytest

from rflow.schemas import exact_json
from rflow.schemas.project.workflows import Handler
from rflow.sinks.engine.progress import Run
from rflow.sinks.payments.past.record import decode_terms
from rflow.sinks.payments.past.rule import Period, Rule, Verdict
from rflow.sinks.payments.past.terms import Terms, payment_digests, terms_of
from tests.harness.project_files import OTHER, TRANSFER, USDC, event, load, workflow

OWED, PAST, UNDATED = Verdict
DAY = datetime(2026, 1, 1, tzinfo=UTC)
PAY = f"send_transaction: {{network: eth, signer: payer, to: {OTHER}, value: 1}}"
PAID_MORE = PAY.replace("value: 1", "value: 2")
SAY = "notify: {channel: ops, message: hi}"
PLAIN = workflow(PAY)
BOTH_ADDRESSES = f"{{USDC: {{abi: erc20, address: [{USDC}, {OTHER}]}}}}"
LISTED = workflow(PAY, event('where: "${{ trigger.args.from not in lists.blocked }}"'))


def over(amount):
    return workflow(PAY, event(f'where: "${{{{ trigger.args.value > {amount} }}}}"'))


def after_asking(version):
    ask = f"id: ask, http_call: {{url: 'http://rules/v{version}'}}"
    others = [
        f"read: {{network: eth, balance: {OTHER}}}",
        "delay: 1s",
        "set_state: {key: k, value: 1}",
        "query: {sql: SELECT 1}",
    ]
    return workflow("}, {".join([ask, *others, PAY + ', if: "${{ steps.ask.output.body.pay }}"']))


def composite(kind, second="", keys=""):
    events = f"[{{id: a, event: {{{TRANSFER}}}}}, {{id: b, event: {{{TRANSFER}, {second}}}}}]"
    return workflow(PAY, f"{kind}: {{events: {events}, {keys}}}")


def transfer(block=150, value=5, address=USDC, phase="confirmed"):
    what = {"network": "eth", "contract": "USDC", "name": "Transfer", "address": address.lower(), "phase": phase}
    args = {"from": USDC.lower(), "to": OTHER, "value": value}
    return what | {"block_number": block, "block_hash": "0x1", "args": args}


def history(*projects, **last):
    """The terms begin at blocks 100, 200 and so on, a day apart, and are read back as stored. None: removed."""
    periods = []
    for at, project in enumerate(projects, 1):
        terms = terms_of(project.workflows["w"], project.redactor) if project else Terms()
        keys = {"began_at": DAY + timedelta(at), "first_blocks": {"eth": 100 * at}}
        keys |= last if at == len(projects) else {}
        periods.append(Period(decode_terms(exact_json.dumps(terms).decode()), **keys))
    return periods


def judge(*edits, trigger=None, handler=Handler.STEPS, events=None, periods=None, **last):
    """Of the last payment in the last edit."""
    projects = [load(edit) if isinstance(edit, str) else edit for edit in edits]
    flow, context = projects[-1].workflows["w"], {"events": events} if events else {}
    what = {"handler": handler, "trigger": trigger or transfer(), "context": context}
    run = Run(key="k", workflow="w", version=flow.version, created_at=DAY + timedelta(99), **what)
    return Rule().judge(periods or history(*projects, **last), run, flow, [*payment_digests(flow).values()][-1])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (workflow(SAY), PLAIN),
        (PLAIN, workflow(f"{PAY}}}, {{{PAY}")),
        (PLAIN, workflow(PAID_MORE)),
        (workflow(PAY + ', if: "${{ trigger.args.value > 9 }}"'), PLAIN),
        *((PLAIN, workflow(PAY, **{name: f"[{{{PAY}}}]"})) for name in ("on_failure", "on_reorg", "on_return")),
        (workflow(f"wait_for: {{event: {{{TRANSFER}}}}}}}, {{{PAY}"), PLAIN),
        (after_asking(1), after_asking(2)),
        (over(9), over(1)),
        (over(9), PLAIN),
        (workflow(PAY, event("confirmations: 3, run_on: unconfirmed")), workflow(PAY, event("confirmations: 3"))),
        (workflow(PAY, event("start_block: 200")), PLAIN),
        (workflow(PAY, event("start_block: 110, end_block: 120")), workflow(PAY, event("start_block: 110"))),
        (workflow(PAY, event("throttle: {threshold: {count: 1, window: 1h}}")), PLAIN),
        (None, PLAIN),
    ],
)
def test_an_edit_that_adds_a_payment_for_an_event_pays_only_from_then_on_or_with_the_flag(before, after):
    assert judge(before, after) is PAST
    assert judge(before, after, trigger=transfer(199)) is PAST
    assert judge(before, after, trigger=transfer(200)) is OWED
    assert judge(before, after, covers_past=True) is OWED


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (PLAIN, PLAIN),
        (after_asking(1), after_asking(1).replace("delay: 1s", "delay: 2s")),
        (PLAIN, workflow(f"{SAY}}}, {{{PAY}, retry: 5", concurrency=1)),
        (PLAIN, workflow(PAY, event("confirmations: 12"))),
        (over(4), over(1)),
        (PLAIN, over(1)),
    ],
)
def test_what_the_terms_of_its_time_would_have_paid_is_still_paid(before, after):
    assert judge(before, after) is OWED
    assert judge(before, after, trigger=transfer(99)) is PAST


def test_a_changed_list_or_address_keeps_what_was_owed_and_adds_nothing():
    blocking, other, nobody = (load(LISTED, lists=f"{{blocked: [{one}]}}") for one in (USDC, OTHER, "0x" + "3" * 40))
    assert (judge(blocking, nobody), judge(other, nobody)) == (PAST, OWED)
    assert judge(blocking, nobody, blocking) is PAST  # the run may have been matched under the second
    wider = load(PLAIN, contracts=BOTH_ADDRESSES)
    assert (judge(PLAIN, wider), judge(PLAIN, wider, trigger=transfer(address=OTHER))) == (OWED, PAST)


@pytest.mark.parametrize(
    "steps",
    [
        PAY + ', if: "${{ trigger.args.from in lists.payees }}"',
        PAY.replace(OTHER, '"${{ lists.payees[0] }}"'),
        f'id: ask, read: {{network: eth, balance: "${{{{ lists.payees[0] }}}}"}}}}, '
        f'{{{PAY}, if: "${{{{ steps.ask.output > 0 }}}}"',
        f'wait_for: {{event: {{{TRANSFER}, where: "${{{{ event.args.to in lists.payees }}}}"}}}}}}, {{{PAY}',
    ],
)
def test_a_changed_list_that_only_a_payments_steps_read_pays_from_then_on(steps):
    def listing(payee, unread=USDC):
        return load(workflow(steps), lists=f"{{payees: [{payee}], unread: [{unread}]}}")

    before, after = listing(OTHER), listing(USDC)
    assert [judge(before, after, trigger=transfer(block)) for block in (150, 200)] == [PAST, OWED]
    assert judge(before, after, covers_past=True) is OWED
    assert judge(before, listing(OTHER, unread=OTHER)) is OWED
    assert judge(before, after, began_at=DAY + timedelta(100)) is OWED  # the run was claimed before the edit


def test_a_changed_constant_or_variable_of_a_payment_counts_and_a_new_secret_does_not():
    constant = workflow(PAY.replace("value: 1", 'value: "${{ constants.fee }}"'))
    assert judge(*(load(constant, constants=f"{{fee: {fee}}}") for fee in (1, 2))) is PAST
    variable = workflow(PAY.replace("value: 1", 'value: "${FEE}"'))
    assert judge(*(load(variable, env={"FEE": fee}) for fee in "12")) is PAST
    keyed = after_asking("1?key=${API_KEY}")
    assert judge(*(load(keyed, env={"API_KEY": key}) for key in ("k3y0ld9f8a7b6c", "k3yn3w1a2b3c4d"))) is OWED


def test_a_filter_that_reads_the_environment_changes_with_it():
    text = over("${LEAST}")
    assert judge(load(text, env={"LEAST": "9"}), load(text, env={"LEAST": "1"})) is PAST
    assert judge(load(text, env={"LEAST": "1"}), load(text, env={"LEAST": "1"})) is OWED


def test_a_payment_is_the_same_when_it_is_written_with_yaml_anchors():
    first = PLAIN.replace("  w:", "  first: &whole").replace("[{send", "[&step {send")
    for copy in ("{<<: *whole}", "{<<: *whole, steps: [{<<: *step, id: pay}]}"):
        assert judge(PLAIN, f"{first}  w: {copy}\n") is OWED


def test_terms_hold_no_secret():
    project = load(workflow(PAY, event("""where: "${{ trigger.name != 'hunter22' }}\"""")))
    assert b"hunter22" not in exact_json.dumps(terms_of(project.workflows["w"], project.redactor))
    assert judge(project, project, load(PLAIN)) is PAST


def test_a_workflow_that_is_put_back_owes_what_it_did_before_and_nothing_for_its_absence():
    assert [judge(PLAIN, None, PLAIN, trigger=transfer(block)) for block in (150, 250, 350)] == [OWED, PAST, OWED]


def test_the_flag_does_not_reach_past_the_terms_for_which_it_was_given():
    first, *later = history(load(over(9)), None, load(over(1)))
    periods = [Period(first.terms, first.began_at, first.first_blocks, covers_past=True), *later]
    found = [judge(over(1), trigger=transfer(*one), periods=periods) for one in ((5, 10), (5, 5), (250, 10))]
    assert found == [OWED, PAST, PAST]


def test_nothing_is_held_for_good_before_the_terms_have_their_first_block():
    assert judge(over(9), PLAIN, first_blocks={"eth": None}) is UNDATED
    assert judge(over(1), PLAIN, first_blocks={"eth": None}) is OWED


def test_a_composite_is_judged_by_each_event_and_happens_with_its_last():
    narrow = 'where: "${{ event.args.value > 9 }}"'
    pair, tight = {"a": transfer(50), "b": transfer()}, "within: 1m"
    assert judge(composite("all", "", tight), events=pair) is OWED
    assert judge(composite("all", narrow, tight), composite("all", "", tight), events=pair) is PAST
    assert judge(composite("all", "", tight), composite("all", "", "within: 1h"), events=pair) is PAST
    assert judge(composite("any", narrow), composite("any"), events={"a": None, "b": transfer()}) is PAST
    assert judge(composite("any", narrow), composite("any"), events={"a": transfer(), "b": transfer()}) is OWED


def test_a_missed_slot_is_paid_only_by_the_schedule_that_missed_it():
    def hourly(step, missed="run"):
        return workflow(step, f"schedule: {{cron: '0 * * * *', missed: {missed}}}")

    missed, later = ({"schedule": {"slot": (DAY + timedelta(days)).isoformat()}} for days in (1.5, 2.5))
    assert judge(hourly(PAY), hourly(f"{SAY}}}, {{{PAY}"), trigger=missed) is OWED
    for before in (hourly(SAY), hourly(PAY, "skip"), None):
        assert [judge(before, hourly(PAY), trigger=slot) for slot in (missed, later)] == [PAST, OWED]


def test_inherited_terms_answer_for_a_reorg_below_the_cursor_but_not_for_a_rewind():
    text = workflow(PAY, on_reorg=f"[{{{PAY}}}]")
    assert judge(text, trigger=transfer(50), handler=Handler.ON_REORG, inherited=True) is OWED
    assert judge(PLAIN, trigger=transfer(50), inherited=True) is PAST


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (f"from: {OTHER}, internal: true", f"from: [{OTHER}, {USDC}], internal: true, status: any", OWED),
        ("internal: true, where: '${{ trigger.value > 4 }}'", "internal: true", OWED),
        ("internal: true, where: '${{ trigger.value > 5 }}'", "internal: true", PAST),
        (f"from: {USDC}, internal: true", f"from: [{OTHER}, {USDC}], internal: true", PAST),
        ("from: '${{ lists.live }}', internal: true", "internal: true", PAST),
        ("from: '${{ lists.live }}', internal: true", "from: '${{ lists.live }}', internal: true, status: any", OWED),
        (f"to: {OTHER}, internal: true", "internal: true", PAST),
        ("status: failed, internal: true", "status: any, internal: true", PAST),
        ("", "internal: true", PAST),
    ],
)
def test_a_past_call_is_paid_for_only_if_the_older_trigger_took_it(before, after, verdict):
    call = transfer() | {"contract": "chain", "name": "transaction", "args": {}, "call_index": 1, "status": "succeeded"}
    call |= {"from": OTHER, "to": USDC.lower(), "value": 5}
    edits = [
        load(workflow(PAY, f"transaction: {{{keys}}}"), lists="{live: {managed: true}}") for keys in (before, after)
    ]
    assert judge(*edits, trigger=call) is verdict
