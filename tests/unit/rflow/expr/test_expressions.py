from decimal import Decimal

import pytest
from eth_utils import keccak, to_checksum_address

from rflow.expr import (
    ADDRESS,
    ANY,
    BOOL,
    HASHED,
    HEX,
    NUMBER,
    TEXT,
    Bounds,
    EvaluationError,
    ExpressionError,
    Guard,
    ListOf,
    MapOf,
    Nullable,
    Record,
    Scope,
    canonical,
    compile_condition,
    compile_value,
    render,
)

USDC = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"
OTHER = "0x00000000219ab540356cBB839Cbe05303d7705Fa"
SECRET = "0xDeadBeefSecret"
ARGS = {"from": ADDRESS, "to": ADDRESS, "value": NUMBER, "memo": TEXT, "tag": HASHED, "ok": BOOL, "in": NUMBER}
EVENT = Record({"args": Record(ARGS | {"values": ListOf(NUMBER), "items": TEXT}), "tx_hash": HEX, "chain_id": NUMBER})
SCOPE = Scope(
    roots={
        "event": EVENT,
        "events": Record({"deposit": EVENT, "paused": Nullable(EVENT)}),
        "steps": Record({"my-step": Record({"output": ANY})}),
        "state": MapOf(ANY),
        "output": ANY,
    },
    known={
        "constants": {
            "floor": "1000",
            "small": "200",
            "token": USDC,
            "word": "ten",
            "names": {USDC: "USDC", 1: "mainnet"},
            "floors": {"1": "500", "10": 7},
        },
        "lists": {"watched": [USDC, OTHER], "ids": ["5000", 6], "short": [USDC, "0x1234"], "empty": []},
        "secrets": {"key": SECRET, "hex": "0xAbCd"},
    },
    hints={"now": "a filter must give the same answer in a replay"},
)
TRANSFER = {
    "args": {
        "from": USDC.lower(),
        "to": OTHER,
        "value": 5000,
        "memo": "${{ secrets.key }}",
        "tag": "0x" + keccak(text="hi").hex(),
        "ok": True,
        "in": 3,
        "values": [1, 2, 3],
        "items": "x",
    },
    "tx_hash": "0xaa",
    "chain_id": 1,
}
CONTEXT = {
    "event": TRANSFER,
    "events": {"deposit": TRANSFER, "paused": None},
    "steps": {"my-step": {"output": {"rows": [{"n": Decimal("1.50")}]}}},
    "state": {USDC: 4, "text": "7", "nothing": None, "float": 0.5, "nan": Decimal("NaN")},
    "output": Decimal(2**255),
}


def compiled(source):
    return compile_value("${{ " + source + " }}", SCOPE)


def condition(source):
    return compile_condition("${{ " + source + " }}", SCOPE)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("1_000 + 1e18", 10**18 + 1000),
        ("1.5e18", 15 * 10**17),
        ("010", 10),
        ("0.1 + 0.2", Decimal("0.3")),
        ("2 ** 256 - 1", 2**256 - 1),
        ("-2 ** 2", -4),
        ("2 ** 3 ** 2", 512),
        ("2 ** -2", Decimal("0.25")),
        ("0 ** 0", 1),
        ("1 + 2 * 3 - 4 - 1", 2),
        ("(2 ** 256 - 1) / 10", Decimal(f"{2**256 - 1}e-1")),
        ("1 / 2 ** 256 * 2 ** 256 == 1", True),
        ("1 / 3", Decimal("0." + "3" * 100)),
        ("[-7 // 2, -7 % 2, -7.5 // 2, -7.5 % 2]", [-4, 1, -4, Decimal("0.5")]),
        ("-output", Decimal(-(2**255))),
        ("abs(-output) + 1", Decimal(2**255 + 1)),
        ("round(1.0001 ** 200000)", 484680305),
        ("[round(2.5), round(-2.5), round(2 / 3, 2)]", [3, -3, Decimal("0.67")]),
        ("[output == 2 ** 255, output > 2 ** 255 - 1, output < 2 ** 255 + 1]", [True, True, True]),
        (r"""'a }} \'b\'\n' + "c" """, "a }} 'b'\nc"),
        ("[1] + [2,]", [1, 2]),
        ("0xAB", "0xab"),
        ("'0xAB'", "0xab"),
        ("[int('0x10'), int(0xff), int('12'), int(-1.9)]", [16, 255, 12, -1]),
        ("event.args.from", USDC.lower()),
        ("[event.args.values, event.args.items, event.args.in]", [[1, 2, 3], "x", 3]),
        ("event['args'].values[-1]", 3),
        ("event.args.memo", "${{ secrets.key }}"),
        ("steps['my-step'].output.rows[0].n", Decimal("1.5")),
        (f"event.args.from == {USDC} and event.args.to == '{OTHER.lower()}'", True),
        ("event.args.to in lists.watched and event.args.from in lists.watched", True),
        ("event.args.to not in lists.empty", True),
        ("event.args.to in [event.args.from, lower(event.args.to)]", True),
        ("event.args.to < event.args.from", True),
        ("'Abc' == 'abc'", False),
        ("['crets' in event.args.memo, 'CRETS' in event.args.memo, 'A0B8' in event.args.from]", [True, False, True]),
        ("[constants.names[event.args.from], constants.names[event.chain_id]]", ["USDC", "mainnet"]),
        ("[state[event.args.from], event.args.from in state, 'x' in state]", [4, True, False]),
        ("constants.token", USDC.lower()),
        ("secrets.hex", "0xAbCd"),
        ("checksum(event.args.from)", to_checksum_address(USDC)),
        ("checksum(event.args.from) == event.args.from", True),
        ("event.args.tag == keccak('hi') and keccak(0x6869) == keccak('hi')", True),
        ("constants.floor", "1000"),
        ("event.args.value > constants.floor and constants.floor < event.args.value", True),
        ("[constants.floor == 1000, constants.floor == '1000', constants.floor > constants.small]", [True] * 3),
        ("[constants.floor * 2, constants.floor + constants.small, constants.floor + 'x']", [2000, 1200, "1000x"]),
        ("event.args.value in lists.ids and '5000' in lists.ids", True),
        ("event.args.value > constants.floors[event.chain_id]", True),
        ("default(state.floor, constants.floor) < event.args.value", True),
        ("[max(lists.ids), min(constants.floor, 1001), max(event.args.values)]", [5000, 1000, 3]),
        ("[0 or 'b', 'a' or 1 / event.args.value, 0 and 'b', 1 and 2 and 3, not []]", ["b", "a", 0, 3, True]),
        ("not event.args.value == 1", True),
        ("'a' if not event.args.ok else 'b' if event.args.ok else state.absent", "b"),
        ("events.paused.tx_hash or events.deposit.tx_hash", "0xaa"),
        ("[events.paused.args.values[0], events.paused.args.value, events.paused == null]", [None, None, True]),
        (
            "[events.paused.args.value > 1, events.paused.args.value == 1, event.args.value != null]",
            [False, False, True],
        ),
        ("[default(state.absent.deeper, 1), default(state.nothing, 2), default(0, 3)]", [1, 2, 0]),
        ("[default(event.args.values[3], 1), default(state.absent + 1, 2), default(constants.absent, 3)]", [1, 2, 3]),
        ("[wei('1000', 6), wei(1.5), wei('30', 'gwei'), wei(1, 'Ether')]", [10**9, 15 * 10**17, 3 * 10**10, 10**18]),
        ("format_units(event.args.value, 3) > 4.9", True),
        ("str(format_units(2 ** 256 - 1))", f"{2**256 - 1}"[:-18] + "." + f"{2**256 - 1}"[-18:]),
        ("[str(format_units(1)), str(format_units(10 ** 9, 6))]", ["0.000000000000000001", "1000"]),
        ("[len('abc'), len(event.args.values), upper('a'), lower('B')]", [3, 3, "A", "b"]),
    ],
)
def test_an_expression_gives_its_exact_value(source, expected):
    value = compiled(source).evaluate(CONTEXT)
    assert value == expected
    assert type(value) is type(expected)
    assert render(value) == render(expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("event.args.valeu > 1", "Did you mean `value`? Choices: from, in,"),
        ("default(event.args.valeu, 1)", "Did you mean `value`?"),
        ("args.value", "Did you mean `event.args`?"),
        ("evnt.args", "Did you mean `event`?"),
        ("lists.wached", "Did you mean `watched`?"),
        ("now > 1", "must give the same answer in a replay"),
        ("steps.my-step.output", "steps['my-step']"),
        ("event.args.values.length", "len(...)"),
        ("event.args.memo.__class__", "has no key `__class__`"),
        ("event.args.memo[0]", "no keys or positions"),
        ("event.args.memo.lower()", "as in `lower(x)`"),
        ("event.args.value > '1000'", "without quotes"),
        ("event.args.value == constants.word", "cannot compare"),
        ("event.args.value in ['1']", "cannot look for"),
        ("event.args.value in constants.floor", "not a list"),
        ("event.args.value > 0x10", "int(...) turns hex into a number"),
        ("event.args.ok == 1", "cannot compare"),
        ("event.args.ok + 1", "cannot add"),
        ("event.args.ok > false", "`>` needs a number or text"),
        ("event.args.to == 0x1234", "40 hex digits, not 4"),
        ("event.args.tag == 'hi'", "keccak('hi')"),
        ("event.args.to == 'vitalik.eth'", "can never equal"),
        ("event.args.to not in lists.short", "'0x1234'"),
        ("true && true", "write `and`"),
        ("true AND true", "write `and`"),
        ("true || true", "write `or`"),
        ("!true", "write `not`"),
        ("1 = 1", "write `==`"),
        ("1 === 1", "write `==`"),
        ("1 !== 1", "write `!=`"),
        ("1 <> 1", "write `!=`"),
        ("10 ^ 18", "write `**`"),
        ("1ether", "wei(5, 'gwei')"),
        ("0x12g4", "hex has only"),
        ("True", "write `true`"),
        ("1 < event.args.value < 5", "write `a < b and b < c`"),
        ("1 if true", "ends too soon"),
        ("1 2", "unexpected `2` at character 3"),
        ("", "empty"),
        ("'open", "closing quote"),
        (r"'\d'", "unknown escape"),
        ("formatUnits(1)", "Did you mean `format_units`?"),
        ("wei()", "wrong number of arguments"),
        ("len(1)", "needs text or a list"),
        ("wei('1.0000001', 6)", "more fraction digits"),
        ("wei(1, 'gewi')", "is not a unit"),
        ("wei(1, 256)", "from 0 to 255"),
        ("keccak(0x123)", "odd number"),
        ("checksum('x')", "not an address"),
        ("max([])", "empty list"),
        ("1 / 0", "division by zero"),
        ("2 ** 0.5", "whole number"),
        ("'a' * 3", "`*` needs a number"),
        ("9 ** 9 ** 9", "out of range"),
        ("2 ** 4096", "out of range"),
        ("1.5 ** 9999999", "out of range"),
        ("0.5 ** 9999999", "out of range"),
        ("1e999999999", "out of range"),
        pytest.param("9" * 5000, "out of range", id="long number"),
        pytest.param("[" * 5000 + "]" * 5000, "nested deeper", id="deep list"),
        pytest.param("not " * 5000 + "true", "nested deeper", id="deep negation"),
        pytest.param("output" + ".a" * 5000, "nested deeper", id="deep path"),
        pytest.param("1 + " * 30_000 + "1", "longer than the limit", id="long sum"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(source, message):
    with pytest.raises(ExpressionError) as caught:
        compiled(source)
    assert message in caught.value.problems[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("state.absent", "'absent' is not a key of `state`"),
        ("state.items", "'items' is not a key"),
        ("output.__class__", "cannot look up"),
        ("state.text[0]", "cannot look up"),
        ("state.nothing.x", "in null"),
        ("event.args.values[3]", "whose length is 3"),
        ("state.text > 5", "cannot compare the text '7' with the number 5"),
        ("state.text == 7", "cannot compare"),
        ("state.text != 7", "cannot compare"),
        ("state.text not in [7]", "cannot compare"),
        ("output == '7'", "cannot compare"),
        ("default(state.text > 5, false)", "cannot compare"),
        ("1 / (event.args.value - 5000)", "division by zero"),
        ("event.args.value ** event.args.value", "out of range"),
        ("format_units(events.paused.args.value)", "not null"),
        ("state.float > 0", "a float is not a value"),
        ("lower(state.float)", "a float is not a value"),
        ("state.nan > 0", "not a finite number"),
    ],
)
def test_a_fault_at_run_time_is_an_error_that_quotes_the_expression(source, message):
    with pytest.raises(EvaluationError) as caught:
        compiled(source).evaluate(CONTEXT)
    assert message in str(caught.value)
    assert source in str(caught.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"event.args.to == {USDC} or {OTHER}", "always counts as true"),
        ("event.args.value > null", "never true"),
        ("event.args.value > default(constants.flor, 1)", "Did you mean `floor`?"),
    ],
)
def test_a_likely_slip_is_a_warning(source, message):
    [warning] = condition(source).warnings
    assert message in warning


def test_every_mistake_in_a_value_is_listed():
    with pytest.raises(ExpressionError) as caught:
        compile_value({"a": ["${{ one + two }}"], "b": "${{ three }} and ${{ 1 && 2 }}"}, SCOPE)
    assert len(caught.value.problems) == 4


@pytest.mark.parametrize(
    "source",
    [
        "int(secrets.key)",
        "wei(1, secrets.key)",
        "constants[secrets.key]",
        "state[secrets.key]",
        "output > secrets.key",
        "int(event.args.memo + secrets.key)",
        "event.args.to == secrets.hex",
    ],
)
def test_an_error_never_shows_a_secret(source):
    with pytest.raises((ExpressionError, EvaluationError)) as caught:
        compiled(source).evaluate(CONTEXT)
    assert "deadbeef" not in str(caught.value).lower()
    assert "abcd" not in str(caught.value).lower()


def test_an_explanation_has_every_value_but_secrets():
    where = condition("event.args.value > constants.floor and state.absent == secrets.key")
    assert where.explain(CONTEXT) == {"constants.floor": "1000", "event.args.value": 5000, "state.absent": "(missing)"}
    assert SECRET not in repr((SCOPE, where, condition("event.args.memo == secrets.key").guards))


def test_a_whole_expression_keeps_its_type_and_a_mixed_one_is_text():
    value = {"whole": " ${{ event.args.value }}\r\n", "list": ["${{ 1 }}${{ 2 }}", 3, None], "plain": USDC}
    assert compile_value(value, SCOPE).evaluate(CONTEXT) == {"whole": 5000, "list": ["12", 3, None], "plain": USDC}


def test_values_render_as_plain_text():
    template = compile_value("${{ true }} ${{ null }} ${{ 1e-9 }} ${{ -0.5 * 0 }} ${{ steps['my-step'] }}", SCOPE)
    assert template.evaluate(CONTEXT) == 'true null 0.000000001 0 {"output": {"rows": [{"n": 1.5}]}}'


def test_a_template_lists_its_parts_in_order():
    start, memo, middle, key = compile_value("https://x/${{ event.args.memo }}?k=${{ secrets.key }}", SCOPE).parts
    assert (start, middle) == ("https://x/", "?k=")
    assert (memo.paths, memo.is_constant, key.is_constant) == ({("event", "args", "memo")}, False, True)


def test_an_error_in_a_template_quotes_only_the_expression_that_failed():
    with pytest.raises(EvaluationError, match=r"\(in `state.absent`\)"):
        compile_value({"url": "${{ output }} ${{ state.absent }}"}, SCOPE).evaluate(CONTEXT)


def test_braces_without_the_dollar_sign_are_a_warning():
    assert "plain text" in compile_value("sent {{ event.args.value }}", SCOPE).warnings[0]


def test_a_value_that_holds_itself_is_refused():
    value = []
    value.append(value)
    with pytest.raises(ExpressionError, match="nested deeper"):
        compile_value(value, SCOPE)


@pytest.mark.parametrize(
    "value", ["event.args.ok", "${{ event.args.value }} > 5", "${{ 1 }} and ${{ 2 }}", "", 1, None]
)
def test_a_condition_that_is_not_one_whole_expression_is_refused(value):
    with pytest.raises(ExpressionError, match="one whole"):
        compile_condition(value, SCOPE)


def test_a_condition_gives_a_boolean():
    conditions = [compile_condition(False, SCOPE), condition("events.paused"), condition("event.args.value")]
    assert [repr(where.evaluate(CONTEXT)) for where in conditions] == ["False", "False", "True"]


def test_canonical_forms_ignore_hex_case_and_tell_booleans_from_numbers():
    assert canonical({USDC: [OTHER, Decimal("1.0")]}) == canonical({USDC.lower(): [OTHER.lower(), 1]})
    assert len({canonical(value) for value in [True, 1, "1", [1], ["bool", True], None, "a", "A"]}) == 8


@pytest.mark.parametrize(
    ("source", "name", "values"),
    [
        (f"{USDC} == event.args.to", "to", {USDC.lower()}),
        ("lower(event.args.to) == constants.token", "to", {USDC.lower()}),
        ("event.args.value > constants.floor and event.args.to in lists.watched", "to", {USDC.lower(), OTHER.lower()}),
        ("event.args.ok != true and (event.args.value == 1 or event.args.value in [2, 3])", "value", {1, 2, 3}),
    ],
)
def test_a_required_equality_is_the_guard(source, name, values):
    assert condition(source).guards[0] == Guard(("event", "args", name), frozenset(values))


@pytest.mark.parametrize(
    "source",
    [
        "event.args.value != 1",
        "not event.args.value == 1",
        "event.args.value == 1 or event.args.in == 1",
        "1 / event.args.value > 1 and event.args.in == 1",
        "state.x and event.args.in == 1",
    ],
)
def test_an_equality_that_is_optional_or_follows_a_possible_error_is_no_guard(source):
    assert condition(source).guards == ()


def test_thresholds_on_one_path_make_a_range():
    where = condition("event.args.value >= constants.floor and 2000 > event.args.value")
    assert where.bounds == (Bounds(("event", "args", "value"), 1000, 2000),)


def test_expressions_share_the_set_of_a_list_across_scopes():
    first, second = (
        compile_condition("${{ event.args.to in lists.watched }}", Scope(SCOPE.roots, dict(SCOPE.known))) for _ in "ab"
    )
    assert first.guards[0].values is second.guards[0].values


def test_equalities_between_two_events_are_joins_until_a_term_can_fail():
    where = condition(
        "events.deposit.args.from == event.args.to and event.args.in == 3 and event.args.to == event.args.from"
        " and event.args.value == events.deposit.args.value - constants.small"
        " and event.tx_hash == events.deposit.tx_hash"
    )
    sides = [(near.evaluate({"event": TRANSFER}), far.evaluate(CONTEXT)) for near, far in where.joins("event")]
    assert sides == [(OTHER, USDC.lower()), (5000, 4800)]


def test_an_equality_that_may_mix_kinds_is_no_join():
    assert condition("event.args.value == state.x").joins("event") == []
