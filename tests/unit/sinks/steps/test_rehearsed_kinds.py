"""A rehearsal runs a kind's own `execute`, and only its effects are replaced."""

import asyncio
from dataclasses import dataclass, replace

import pytest

from rflow.errors import PermanentError
from rflow.schemas.project.steps import Step
from rflow.schemas.project.workflows import Handler
from rflow.schemas.runs import NewRun
from rflow.sinks.engine.action import Done, StepAction
from tests.harness.rehearsals import rehearse
from tests.harness.runner import project_of, transfer


@dataclass(frozen=True)
class Scripted(StepAction):
    script: object

    @classmethod
    def load(cls, node, place):
        raise NotImplementedError

    def render(self, project, context):
        return {}

    async def execute(self, attempt, inputs):
        return await self.script(attempt)


def rehearsed(script, outputs=None):
    """The reports of the scripted step, and of a message that quotes its output."""
    body = "steps: [{id: it, delay: 1s}, {notify: {channel: hook, message: 'got ${{ steps.it.output }}'}}]"
    project = project_of({"w": body})
    steps = (Step("it", "scripted", Scripted(script)), project.workflows["w"].every_step[1])
    workflow = replace(project.workflows["w"], handlers={Handler.STEPS: steps})
    return rehearse(project, NewRun("key", workflow, transfer(1)), outputs or {})


async def computes(attempt):
    return Done(42)


async def reaches_out(attempt):
    return await attempt.perform(lambda effects: pytest.fail("a rehearsal called an effect"))


def test_a_step_with_no_effect_gives_its_real_output():
    assert rehearsed(computes)[1]["inputs"]["message"] == "got 42"


@pytest.mark.parametrize("script", [computes, reaches_out])
def test_a_stand_in_is_the_steps_output(script):
    assert rehearsed(script, {"it": 7})[1]["inputs"]["message"] == "got 7"


def test_the_output_of_an_effect_with_no_stand_in_is_unknown():
    assert [step["status"] for step in rehearsed(reaches_out)] == ["succeeded", "unknown"]


def test_an_error_in_execute_fails_the_step():
    async def refuses(attempt):
        raise PermanentError("too much")

    assert [(step["status"], step["error"]) for step in rehearsed(refuses)] == [("failed", "too much")]


def test_a_kind_that_waits_outside_an_effect_is_a_bug():
    with pytest.raises(AssertionError, match="a scripted step waited for something outside"):
        rehearsed(lambda attempt: asyncio.sleep(0))
