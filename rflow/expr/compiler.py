"""From a parsed tree to a checked closure, in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rflow.expr.arithmetic import OPERATORS, add, negate, unquote, whole
from rflow.expr.comparisons import compile_comparison
from rflow.expr.errors import ExpressionProblem, Fault, Misfit, Misfits, Missing, choices
from rflow.expr.functions import FUNCTIONS, Builtin
from rflow.expr.loops import compile_loop, folded, metered_operands, scope_inside
from rflow.expr.misfits import check_key
from rflow.expr.paths import UnknownConstant, compile_index, compile_path
from rflow.expr.relations import meeting
from rflow.expr.scope import Scope, literal_type
from rflow.expr.syntax import Form, SyntaxNode
from rflow.expr.terms import Context, Run, Term, constant, derive, require
from rflow.expr.types import ANY, BOOL, NUMBER, TEXT, ListOf, Type, ValueKind, either, element_of
from rflow.expr.values import kind_of

_DECIDED_BY = {"any": True, "all": False}  # a comprehension in these stops at the first such value


@dataclass(frozen=True, slots=True)
class Compiler:
    source: str
    scope: Scope
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    misfits: list[Misfit] = field(default_factory=list)
    in_loop: bool = False

    def compile(self, node: SyntaxNode, *, defaulted: bool = False, until: bool | None = None) -> Term:
        """A piece with a mistake stands in as a missing value of any type, so that the rest is still checked."""
        text = self.source[node.start_pos : node.end_pos]
        try:
            if node.form is Form.LOOP:
                return self._loop(node, text, defaulted, until)
            return self._term(node, text, self._operands(node, defaulted))
        except Misfits as problem:
            self.misfits.extend(problem.misfits)
        except ExpressionProblem as problem:
            forgiven = defaulted and isinstance(problem, UnknownConstant)
            (self.warnings if forgiven else self.problems).append(str(problem))
        return Term(text, _missing, ANY)

    def _operands(self, node: SyntaxNode, defaulted: bool) -> list[Term]:
        called = node.value if node.form is Form.CALL else ""
        until = _DECIDED_BY.get(called)
        operands = [
            self.compile(child, defaulted=defaulted or (called == "default" and position == 0), until=until)
            for position, child in enumerate(node.children)
        ]
        return metered_operands(node, operands) if self.in_loop else operands

    def _loop(self, node: SyntaxNode, text: str, defaulted: bool, until: bool | None) -> Term:
        source = self.compile(node.children[1], defaulted=defaulted)
        inside = replace(self, scope=scope_inside(self.scope, node.value, source), in_loop=True)
        value, *filters = (inside.compile(each, defaulted=defaulted) for each in node.children[::2])
        loop = compile_loop(text, node, [value, source, *filters], self.scope, until)
        has_stand_ins = self.problems or self.misfits or (defaulted and self.warnings)
        return loop if has_stand_ins else folded(loop, self.scope)

    def _term(self, node: SyntaxNode, text: str, operands: list[Term]) -> Term:
        match node.form:
            case Form.LITERAL:
                return constant(text, node.value, literal_type(node.value))
            case Form.PATH:
                return compile_path(text, node.value, self.scope)
            case Form.INDEX:
                check_key(operands[1], operands[0], self.scope)
                return compile_index(text, *operands)
            case Form.SLICE:
                return _slice(text, node.value, *operands)
            case Form.LIST:
                return listing(text, operands)
            case Form.CALL:
                return (
                    _default(text, operands)
                    if node.value == "default"
                    else _call(text, node.value, operands, self.scope)
                )
            case Form.UNARY:
                return _unary(text, node.value, *operands)
            case Form.ARITHMETIC:
                return _addition(text, *operands) if node.value == "+" else _arithmetic(text, node.value, *operands)
            case Form.COMPARISON:
                return compile_comparison(text, node.value, operands[0], operands[1], self.scope, self.warnings)
            case Form.LOGIC:
                return _logic(text, node.value, operands)
            case Form.CHOICE:
                return _choice(text, *operands)
        raise AssertionError(node.form)


def _missing(_: Context) -> Any:
    raise Missing("the key is not in the project file")


def listing(text: str, items: Sequence[Term]) -> Term:
    runs = [item.run for item in items]
    type_ = ListOf(either(item.type for item in items))
    return derive(text, lambda context: [run(context) for run in runs], type_, items, total=True, operator="list")


def _numeric(term: Term) -> Run:
    """Returns the term's function for a place that takes only numbers. Quoted digits count as a number there."""
    run = term.run
    if not (term.type.quoted or (term.type.kind is ValueKind.LIST and element_of(term.type).quoted)):
        return run

    def unquoted(context: Context) -> Any:
        value = run(context)
        return [unquote(item) for item in value] if isinstance(value, list) else unquote(value)

    return unquoted


def _slice(text: str, given: tuple[bool, bool], base: Term, *bounds: Term) -> Term:
    require(base, (ValueKind.LIST, ValueKind.TEXT), "a slice")
    for bound in bounds:
        require(bound, (ValueKind.NUMBER,), "a slice's start or end")
    read_base = base.run
    read_start = _numeric(bounds[0]) if given[0] else None
    read_end = _numeric(bounds[-1]) if given[1] else None

    def run(context: Context) -> Any:
        if kind_of(value := read_base(context)) not in (ValueKind.LIST, ValueKind.TEXT):
            raise Fault("a slice needs a list or text, not {}", value)
        return value[whole(read_start(context)) if read_start else 0 : whole(read_end(context)) if read_end else None]

    type_ = TEXT if base.type.family is ValueKind.TEXT else _present(base.type)
    return derive(text, run, type_, (base, *bounds), total=False)


def _unary(text: str, operator: str, operand: Term) -> Term:
    if operator == "not":
        run = operand.run
        return derive(text, lambda context: not run(context), BOOL, (operand,), total=True)
    require(operand, (ValueKind.NUMBER,), "`-`")
    run = _numeric(operand)
    return derive(text, lambda context: negate(run(context)), NUMBER, (operand,), total=False)


def _arithmetic(text: str, operator: str, left: Term, right: Term) -> Term:
    for side in (left, right):
        require(side, (ValueKind.NUMBER,), f"`{operator}`")
    apply = OPERATORS[operator]
    run_left = _numeric(left)
    run_right = _numeric(right)
    return derive(
        text, lambda context: apply(run_left(context), run_right(context)), NUMBER, (left, right), total=False
    )


def _addition(text: str, left: Term, right: Term) -> Term:
    apply = meeting(add, left.type.quoted, right.type.quoted)
    run_left = left.run
    run_right = right.run
    type_ = _sum_type(left, right)
    return derive(
        text,
        lambda context: apply(run_left(context), run_right(context)),
        type_,
        (left, right),
        total=False,
        operator="+",
    )


def _sum_type(left: Term, right: Term) -> Type:
    results = {
        ValueKind.NUMBER: NUMBER,
        ValueKind.TEXT: TEXT,
        ValueKind.LIST: ListOf(either([element_of(left.type), element_of(right.type)])),
    }
    possible = [type_ for kind, type_ in results.items() if left.type.may_be(kind) and right.type.may_be(kind)]
    if not possible:
        advice = "convert one with str(...) or int(...)"
        raise ExpressionProblem(
            f"cannot add {left}, which is {left.type}, and {right}, which is {right.type}; {advice}"
        )
    return either(possible)


def _logic(text: str, operator: str, operands: Sequence[Term]) -> Term:
    *leading, last = operands
    # `or` passes over a null, so only its last operand can make it one.
    types = [_present(term.type) if operator == "or" else term.type for term in leading]
    run = _short_circuit(operator == "or", [term.run for term in operands])
    return derive(text, run, either([*types, last.type]), operands, total=True, operator=operator)


def _present(type_: Type) -> Type:
    return replace(type_, nullable=False) if type_.nullable else type_


def _short_circuit(stop_at: bool, runs: Sequence[Run]) -> Run:
    if len(runs) == 2:
        first, second = runs
        if stop_at:
            return lambda context: first(context) or second(context)
        return lambda context: first(context) and second(context)

    def run(context: Context) -> Any:
        for operand in runs:
            if bool(value := operand(context)) is stop_at:
                break
        return value

    return run


def _choice(text: str, chosen: Term, condition: Term, otherwise: Term) -> Term:
    run_chosen = chosen.run
    holds = condition.run
    run_otherwise = otherwise.run

    def run(context: Context) -> Any:
        return run_chosen(context) if holds(context) else run_otherwise(context)

    term = derive(
        text, run, either([chosen.type, otherwise.type]), (chosen, condition, otherwise), total=True, operator="if"
    )
    return replace(term, fixed=chosen.fixed and otherwise.fixed)


def _default(text: str, arguments: Sequence[Term]) -> Term:
    if len(arguments) != 2:
        raise ExpressionProblem(f"wrong number of arguments ({len(arguments)}): write default(value, fallback)")
    preferred, fallback = arguments
    run_preferred = preferred.run
    run_fallback = fallback.run

    def run(context: Context) -> Any:
        try:
            value = run_preferred(context)
        except Missing:
            value = None
        return run_fallback(context) if value is None else value

    term = derive(
        text, run, either([_present(preferred.type), fallback.type]), arguments, total=True, operator="default"
    )
    return replace(term, fixed=preferred.fixed and fallback.fixed)


def _call(text: str, name: str, arguments: Sequence[Term], scope: Scope) -> Term:
    if (function := FUNCTIONS.get(name) or scope.functions.get(name)) is None:
        raise ExpressionProblem(
            f"unknown function `{name}`. {choices(name, [*FUNCTIONS, *scope.functions, 'default'])}"
        )
    if name in scope.functions and ("steps" not in scope.roots or scope.event_root):
        raise ExpressionProblem(f"`{name}` is for steps, and not for triggers or filters")
    runs = []
    total = function.total
    call = function.call
    for argument, kinds in zip(arguments, _parameters(function, len(arguments)), strict=False):
        require(argument, kinds, function.usage)
        total = total and argument.type.family in kinds and not argument.type.nullable
        if function.items and not (item := element_of(argument.type)).may_be(function.items):
            raise ExpressionProblem(
                f"each item in {function.usage} must be {function.items}, but {argument} holds {item}"
            )
        takes_numbers = ValueKind.TEXT not in kinds and ValueKind.NUMBER in (*kinds, function.items)
        runs.append(_numeric(argument) if takes_numbers else argument.run)
    if name in scope.functions:
        return _project_call(text, function, runs, arguments)
    term = derive(text, lambda context: call(*[run(context) for run in runs]), function.result, arguments, total=total)
    if name == "lower" and total and arguments[0].type.is_hex:  # a needless habit that should not cost the index
        return replace(term, type=arguments[0].type, path=arguments[0].path)
    if name in ("upper", "str") and total and arguments[0].type.is_hex and not arguments[0].fixed:
        return replace(term, type=arguments[0].type)
    return term


def _project_call(text: str, function: Builtin, runs: Sequence[Run], arguments: Sequence[Term]) -> Term:
    """It is never a constant, since its network may be the run's."""

    def run(context: Context) -> Any:
        return function.call(context, *[each(context) for each in runs])

    paths = frozenset([(function.reads,)] if function.reads else []).union(*(each.paths for each in arguments))
    return Term(text, run, function.result, paths, fixed=function.trusted, operands=arguments)


def _parameters(function: Builtin, count: int) -> Sequence[tuple[ValueKind, ...]]:
    most = len(function.parameters)
    if count < most - function.optional or (count > most and not function.repeats):
        raise ExpressionProblem(f"wrong number of arguments ({count}): write {function.usage}")
    return function.parameters + function.parameters[-1:] * (count - most)
