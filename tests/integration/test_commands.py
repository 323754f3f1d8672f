"""The command line, with no chain."""

import json
import subprocess
import sys

import pytest
from psycopg.types.json import Jsonb

from rflow.ops.cli import COMMANDS
from tests.harness.project import COMMAND

PROJECT = """
    networks:
      local: { chain_id: 31337, rpc: "http://127.0.0.1:1/v2/a-key-of-the-provider" }
    contracts:
      Token: { abi: erc20, address: "0x5FbDB2315678afecb367f032d93F642f64180aa3" }
    channels: { log: { console: true } }
    workflows:
      whale:
        trigger: { event: { contract: Token, name: Transfer, network: local } }
        steps: [{ notify: { channel: log, message: hello } }]
"""
INSERT_RUN = """
    INSERT INTO rflow.runs (key, workflow, version, handler, trigger, context)
    SELECT 'run-' || n, 'whale', 'v', 'steps', %s, '{}' FROM generate_series(1, %s) AS n
"""


@pytest.mark.parametrize("command", ["", *COMMANDS, "runs show", "runs retry", "runs cancel", "stack up", "stack env"])
def test_help_has_an_example_and_imports_nothing_heavy(command):
    words = [sys.executable, "-X", "importtime", "-m", "rflow", *command.split(), "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "Example" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"psycopg", "aiohttp", "aiokafka", "lark", "rich", "web3"}


def test_validate_reports_every_mistake_with_its_line(project):
    made = project(PROJECT.replace("contract: Token", "contract: Tokn").replace("channel: log", "channel: lgo"))
    result = made.run("validate", "--json")
    assert result.returncode == 2
    assert [error["line"] for error in json.loads(result.stdout)["errors"]] == [10, 11]
    assert "Tokn" in result.stderr and "Traceback" not in result.stderr


def test_reading_commands_work_before_the_first_run(project):
    made = project(PROJECT)
    (row,) = made.json("ls")
    assert (row["workflow"], row["cursor"], row["state"], row["runs"]) == ("whale", None, "not started", 0)
    exists = {table["name"]: table["exists"] for table in made.json("tables")}
    assert exists["rflow.runs"] and not exists["rflow_indexer_rflow_idx_token.transfer"]
    assert made.json("query", f"select {2**200} as big, 0.10 as part") == [{"big": str(2**200), "part": "0.10"}]
    assert made.run("query", "delete from rflow.runs").returncode == 2


def test_runs_are_listed_exactly_and_shown_harmlessly(project):
    made = project(PROJECT)
    assert made.json("runs") == []
    made.sql(INSERT_RUN, [Jsonb({"block_number": 7, "args": {"value": 2**200, "memo": "\x1b[2J[bold]"}}), 101])
    (made.folder / "rflow.yaml").rename(made.folder / "other.yaml")
    runs = made.json("-c", "other.yaml", "runs")
    assert (len(runs), runs[0]["key"], runs[0]["trigger"]["block_number"]) == (101, "run-101", 7)
    assert runs[0]["trigger"]["args"]["value"] == str(2**200)
    assert made.run("runs", "-c", "other.yaml").stdout.count("pending") == 100
    assert r"memo: \x1b[2J[bold]" in made.run("runs", "-c", "other.yaml", "show", "run-1").stdout
    assert made.json("runs", "cancel", "run-1", "-c", "other.yaml")["status"] == "failed"
    assert made.json("runs", "retry", "run-1", "-c", "other.yaml")["status"] == "pending"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["runs", "--workflow", "whael"], "Did you mean 'whale'?"),
        (["runs", "show", "nothing"], "no run with the key 'nothing'"),
        (["run", "--role", "indexer,sink"], "Did you mean 'sinks'?"),
        (["run", "--network", "base"], "Choices: local"),
        (["ls", "-c", "absent.yaml"], "absent.yaml"),
    ],
)
def test_a_mistyped_command_is_one_line_and_status_2(project, words, message):
    result = project(PROJECT).run(*words)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_closed_pipe_is_no_error_message(project):
    made = project(PROJECT)
    words = [COMMAND, "query", "select generate_series(1, 50000)"]
    with subprocess.Popen(
        words, cwd=made.folder, env=made.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as query:
        query.stdout.close()
        assert query.stderr.read() == b""
