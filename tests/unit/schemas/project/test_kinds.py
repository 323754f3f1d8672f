"""A registered kind is known to the loader and to the editor schema."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest

from rflow.ops.kinds import registered_kinds
from rflow.schemas.project.loader import ProjectError
from rflow.schemas.project.loader.editor_schema import editor_schema
from rflow.schemas.project.loader.kinds import CredentialKind, Registry
from rflow.schemas.project.loader.project import read_project
from rflow.schemas.project.loader.sections import Section, required
from rflow.schemas.project.loader.values import Count
from tests.harness.project_files import as_an_editor_reads, load, text_of, workflow

WRAPPER = """
from rflow.ops.cli import main
from rflow.schemas.project.loader.kinds import Kind
from rflow.sinks.steps.kinds import STEPS

STEPS.register(Kind("beep", "Beeps.", str))
main()
"""


class BeepShape(Section):
    times: Count = required("How often.")


def with_beep(things):
    kinds = registered_kinds()
    built_in = getattr(kinds, things)
    registry = Registry(built_in.noun, built_in.common)
    for kind in [*built_in.values(), CredentialKind("beep", "Beeps.", BeepShape)]:
        registry.register(kind)
    return replace(kinds, **{things: registry})


PLACES = {
    "steps": lambda entry: text_of(workflow(step=entry)),
    "triggers": lambda entry: text_of(workflow(trigger=entry)),
    "signers": lambda entry: text_of(signers=f"{{payer: {{{entry}}}}}"),
    "channels": lambda entry: text_of(channels=f"{{ops: {{{entry}}}}}"),
}


@pytest.mark.parametrize("things", PLACES)
def test_a_registered_kind_is_among_the_choices(things):
    with pytest.raises(ProjectError, match=r"unknown key `beeep`\. Did you mean .beep.\?") as caught:
        read_project(PLACES[things]("beeep: {}"), Path("/nowhere/rflow.yaml"), {}, with_beep(things))
    assert f"needs one of: {', '.join(getattr(registered_kinds(), things))}, beep" in str(caught.value)


@pytest.mark.parametrize("things", PLACES)
def test_the_editor_schema_has_a_registered_kinds_model(things):
    editor = jsonschema.Draft202012Validator(editor_schema(with_beep(things)))
    assert editor.is_valid(as_an_editor_reads(PLACES[things]("beep: {times: 2}")))
    assert not editor.is_valid(as_an_editor_reads(PLACES[things]("beep: {}")))


@pytest.mark.parametrize("key", ["beep", "retry"])
def test_a_key_that_is_taken_cannot_be_registered(key):
    with pytest.raises(ValueError, match=f"already has the key `{key}`"):
        with_beep("steps").steps.register(CredentialKind(key, "Again.", str))


def test_a_project_keeps_its_kinds():
    assert load().kinds.steps is registered_kinds().steps


def test_a_script_registers_a_kind_and_then_calls_main(tmp_path):
    (tmp_path / "rflow.yaml").write_text(text_of(workflow(step="beeep: loud")))
    done = subprocess.run([sys.executable, "-c", WRAPPER, "validate"], cwd=tmp_path, capture_output=True, text=True)
    assert "fail, beep" in done.stdout + done.stderr
