import re
import textwrap
from decimal import Decimal
from pathlib import Path

import pytest

from rflow.schemas.config import ProjectError, load_project, parse_project, restore_workflow
from rflow.schemas.errors import Mistake
from rflow.schemas.sql_check import check_read_only, tables_read

USDC = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"
BASE = f"""name: t
networks: {{eth: {{chain_id: 1, rpc: "http://node/v2/providerkey"}}}}
contracts: {{USDC: {{abi: erc20, address: {USDC}}}}}
channels: {{ops: {{console: true}}}}
secrets: {{key: hunter22}}
signers: {{payer: {{private_key: {"1" * 64}, allow: [USDC], budget: 0.5 ether}}}}
"""
TRANSFER = "contract: USDC, name: Transfer"


def load(more="", base=BASE, **environ):
    return parse_project(base + textwrap.dedent(more), Path("/nowhere/rflow.yaml"), environ)


def workflow(step="delay: 1s", trigger=f"event: {{{TRANSFER}}}"):
    return f"workflows:\n  w:\n    trigger: {{{trigger}}}\n    steps: [{{{step}}}]\n"


def test_scalars_keep_their_meaning():
    text = workflow("set_state: {key: k, value: [no, TRUE, 010, 1:30, 1e18, 1_000, 0.1, 0x00Ab]}")
    value = load(text).workflows["w"].every_step[0].action.value.evaluate({})
    assert value == ["no", True, 10, "1:30", 10**18, 1000, Decimal("0.1"), "0x00Ab"]


def test_a_windows_file_loads_and_the_environment_beats_dotenv(tmp_path):
    text = BASE.replace("name: t", "name: ${A}-${B}-${C:-c}").replace("\n", "\r\n")
    (tmp_path / "rflow.yaml").write_text(text, encoding="utf-8-sig")
    (tmp_path / ".env").write_text("A=a\r\nB=lost\r\n", encoding="utf-8-sig")
    project = load_project(tmp_path / "rflow.yaml", {"B": "b", "RFLOW_KAFKA": "k:1", "RFLOW_DATABASE_URL": ""})
    assert (project.name, project.kafka.bootstrap, project.database_url) == ("a-b-c", "k:1", None)
    assert project.contracts["USDC"].addresses == {"eth": (USDC.lower(),)}
    assert project.signers["payer"].budget.amount_wei == 5 * 10**17


def test_the_environment_never_becomes_an_expression_nor_part_of_the_definition():
    project = load(workflow('notify: {channel: ops, message: "${M}"}'), M="${{ secrets.key }}")
    original = project.workflows["w"]
    restored = restore_workflow(project, "w", original.definition)
    assert restored.every_step[0].action.message.evaluate({}) == "${{ secrets.key }}"
    assert restored.version == original.version and "${M}" in original.definition


def test_every_kind_of_secret_is_redacted():
    step = 'http_call: {url: "http://h/", headers: {X-Key: "${TOKEN}"}}'
    project = load(workflow(step), TOKEN="tokenvalue", RFLOW_DATABASE_URL="postgresql://u:dbpass@h/d")
    assert set(project.redactor.text(f"tokenvalue dbpass hunter22 providerkey {'1' * 64}").split()) == {"[secret]"}


def test_mistakes_of_shape_and_meaning_come_together_with_their_lines():
    text = workflow(
        'notify: {chanel: ops, message: "${{ trigger.args.valeu }}"}', f"event: {{{TRANSFER}, end_block: x}}"
    )
    with pytest.raises(ProjectError) as caught:
        load(text)
    assert [problem.line for problem in caught.value.problems] == [9, 10, 10, 10]
    assert "Did you mean `channel`" in str(caught.value) and "Did you mean `value`" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: again", "duplicate key `name`"),
        ("database: ${GONE}", "GONE is not set"),
        ("database: mysql://u:p@h", "not shown"),
        ("retention: {claims: 1d}", "shorter than kafka.retention"),
        ("constants: " + "[" * 99 + "]" * 99, "levels of nesting"),
        ("x-0: &a0 [a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)), "over the limit"),
        (workflow("delay: 5"), "a duration with a unit"),
        (workflow("notify: {channel: opps, message: m}"), "Did you mean `ops`"),
        (workflow('set_state: {key: k, value: "${{ secrets.key }}"}'), "`secrets` is not available"),
        (workflow('http_call: {url: "http://h${{ trigger.name }}/"}'), "scheme and host"),
        (workflow(f"send_transaction: {{signer: payer, to: 0x{'2' * 40}}}"), "`allow` list"),
        (workflow("read: {contract: USDC, function: balanceOf, args: [1]}"), "40 hex digits"),
        (workflow(trigger=f"event: {{{TRANSFER}, where: }}"), "is empty"),
        (workflow(trigger=f"event: {{{TRANSFER}, start_block: 9, end_block: 8}}"), "before start_block"),
        (workflow(trigger=f"all: {{within: 0s, events: [{{id: a, event: {{{TRANSFER}}}}}]}}"), "positive duration"),
        (workflow(trigger=f'any: {{events: [{{id: a, event: {{{TRANSFER}, where: "${{{{ lists.x }}}}"}}}}]}}'), "only"),
        (workflow(trigger="schedule: {cron: often}"), "cron expression"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ProjectError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(("depth", "warnings"), [(0, 1), (5, 0)])
def test_paying_at_head_is_a_warning(depth, warnings):
    text = workflow(
        f"send_transaction: {{signer: payer, to: {USDC}}}", f"event: {{{TRANSFER}, confirmations: {depth}}}"
    )
    assert len(load(text).warnings) == warnings


def test_a_wait_is_indexed_from_the_start_of_its_trigger():
    text = workflow(f"timeout: 1h30m, wait_for: {{event: {{{TRANSFER}}}}}", f"event: {{{TRANSFER}, start_block: 7}}")
    wait = load(text).workflows["w"].every_step[0].action
    assert (wait.watches[0].start, wait.timeout_seconds) == (7, 5400)


@pytest.mark.parametrize(
    "sql",
    [
        "delete from t",
        "select 1; select 2",
        "with d as (delete from t returning *) select * from d",
        "select 1 into t",
        "select * from (select * from t for update) s",
        "select '${{ x }}'",
        "select $1",
        "selec 1",
    ],
)
def test_sql_that_is_not_one_plain_read_is_refused(sql):
    with pytest.raises(Mistake):
        check_read_only(sql, 0)


def test_tables_read_leaves_out_the_names_of_with():
    assert tables_read("with a as (select * from S.t, b) select * from a") == {("s", "t"), (None, "b")}
