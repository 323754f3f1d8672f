"""The causes of `not seen` that need a node in a particular state. tests/browser has those that a real chain gives."""

import pytest

from rflow.ops.inspect.why.absence import explain_absence
from rflow.ops.inspect.why.evidence import Evidence
from rflow.ops.inspect.why.receipts import EmittedLog, MinedTransaction, NoReceipt
from rflow.schemas.records import Tx
from tests.harness.project_files import OTHER, USDC, load, workflow

[SUBSCRIPTION] = load(workflow()).workflows["w"].trigger_subscriptions
[SOURCE] = SUBSCRIPTION.sources
WATCHED = (EmittedLog(min(SOURCE.emitters), (SOURCE.event.topic0, "0x01", "0x02")),)


@pytest.mark.parametrize(
    ("answer", "cause", "words"),
    [
        (NoReceipt.PENDING, "pending", "in no block yet"),
        (NoReceipt.UNANSWERED, "no answer", "gave no usable answer"),
        (MinedTransaction(5, False, WATCHED), "not read", "before the workflow's first, 10"),
        (MinedTransaction(25, False, WATCHED), "not read", "the workflow has reached 20"),
        (MinedTransaction(15, False, WATCHED), "not stored", "which the workflow has passed"),
        (MinedTransaction(25, False, ()), "other events", "it emitted no logs"),
    ],
)
def test_the_nodes_answer_decides_the_cause(answer, cause, words):
    cursors = {SUBSCRIPTION.id: {"start": 10, "through": 20}}
    evidence = Evidence(answer, {}, [], set(), set(), {}, cursors, {}, {}, {}, set())
    absence = explain_absence((SUBSCRIPTION,), {SUBSCRIPTION.network: evidence})
    assert (absence.cause, words in absence.detail) == (cause, True), absence.detail


@pytest.mark.parametrize(
    ("keys", "block", "cause", "words"),
    [
        (f"from: {USDC}", 15, "other calls", f"it is from {OTHER}"),
        (f"to: {OTHER}", 15, "other calls", "only with `internal: true`"),
        ("contract: USDC, function: approve", 15, "other calls", "that of USDC.approve is 0x095ea7b3"),
        (f"to: {OTHER}, internal: true", 15, "other calls", "no call within it fits"),
        (f"to: {OTHER}, internal: true", 25, "not read", "the workflow has reached 20"),
        ("status: failed", 15, "other status", "it succeeded in block 15"),
        ("to: USDC", 15, "not stored", "has been read"),
    ],
)
def test_a_transaction_is_compared_with_each_key_of_its_trigger(keys, block, cause, words):
    subscriptions = load(workflow(trigger=f"transaction: {{{keys}}}")).subscriptions
    answer = MinedTransaction(block, False, (), Tx(OTHER, USDC.lower(), "0", "0xa9059cbb"))
    cursors = {subscriptions[0].id: {"start": 10, "through": 20}}
    absence = explain_absence(
        subscriptions, {"eth": Evidence(answer, {}, [], set(), set(), {}, cursors, {}, {}, {}, set())}
    )
    assert (absence.cause, words in absence.detail) == (cause, True), absence.detail
