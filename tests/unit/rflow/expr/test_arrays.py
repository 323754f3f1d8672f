import re
from decimal import Decimal

import pytest

from rflow.expr import (
    ADDRESS,
    ANY,
    HEX,
    NUMBER,
    TEXT,
    EvaluationError,
    ExpressionError,
    ListOf,
    MapOf,
    Record,
    Scope,
    compile_condition,
    compile_value,
)
from rflow.sinks.runner.state import _computed_keys

A, B = "0x" + "aa" * 20, "0x" + "bb" * 20
ITEM = Record({"token": ADDRESS, "amount": NUMBER})
ARGS = Record({"items": ListOf(ITEM), "ids": ListOf(NUMBER), "to": ADDRESS, "data": HEX, "for": TEXT})
SCOPE = Scope(
    {"e": ARGS, "output": ANY, "state": MapOf(ANY)},
    {
        "constants": {"token": "0x" + "AA" * 20, "wallets": [{"address": A}, {"address": B}]},
        "lists": {"quoted": ["007", 3], "many": list(range(50_000))},
        "secrets": {"key": "hunter2"},
    },
)
ITEMS = [{"token": A, "amount": 2**255}, {"token": B, "amount": 1}, {"token": A, "amount": 2**255}]
EVENT = {"items": ITEMS, "ids": [3, 0, 5], "to": B, "data": "0xa9059cbb00", "for": "you"}


def compiled(source):
    return compile_value("${{ " + source + " }}", SCOPE)


def evaluate(source, output=None, **args):
    return compiled(source).evaluate({"e": EVENT | args, "output": output})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("sum(i.amount for i in e.items)", 2**256 + 1),
        ("sum(i.amount for i in e.items if i.token != constants.token)", 1),
        ("[sum([]), sum([0.1, 0.2]), sum(lists.quoted)]", [0, Decimal("0.3"), 10]),
        ("[any(i.token == constants.token for i in e.items), any(i > 5 for i in e.ids)]", [True, False]),
        ("[all(e.ids), all(i < 6 for i in e.ids), all([]), any([])]", [False, True, True, False]),
        ("[any(6 / i == 2 for i in e.ids), all(6 / i == 1 for i in e.ids)]", [True, False]),
        ("[i if i else 'none' for i in e.ids if i < 5]", [3, "none"]),
        ("[[i * j for j in e.ids if j] for i in e.ids[:1]]", [[9, 15]]),
        ("[i + 1 for i in [i * 2 for i in e.ids]]", [7, 1, 11]),
        ("max(i.amount for i in e.items[1:2])", 1),
        ("[i for i in e.items if i.amount == 1][0].token", B),
        (
            "[e.ids[1:], e.ids[:-1], e.ids[:], e.ids[-9:2 ** 99], e.ids[2:1]]",
            [[0, 5], [3, 0], [3, 0, 5], [3, 0, 5], []],
        ),
        ("e.data[:10] == 0xA9059CBB and e.for[1:]", "ou"),
        (
            "[join(e.ids), join(lists.quoted, ''), join([i.token for i in e.items[:2]], '/')]",
            ["3, 0, 5", "0073", f"{A}/{B}"],
        ),
        ("[default(i.nope, 1) for i in default(output, [])]", []),
        ("default([i for i in lists.absent], 1)", 1),
    ],
)
def test_values(source, expected):
    assert evaluate(source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("any(i.tokn == e.to for i in e.items)", "`i` has no key `tokn`. Did you mean `token`?"),
        ("any(i.token == 0x1234 for i in e.items)", "can never equal `i.token`"),
        ("any(i.amount == 'a' for i in e.items)", "cannot compare"),
        ("sum(e.items)", "must be a number, but `e.items` holds an object"),
        ("sum(i.token for i in e.items)", "holds an address"),
        ("[i for i in e.to]", "`for` needs a list, but `e.to` is an address"),
        ("[e for e in e.ids]", "`e` already has a meaning"),
        ("[i for i in e.ids] + [i]", "unknown name `i`"),
        ("[i.token for i in e.items][0] > 1", "cannot compare"),
        ("e.items[1:][0].nope", "has no key `nope`"),
        ("e.ids['a':]", "needs a number"),
        ("e.ids[0][1:]", "a slice needs a list or text"),
        ("join(i for i in e.ids, '')", "unexpected `,"),
        ("[j for i in e.items for j in e.ids]", "write one `for`"),
        ("[[1 for j in lists.many if i] for i in lists.many]", "limit of 1,000,000 operations"),
    ],
)
def test_mistakes_are_found_before_any_event(source, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        compiled(source)


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("[r for r in output]", {"a": 1}, "as: rows"),
        ("[r for r in output]", None, "default(value, [])"),
        ("sum(output)", [1, None], "expected a number, not null"),
        ("any(output)", "text", "expected a list"),
        ("e.ids[output:]", Decimal("0.5"), "whole number"),
        ("join(output, output[0])", ["x" * 1000] * 501, "longer than the limit"),
        ("[int(s) for s in [secrets.key, output]]", 1, "text is not a number"),
    ],
)
def test_errors_at_run_time(source, output, message):
    with pytest.raises(EvaluationError, match=re.escape(message)) as raised:
        evaluate(source, output)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        "[[j for j in e.ids] for i in e.ids]",
        "[e.ids for i in e.ids]",
        "[i for i in e.ids if -1 in e.ids]",
        "[sum(e.ids) for i in e.ids]",
        "[len(e.ids + [i]) for i in e.ids]",
        "[len(e.ids[1:]) for i in e.ids]",
        "[len(lists.many + [i]) for i in e.ids]",
        "[len(lower(e.data)) for i in e.ids]",
        "[default(output[e.to], 0) for i in e.ids]",
    ],
)
def test_work_that_grows_with_the_square_of_a_log_is_refused(source):
    with pytest.raises(EvaluationError, match="limit of 1,000,000 operations"):
        evaluate(source, dict.fromkeys(map(str, range(20_000))), ids=[*range(20_000)], data="0x" + "ab" * 20_000)


def test_work_that_grows_with_the_log_is_within_the_budget():
    assert evaluate("sum(e.ids[i] for i in e.ids if i in lists.many and len(e.ids))", ids=[*range(60_000)]) == sum(
        range(50_000)
    )


def test_a_comprehension_shows_what_it_reads_and_not_its_item():
    assert compiled("[i.amount for i in e.items if i.token == e.to]").paths == {("e", "items"), ("e", "to")}
    assert list(_computed_keys(compiled("[state[i.token] for i in e.items]").term)) == [None]


def test_one_over_constants_is_a_constant_that_the_index_can_use():
    where = compile_condition("${{ e.to in [w.address for w in constants.wallets] }}", SCOPE)
    assert (where.guards[0].path, where.guards[0].values) == (("e", "to"), {A, B})
