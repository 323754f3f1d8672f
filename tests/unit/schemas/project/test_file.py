import re
from decimal import Decimal

import pytest

from rflow.errors import UserError
from rflow.ops.kinds import load_project
from rflow.schemas.project.loader import ProjectError, restore_workflow
from rflow.schemas.project.sql_check import check_read_only, tables_read
from tests.harness.project_files import (
    KEY,
    OTHER,
    TRANSFER,
    USDC,
    as_an_editor_reads,
    editor,
    event,
    first_step,
    load,
    refusal,
    text_of,
    workflow,
)


def test_scalars_keep_their_meaning():
    text = workflow("set_state: {key: k, value: [no, TRUE, 010, 1:30, 1e18, 1_000, 0.1, 0x00Ab]}")
    value = load(text).workflows["w"].every_step[0].action.value.evaluate({})
    assert value == ["no", True, 10, "1:30", 10**18, 1000, Decimal("0.1"), "0x00Ab"]


def test_a_windows_file_loads_and_the_environment_beats_dotenv(tmp_path):
    text = text_of(name="${A}-${B}-${C:-c}").replace("\n", "\r\n")
    (tmp_path / "rflow.yaml").write_text(text, encoding="utf-8-sig")
    (tmp_path / ".env").write_text("A=a\r\nB=lost\r\n", encoding="utf-8-sig")
    project = load_project(tmp_path / "rflow.yaml", {"B": "b", "RFLOW_KAFKA": "k:1"})
    assert (project.name, project.kafka.bootstrap, project.database_url) == ("a-b-c", "k:1", None)
    assert project.contracts["USDC"].addresses == {"eth": (USDC.lower(),)}


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({"database": '"${DATABASE_URL}"'}, {"DATABASE_URL": ""}, "database: is empty"),
        ({"database": '"${DATABASE_URL}"'}, {"DATABASE_URL": " "}, "database: is empty"),
        ({"database": '""'}, {}, "database: is empty"),
        ({"kafka": '{bootstrap: "${BROKERS}"}'}, {"BROKERS": ""}, "kafka.bootstrap: is empty"),
        ({}, {"RFLOW_DATABASE_URL": ""}, "RFLOW_DATABASE_URL: is set and empty"),
        ({}, {"RFLOW_KAFKA": ""}, "RFLOW_KAFKA: is set and empty"),
    ],
)
def test_an_empty_address_never_selects_an_embedded_server(settings, env, message):
    with pytest.raises(ProjectError, match=message):
        load(**settings, env=env)


def test_an_address_that_is_written_as_optional_may_be_empty():
    project = load(database='"${DATABASE_URL:-}"', kafka='{bootstrap: "${BROKERS:-}"}', env={"DATABASE_URL": ""})
    assert (project.database_url, project.kafka.bootstrap) == (None, None)


def test_the_environment_never_becomes_an_expression_nor_part_of_the_definition():
    project = load(workflow('notify: {channel: ops, message: "${M}"}'), env={"M": "${{ secrets.key }}"})
    original = project.workflows["w"]
    restored = restore_workflow(project, "w", original.definition)
    assert restored.every_step[0].action.message.evaluate({}) == "${{ secrets.key }}"
    assert restored.version == original.version and "${M}" in original.definition


def test_every_kind_of_secret_is_redacted():
    step = 'http_call: {url: "http://h/", headers: {X-Key: "${TOKEN}"}}'
    project = load(workflow(step), env={"TOKEN": "tokenvalue", "RFLOW_DATABASE_URL": "postgresql://u:dbpass@h/d"})
    assert set(project.redactor.text(f"tokenvalue dbpass hunter22 pr0viderKey {KEY}").split()) == {"[secret]"}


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
        (workflow("read: {contract: USDC, function: balanceOf, args: [1]}"), "40 hex digits"),
        (workflow(trigger=f"event: {{{TRANSFER}, where: }}"), "is empty"),
        (workflow(trigger=f"event: {{{TRANSFER}, start_block: 9, end_block: 8}}"), "before start_block"),
        (workflow(trigger=f"all: {{within: 0s, events: [{{id: a, event: {{{TRANSFER}}}}}]}}"), "positive duration"),
        (workflow(trigger=f'any: {{events: [{{id: a, event: {{{TRANSFER}, where: "${{{{ state.x }}}}"}}}}]}}'), "only"),
        (workflow(trigger="schedule: {cron: often}"), "cron expression"),
        (workflow(trigger="schedule: 0 0 31 2 *"), "never comes"),
        (workflow(trigger=event("end_block: latest")), "end_block: must be live or a block number, not `latest`"),
        (workflow(trigger=event("confirmations: finalised")), "Did you mean `finalized`"),
        (workflow(trigger=event("confirmations: -1")), "finalized, safe or a number of blocks, not `-1`"),
        (workflow(trigger=event("run_on: twice")), "one of confirmed, unconfirmed, both, not `twice`"),
        (workflow(trigger=event("network: eht")), "Did you mean `eth`"),
        (workflow(trigger=event("where: trigger.args.value > 1")), "${{"),
        (workflow(trigger=event('where: "${{ true && true }}"')), "write `and`"),
        (workflow(trigger=event('where: "${{ event.args.value > 1 }}"')), "elsewhere write `trigger`"),
        (workflow(trigger=event("where: \"${{ trigger.args.value > 'ten' }}\"")), "text"),
        (workflow(trigger=event("throttle: {count: 5, window: 1h}")), "threshold: is required"),
        (workflow(trigger="event: {contract: usdc, name: Transfer}"), "Did you mean `USDC`"),
        (workflow(trigger="event: {contract: USDC, name: Tranfer}"), "Approval"),
        (workflow(trigger=f"event: {{{TRANSFER}}}, schedule: '@daily'"), "takes only one of"),
        (workflow(trigger=f"all: {{events: [{{id: a, event: {{{TRANSFER}}}}}]}}"), "within: is required"),
        (workflow(trigger="query: {sql: select 1, every: 1m}"), "condition: is required"),
        (workflow('query: {sql: "select ${{ now }}"}'), "put the values in `args`"),
        (workflow("query: {sql: 'select $2', args: [1]}"), "uses $2, but `args` has 1"),
        (workflow("notfy: {}"), "Did you mean `notify`"),
        (workflow("id: a, delay: 1s}, {id: a, delay: 1s"), "another step of this list"),
        (workflow("id: 007, delay: 1s"), "put quotes around `007`"),
        (workflow('if: "${{ steps.b.output }}", delay: 1s}, {id: b, delay: 1s'), "`b`"),
        (workflow('notify: {channel: ops, message: "${{ reorg.depth }}"}'), "it is for `on_reorg`"),
        (workflow("delay: 1s, retry: {attempts: 2, backoff: 1m, max_backoff: 1s}"), "shorter than backoff"),
        (workflow("http_call: {url: http://h, headers: {Content-Length: 1}}"), "sets this header itself"),
        (workflow("read: {contract: USDC, function: balanceOf}"), "does not take 0 arguments"),
        (workflow(f"send_transaction: {{signer: payer, to: {OTHER}, function: poke}}"), "a whole signature"),
        (workflow(f"send_transaction: {{signer: payer, to: {OTHER}, value: 0.5}}"), "`0.5 ether`"),
        (workflow(f"wait_for: {{confirmations: 1, {event('confirmations: 2')}}}"), "keep one"),
        (workflow(concurrency=0), "a whole number from 1"),
        (workflow(rate_limit="5"), "the keys count, window"),
        ("kafka: {replication: three}", "not `three`"),
        ("kafka: {tls: true}", "need `bootstrap`"),
        ("kafka: {bootstrap: k, tls: {ca_file: gone.pem}}", "no file at `gone.pem`"),
        ("kafka: {bootstrap: k, sasl: {mechanism: SCRAM-256, username: u, password: p}}", "`SCRAM-SHA-256`?"),
        ("constants: {a: ${A}}", "Put quotes around a value that holds ${"),
        ("constants:\n  a: note: this", "a colon and a space"),
        ("constants:\n  a: */5 * * * *", "starts with *"),
        ("constants:\n\ta: 1", "not tabs"),
        ('constants: {a: "C:\\dir"}', "backslash"),
        ("constants: {a: !!python/name:os.system ''}", "tags are not supported"),
        ("constants: {a: \x07}", "7: not valid YAML: it holds the character U+0007"),
        ("database:\xa0x\nconstants: {}", "Line 7 holds a no-break space"),
        ("constants:\n  a:\xa01\n\n\n  b: 2", "Line 8 holds a no-break space"),
        ('constants:\n  a: "x"\xa0# note', "Line 8 holds a no-break space"),
        ("# Note:\xa0pasted\nconstants:\n  a: 1\n\tb: 1", "not tabs"),
        ("---\nname: other", "a second YAML document"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ProjectError, match=re.escape(message)):
        load(text)


def test_every_section_reports_its_mistakes_at_once():
    error = refusal(
        workflow("delay: soon}, {notify: {channel: nobody, message: m}", event("confirmations: x")),
        name="two words",
        networks="{eth: {chain_id: one, rpc: ftp://node}}",
        contracts="{USDC: {abi: erc2O, network: mars, address: {eth: 0x12, moon: 0x34}}}",
        channels="{ops: {console: maybe}}",
        signers="{payer: {private_key: short, budget: lots}}",
    )
    assert [problem.line for problem in error.problems] == [1, 2, 2, 3, 3, 3, 3, 3, 4, 6, 6, 9, 10, 10]


@pytest.mark.parametrize(
    "sections",
    [
        {"signers": "{payer: {private_key: S3CRET}}"},
        {"signers": f"{{payer: {{private_key:{'ab' * 32}}}}}"},
        {"signers": f"{{payer: {'ab' * 32}}}"},
        {"signers": f"{{payer: {{keystore: {'ab' * 32}, password: p}}}}"},
        {"networks": "{eth: {chain_id: 1, rpc: node/S3CRET}}"},
        {"networks": "{eth: {chain_id: 1, rcp: https://node/S3CRET}}"},
        {"networks": "{eth: {chain_id: 1, rpc:https://node/S3CRET}}"},
        {"networks": "{eth: {chain_id: '${VALUE}', rpc: http://a}}"},
        {"channels": "{ops: https://hook/S3CRET}"},
        {"channels": "{ops: {webhook: 'S3CRET}"},
        {"kafka": "{bootstrap: 'user:S3CRET@k:9092'}"},
        {"kafka": "{bootstrap: k, sasl: S3CRET}"},
        {"secrets": "S3CRET"},
        {"health": "https://ping/S3CRET"},
        {"health": "{notify: 'https://hook/S3CRET'}"},
        {"lists": "{partners: 'https://api/list?key=S3CRET'}"},
        {"contracts": "{USDC: {abi: 'https://explorer/api?apikey=S3CRET', address: any}}"},
    ],
    ids=str,
)
def test_a_mistake_quotes_no_secret(sections):
    assert not re.search("S3CRET|abab", str(refusal(env={"VALUE": "S3CRET"}, **sections)))


def test_a_restored_workflow_teaches_the_redactor_its_secrets():
    env = {"AUTH": "Bearer t0ps3cret", "API_KEY": "b0dys3cret"}
    step = 'http_call: {url: http://h, headers: {Authorization: "${AUTH}"}, json: {key: "${API_KEY}"}}'
    definition = load(workflow(step), env=env).workflows["w"].definition
    assert "s3cret" not in definition
    project = load(env=env)
    held = project.redactor
    assert held.text("t0ps3cret") == "t0ps3cret"
    restore_workflow(project, "w", definition)
    assert held.text("t0ps3cret b0dys3cret hunter22") == "[secret] [secret] [secret]"


def test_names_and_addresses_in_urls_are_not_taken_for_secrets():
    project = load(
        workflow('http_call: {url: "http://prices/${CHAIN}/${TOKEN}"}'),
        env={"CHAIN": "ethereum", "TOKEN": OTHER},
        networks="{ethereum: {chain_id: 1, rpc: https://node/ethereum/pr0viderKey}}",
        channels="{ops: {webhook: https://hook/transfers}}",
    )
    ordinary = f"3 transfers of {OTHER} on ethereum"
    assert project.redactor.text(ordinary) == ordinary
    assert project.redactor.text("https://hook/transfers pr0viderKey") == "https://hook[secret] [secret]"


@pytest.mark.parametrize(
    ("expression", "value", "result"),
    [
        ("${V} + 1", "41", 42),
        ("${V} ** 2", "-2", 4),
        ("${GONE:-7} * 2", "", 14),
        ("wei('${V}', 6)", "1.5", 1_500_000),
        ("${V}", "secrets.key", "secrets.key"),
        ("${V}", "1 + 1", "1 + 1"),
        ("'a ${V}'", "' + secrets.key + '\\", "a ' + secrets.key + '\\"),
        ("'${V}'", "}} ${{ secrets.key }}", "}} ${{ secrets.key }}"),
        ("'$${V}'", "x", "${V}"),
    ],
)
def test_a_variable_inside_an_expression_is_one_literal(expression, value, result):
    project = load(workflow(f'set_state: {{key: k, value: "${{{{ {expression} }}}}"}}'), env={"V": value})
    assert first_step(project).action.value.evaluate({}) == result
    assert expression in project.workflows["w"].definition


def test_numbers_may_be_quoted_or_come_from_the_environment_and_words_take_any_case():
    project = load(
        workflow(
            "delay: 1H, retry: '2'",
            event("confirmations: '${DEPTH}', start_block: '19000000', end_block: LIVE, run_on: Both"),
            concurrency='"${GONE:-3}"',
        ),
        env={"DEPTH": "12", "CHAIN": "0x1"},
        networks="{eth: {chain_id: '${CHAIN}', rpc: http://a, confirmations: Safe}}",
    )
    subscription, step, network = project.subscriptions[0], first_step(project), project.networks["eth"]
    assert (subscription.confirmations, subscription.start, subscription.end, len(subscription.phases)) == (
        12,
        19_000_000,
        None,
        2,
    )
    assert (step.action.seconds, step.retry.attempts, project.workflows["w"].concurrency) == (3600, 3, 3)
    assert (network.chain_id, network.confirmations) == (1, "safe")


@pytest.mark.parametrize("floor", ["1.5", "'1.5'", "'${FLOOR}'"])
def test_a_constant_is_an_amount_however_it_is_written(floor):
    text = workflow('set_state: {key: k, value: "${{ wei(constants.floor, 6) }}"}')
    project = load(text, env={"FLOOR": "1.5"}, constants=f"{{floor: {floor}}}")
    assert first_step(project).action.value.evaluate({}) == 1_500_000


def test_anchors_merges_empty_sections_and_escaped_emoji_load():
    project = load(
        f"""
        x-transfer: &transfer {{{TRANSFER}, confirmations: 1}}
        lists:
        workflows:
          w:
            trigger: {{event: {{<<: *transfer, confirmations: 2}}}}
            steps: [{{notify: {{channel: ops, message: "\\ud83d\\udc33"}}}}]
            on_reorg:
        """
    )
    assert (project.subscriptions[0].confirmations, first_step(project).action.message.evaluate({})) == (2, "🐳")


@pytest.mark.parametrize(
    "text",
    [workflow("notfy: {}"), workflow(trigger=event("run_on: twice")), workflow(trigger="event: {contract: USDC}")],
)
def test_an_editor_marks_what_the_loader_refuses(text):
    assert refusal(text).problems and not editor().is_valid(as_an_editor_reads(text_of(text)))


def test_a_wait_is_indexed_from_the_start_of_its_trigger():
    text = workflow(f"timeout: 1h30m, wait_for: {{event: {{{TRANSFER}}}}}", f"event: {{{TRANSFER}, start_block: 7}}")
    wait = load(text).workflows["w"].every_step[0].action
    assert (wait.subscriptions[0].start, wait.timeout_seconds) == (7, 5400)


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
    with pytest.raises(UserError):
        check_read_only(sql, 0)


def test_tables_read_leaves_out_the_names_of_with():
    assert tables_read("with a as (select * from S.t, b) select * from a") == {("s", "t"), (None, "b")}


def test_what_yaml_1_1_would_misread_is_kept():
    step = first_step(load(workflow("set_state: {key: k, value: {on: no, a: 1.0e+18, b: 1000000000000000001.0}}")))
    assert step.action.value.evaluate({}) == {"on": "no", "a": 10**18, "b": 10**18 + 1}
