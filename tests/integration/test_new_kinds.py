"""A kind that is defined in one file and registered works in every command, with no other change."""

import json
import re
import sys
from pathlib import Path
from urllib.request import urlopen

import jsonschema
import pytest

from tests.harness.project_files import as_an_editor_reads
from tests.harness.projects import ALICE, project_text

REGISTER = f"""
import sys
sys.path.append({str(Path(__file__).parents[1] / "kinds")!r})

import step_kind, trigger_kind
from rflow.sinks.steps.kinds import STEPS
from rflow.streams.triggers.kinds import TRIGGERS

STEPS.register(step_kind.KIND)
TRIGGERS.register(trigger_kind.KIND)
"""
RFLOW = REGISTER + "from rflow.ops.cli import main; main()"
PRINT_SCHEMA = REGISTER + "import json; from rflow.ops.kinds import project_schema; print(json.dumps(project_schema()))"

WORKFLOWS = """
    note:
      trigger: { event: { contract: Token, name: Transfer, start_block: 0 } }
      steps:
        - id: saved
          write_file: { path: note.txt, text: 'minted ${{ trigger.args.value }}' }
        - notify: { channel: ops, message: 'wrote ${{ steps.saved.output.bytes }} bytes' }
    pairs:
      trigger: { batch: { contract: Token, name: Approval, start_block: 0, size: 2 } }
      steps:
        - notify: { channel: ops, message: 'batch from ${{ batch.first_block }} to ${{ trigger.block_number }}' }
"""


@pytest.fixture
def text(chain, token, webhook):
    return project_text(chain, webhook, {"Token": token}, WORKFLOWS)


@pytest.fixture
def made(project, text):
    made = project(text)
    made.command = [sys.executable, "-c", RFLOW]
    return made


def test_validate_makes_the_checks_of_new_kinds_and_knows_their_outputs(made, text):
    assert made.json("validate")["valid"]
    text = text.replace("size: 2", "size: 1, sise: 2").replace("batch.first_block", "batch.frist_block")
    made.rewrite(text.replace("path: note.txt", "pth: 1, path: /note.txt").replace("output.bytes", "output.bites"))
    refused = made.run("validate")
    assert refused.returncode != 0
    for words in ("unknown key `pth`", "must be a relative path", "bites", "`sise`", "a batch of one", "frist_block"):
        assert words in refused.stderr


def test_the_editor_schema_has_the_keys_of_new_kinds(made, text):
    made.command = [sys.executable, "-c", PRINT_SCHEMA]
    editor = jsonschema.Draft202012Validator(json.loads(made.run(check=True).stdout))
    written = (made.folder / "rflow.yaml").read_text()
    assert editor.is_valid(as_an_editor_reads(written))
    assert not editor.is_valid(as_an_editor_reads(written.replace("path: note.txt, ", "")))
    assert not editor.is_valid(as_an_editor_reads(written.replace(", size: 2", "")))


def test_a_new_step_is_rehearsed_without_its_effect(made):
    made.write("fixture.json", {"trigger": {"args": {"value": 5}}, "outputs": {"saved": {"bytes": 99}}})
    [run] = made.json("test", "note", "--fixture", "fixture.json")["runs"]
    assert (run["steps"][0]["kind"], run["steps"][0]["inputs"]["text"]) == ("write_file", "minted 5")
    assert run["messages"] == ["wrote 99 bytes"]
    assert not (made.folder / "note.txt").exists()


def test_a_timeline_runs_through_a_new_triggers_operator(made):
    made.write("fixture.json", {"timeline": [{"event": "Approval"}] * 3, "expect": 1})
    told = made.run("test", "pairs", "--fixture", "fixture.json", check=True).stdout
    for words in ("#1: collected: as number 1", "#2: fired", "#3: still collected: its batch has 1 of 2", "batch from"):
        assert words in told


def test_new_kinds_run_and_are_explained(made, chain, token, webhook, eventually):
    chain.send(token, "mint", ALICE, 250)
    first = chain.send(token, "approve", ALICE, 1)
    process = made.start("run", "--http", "127.0.0.1:0")
    eventually(lambda: webhook.messages)
    eventually(lambda: made.sql("SELECT status FROM rflow.runs") == [("succeeded",)])
    eventually(lambda: made.sql("SELECT FROM rflow.operator_events WHERE NOT value ? 'queued_by'"))
    [url] = re.findall(r"serving on (\S+)", process.log)
    with urlopen(f"{url}/api/correlations") as reply:
        assert [(row["workflow"], row["detail"]) for row in json.load(reply)] == [("pairs", "its batch has 1 of 2")]
    assert process.stop() == 0
    assert (made.folder / "note.txt").read_text() == "minted 250"
    assert webhook.messages == ["wrote 10 bytes"]
    [(key, tx_hash, steps)] = made.sql("SELECT key, trigger ->> 'tx_hash', steps FROM rflow.runs")
    assert (steps[0]["kind"], steps[0]["output"]) == ("write_file", {"bytes": 10})

    def why(workflow, tx_hash):
        [verdict] = [verdict for verdict in made.json("why", tx_hash) if verdict["workflow"] == workflow]
        return verdict

    verdict = why("note", tx_hash)
    assert (verdict["outcome"], verdict["run_key"]) == ("fired", key)
    verdict = why("pairs", first["transactionHash"])
    assert (verdict["outcome"], verdict["detail"]) == ("collected", "its batch has 1 of 2")

    # The first half of the batch reaches the new process through the checkpoint.
    second = chain.send(token, "approve", ALICE, 2)
    made.start()
    eventually(lambda: len(webhook.messages) == 2)
    blocks = [int(receipt["blockNumber"], 16) for receipt in (first, second)]
    assert webhook.messages[1] == f"batch from {blocks[0]} to {blocks[1]}"
    [(key,)] = made.sql("SELECT key FROM rflow.runs WHERE workflow = 'pairs'")
    verdict = why("pairs", first["transactionHash"])
    assert (verdict["outcome"], verdict["run_key"]) == ("fired", key)
