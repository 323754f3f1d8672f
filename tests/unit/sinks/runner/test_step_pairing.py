"""What a failed run's journal becomes under `rflow runs retry --current-definition`."""

import pytest

from rflow.schemas.project.workflows import Handler
from rflow.sinks.runner.step_pairing import pair_steps
from tests.harness.runner import project_of

ALERT = "{notify: {channel: [log, hook], message: hi}}"
MENDED = "{notify: {channel: [log], message: hi}}"


def relabelled(earlier, today, finished):
    before, after = (project_of({"w": f"steps: [{steps}]"}) for steps in (earlier, today))
    pairing = pair_steps(before.workflows["w"].definition, after.workflows["w"], Handler.STEPS, list(after.kinds.steps))
    return pairing.relabel(dict.fromkeys(finished, "notify"), {})


@pytest.mark.parametrize(
    ("today", "label"),
    [
        (MENDED, "steps[0] to log"),
        ("{delay: 1s}, " + MENDED, "steps[1] to log"),
        ("{notify: {channel: hook, message: new}}, " + ALERT, "steps[1] to log"),
    ],
)
def test_a_channel_that_has_the_message_stays_reached_wherever_its_step_is_now(today, label):
    assert relabelled(ALERT, today, ["steps[0] to log"]) == {"steps[0] to log": label}


def test_a_step_that_an_earlier_retry_removed_does_not_follow_the_one_that_took_its_place():
    removed = ["steps[0] (removed)", "steps[0] to log (removed)"]
    assert list(relabelled(ALERT, "{delay: 1s}, " + ALERT, removed).values()) == removed
