"""`for_each`, `continue_on_error`, `fail`, `approval`, `set_state` and `python`, as `validate` and `test` see them."""

import textwrap

import pytest

from rflow.ops.fixtures.result import run_fixture
from rflow.sinks.engine.retries import MayPass
from rflow.sinks.steps.python.finding import UserFunction
from rflow.sinks.steps.python.process import FunctionProcess
from tests.harness.project_files import load, refusal, workflow

TRANSFER = "trigger: {args: {value: 5}}\n"
RISK = """
import asyncio, os

def score(amount, factor=2, context=None):
    print("noise")
    return {"exact": amount * factor, "bytes": b"\\x01", "half": 0.5, "key": context.idempotency_key}

async def later(*amounts):
    await asyncio.sleep(0)
    return sum(amounts)

def broken():
    return 1 / 0

def dies():
    os._exit(3)

def unstorable():
    return float("nan")

def needs_node(context):
    return context.web3()
"""


@pytest.fixture
def play(tmp_path):
    (tmp_path / "risk.py").write_bytes(b"\xef\xbb\xbf" + RISK.replace("\n", "\r\n").encode())

    def runs(steps, fixture=TRANSFER, **more):
        project = load(workflow("}, {".join(steps), **more), tmp_path)
        (tmp_path / "fixture.yaml").write_text(textwrap.dedent(fixture))
        return run_fixture(project, project.workflows["w"], tmp_path / "fixture.yaml").runs

    return runs


def say(text):
    return f"notify: {{channel: ops, message: '{text}'}}"


def test_each_item_is_a_step_and_the_output_is_their_list(play):
    each = "id: each, for_each: [4, 5, 6], if: '${{ item != 5 }}', set_state: {key: sum, add: '${{ item * index }}'}"
    [run] = play([each, say("${{ steps.each.output }}")])
    statuses = [(step["id"], step["status"]) for step in run["steps"][:4]]
    assert statuses == [("each#0", "succeeded"), ("each#1", "skipped"), ("each#2", "succeeded"), ("each", "succeeded")]
    assert run["messages"] == ["[0, null, 12]"]


def test_an_if_that_reads_no_item_is_judged_once_and_spares_the_list(play):
    guarded = "id: a, if: '${{ trigger.args.value > 5 }}', for_each: '${{ state.missing }}', " + say("${{ item }}")
    [run] = play([guarded, f"id: b, for_each: [], {say('x')}", say("${{ [steps.a.output, steps.b.output] }}")])
    assert run["messages"] == ["[null, []]"]


@pytest.mark.parametrize(
    ("more", "status", "messages"),
    [
        ("", "failed", ["each: item 1: division by zero (in `6 // item`) after [3]"]),
        (", continue_on_error: true", "succeeded", ["[3, null, 2]"]),
    ],
)
def test_a_failed_item_stops_the_rest_unless_the_step_continues(play, more, status, messages):
    each = "id: each, for_each: [2, 0, 3], set_state: {key: k, value: '${{ 6 // item }}'}" + more
    on_failure = "[{" + say("${{ error.step }}: ${{ error.message }} after ${{ steps.each.output }}") + "}]"
    [run] = play([each, say("${{ steps.each.output }}")], on_failure=on_failure)
    assert (run["status"], run["messages"]) == (status, messages)


def test_a_failed_look_up_does_not_kill_the_alert(play):
    price = "id: price, continue_on_error: true, http_call: {url: 'https://prices.example/'}"
    steps = [price, say('${{ default(steps.price.output.body, "?") }} ${{ steps.price.error }}')]
    [run] = play(steps, TRANSFER + "errors: {price: no answer}")
    assert (run["status"], run["error"], run["messages"]) == ("succeeded", None, ["? no answer"])


def test_items_take_their_stand_ins_from_a_list_or_by_their_own_id(play):
    each = "id: r, for_each: [a, b], http_call: {url: 'https://x.example/${{ item }}'}"
    outputs = "outputs: {r: [{body: 1}, {body: 2}], 'r#1': {body: 9}}"
    [run] = play([each, say("${{ sum(reply.body for reply in steps.r.output) }}")], TRANSFER + outputs)
    assert run["messages"] == ["10"]


def test_each_item_waits_for_its_own_event(play):
    wait = "wait_for: {event: {contract: USDC, name: Approval, where: '${{ event.args.value == item }}'}}"
    events = [("Transfer", 1), ("Approval", 8), ("Approval", 3), ("Approval", 7)]
    timeline = ", ".join(f"{{event: {name}, args: {{value: {value}}}}}" for name, value in events)
    steps = [f"id: w, for_each: [7, 8], {wait}", say("${{ [each.args.value for each in steps.w.output] }}")]
    [run] = play(steps, f"waits: true\ntimeline: [{timeline}]")
    assert run["messages"] == ["[7, 8]"]


def test_a_counter_with_a_ttl_starts_again_that_long_after_its_first_write(play):
    count = "id: spent, set_state: {key: spent, add: '${{ trigger.args.value }}', ttl: 1h}"
    steps = [count, "if: '${{ steps.spent.output > 1000 }}', fail: 'over the cap with ${{ steps.spent.output }}'"]
    transfer = "{event: Transfer, args: {value: 400}}"
    runs = play(steps, f"state: {{}}\ntimeline: [{', {wait: 25m}, '.join([transfer] * 4)}]")
    assert [run["error"] for run in runs] == [None, None, "over the cap with 1200", None]


def test_a_rehearsal_approves_unless_the_fixture_rejects(play):
    steps = ["id: ok, approval: {channel: ops, message: 'Pay ${{ trigger.args.value }}?'}", say("paid")]
    assert play(steps)[0]["messages"] == ["Pay 5?", "paid"]
    assert play(steps, TRANSFER + "errors: {ok: rejected}")[0]["error"] == "rejected"


def test_test_runs_the_users_function_or_takes_a_stand_in(play):
    steps = [
        "python: {function: 'risk:score', args: ['${{ 2**255 + 1 }}']}",
        "python: {function: 'risk.py:later', args: [1, 2]}",
        "id: given, python: {function: 'risk:dies'}",
    ]
    [run] = play(steps, TRANSFER + "outputs: {given: 7}")
    first, second, third = (step["output"] for step in run["steps"])
    assert (first["exact"], first["bytes"], str(first["half"]), second, third) == (2**256 + 2, "0x01", "0.5", 3, 7)
    assert len(first["key"]) >= 32


def test_a_process_whose_call_broke_off_is_not_used_again(tmp_path):
    (tmp_path / "risk.py").write_text("def ask(context): return context._runner.exchange(b'{\"rpc\": [0, 0, 0]}')")
    process = FunctionProcess(UserFunction(tmp_path, tmp_path / "risk.py", "risk", "ask"))
    request = {"args": [], "idempotency_key": "", "run_key": "", "workflow": "", "networks": []}
    with pytest.raises(ZeroDivisionError):
        process.call(request, 60, lambda *_: 1 / 0)
    assert not process.is_current


def test_a_process_that_cannot_be_started_is_a_failure_that_retry_covers(tmp_path):
    with pytest.raises(MayPass, match="risk:score was not called, as its process cannot be started"):
        FunctionProcess(UserFunction(tmp_path / "gone", tmp_path / "gone/risk.py", "risk", "score"))


def test_a_functions_failure_is_its_steps_error(play):
    names = ("broken", "dies", "unstorable", "needs_node")
    [run] = play([f"continue_on_error: true, python: {{function: 'risk:{name}'}}" for name in names])
    broken, dies, unstorable, needs_node = (step["error"] for step in run["steps"])
    assert broken == "risk:broken raised ZeroDivisionError (risk.py, line 13): division by zero"
    assert dies == "risk:dies ended its process: exit status 3"
    assert "nan is not a number" in unstorable
    assert "give this step a stand-in" in needs_node


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ("python: {function: 'risk:scor'}", "risk.py has no function `scor`"),
        ("python: {function: 'rusk:score'}", "there is no rusk.py"),
        ("python: {function: '../risk:score'}", "must be MODULE:FUNCTION"),
        ("python: {function: 'token:score'}", "Python has a module named token"),
        ("python: {function: 'typo:score'}", "typo.py is not valid Python"),
        ("python: {function: 'risk:score'}", "score takes amount, factor, and `args` has 0"),
        ("python: {function: 'risk:score', args: [1, 2, 3]}", "`context` must come after"),
        ("for_each: '${{ trigger.args.value }}', delay: 1s", "must be a list"),
        ("for_each: , delay: 1s", "for_each: is empty"),
        (f"for_each: {list(range(10_001))}, delay: 1s", "the limit is 10,000"),
        ("for_each: ['${{ secrets.key }}'], delay: 1s", "a secret never is"),
        ("fail: '${{ item }}'", "it is for a step that has `for_each`"),
        ("for_each: [{a: 1}], fail: '${{ item.b }}'", "`b`"),
        ("set_state: {key: k, add: 1, value: 1}", "keep one"),
        ("set_state: {key: k, add: one}", "must be a number"),
        ("approval: {channel: ops, message: m}, timeout: 4h", "as `timeout` inside it"),
    ],
    ids=lambda text: text[:40],
)
def test_validate_names_the_mistake(tmp_path, step, complaint):
    (tmp_path / "risk.py").write_text(RISK + "raise SystemExit('validate ran the module')")
    (tmp_path / "typo.py").write_text("def score(:")
    assert complaint in str(refusal(workflow(step), tmp_path))


def test_a_payment_that_is_guarded_by_state_written_after_it_is_warned_of():
    pay = "if: '${{ default(state.spent, 0) < 1000 }}', send_transaction: {signer: payer, to: '${{ trigger.args.to }}'}"
    steps = pay + "}, {set_state: {key: spent, add: 400}"
    assert any("several can pass" in warning for warning in load(workflow(steps)).warnings)
    assert not any("several can pass" in warning for warning in load(workflow(steps, concurrency=1)).warnings)
