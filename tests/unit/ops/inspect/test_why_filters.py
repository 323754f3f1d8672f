"""What `why` says of an event that was read and has no claim."""

import pytest

from rflow.ops.inspect.why.evidence import Evidence
from rflow.ops.inspect.why.receipts import NoReceipt
from rflow.ops.inspect.why.verdicts import _unclaimed
from tests.harness.project_files import OTHER, USDC, event, load, workflow

EVENT = {"id": "1", "contract": "USDC", "name": "Transfer", "log_index": 0, "block_number": 15, "args": {}}


@pytest.mark.parametrize(
    ("known", "outcome", "words"),
    [
        ({"tx": {"from": OTHER}}, "filtered", "is false"),
        ({"tx": {"from": USDC.lower()}}, "not seen", "`rflow replay --live` runs it"),
        pytest.param({}, "filtered", "cannot be judged again", id="the node does not give the transaction"),
    ],
)
def test_a_live_replay_is_advised_only_for_an_event_that_is_known_to_pass(known, outcome, words):
    watching = load(workflow(trigger=event(f"where: '${{{{ trigger.tx.from != \"{OTHER}\" }}}}'"))).workflows["w"]
    [subscription] = watching.trigger_subscriptions
    cursors = {subscription.id: {"start": 10, "through": 20}}
    evidence = Evidence(NoReceipt.UNANSWERED, {}, [], set(), set(), {}, cursors, {}, {}, {}, set())
    verdict = _unclaimed(watching.trigger, subscription, EVENT | known, evidence)
    assert (verdict["outcome"], words in verdict["detail"]) == (outcome, True), verdict
