"""What expressions may see in each place, and compiling them there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NotRequired

from rflow import abi
from rflow.expr import (
    ADDRESS,
    ANY,
    BOOL,
    BYTES32,
    HASHED,
    HEX,
    NULL,
    NUMBER,
    TEXT,
    Expression,
    ExpressionError,
    FixedHex,
    ListOf,
    MapOf,
    Nullable,
    Record,
    Scope,
    Type,
    ValueKind,
    compile_condition,
    compile_value,
)
from rflow.expr.errors import Misfit
from rflow.expr.types import either
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.problems import Skipped
from rflow.schemas.records import Address, EventFields, Hash

RUN_ROOTS = {"run": Record({"key": TEXT, "workflow": TEXT}), "state": MapOf(ANY), "now": NUMBER}
ERROR = Record({"message": TEXT, "step": Nullable(TEXT)})
REORG = Record({"network": TEXT, "fork_block": NUMBER, "depth": NUMBER, "tx_hash": BYTES32})

_FIELD_TYPES: dict[object, Type] = {str: TEXT, int: NUMBER, NotRequired[int]: NUMBER, Address: ADDRESS, Hash: BYTES32}
_LOG = {name: _FIELD_TYPES[hint] for name, hint in EventFields.__annotations__.items() if name != "args"}
_CALLED = {"from": ADDRESS, "to": Nullable(ADDRESS), "value": NUMBER, "selector": Nullable(FixedHex(8))}
_EVENT = _LOG | {"tx": Nullable(Record(_CALLED))}  # an event that was stored before a workflow read `tx` lacks it
_CALL = {name: type_ for name, type_ in _EVENT.items() if name != "log_index"} | _CALLED
_CALL |= {"status": TEXT, "gas_used": NUMBER, "call_type": TEXT, "call_index": NUMBER}
_EITHER = {name: each if name in _EVENT.keys() & _CALL else Nullable(each) for name, each in (_EVENT | _CALL).items()}
_SCALARS = {
    abi.AbiKind.ADDRESS: ADDRESS,
    abi.AbiKind.BOOL: BOOL,
    abi.AbiKind.STRING: TEXT,
    abi.AbiKind.BYTES: HEX,
}
HINTS = {
    "trigger": "nothing has fired yet",
    "event": "it is for the `where` of a composite trigger or a `wait_for`; elsewhere write `trigger`",
    "events": "it is for the steps of a composite trigger, and for the `where` of a later event in an `all`",
    "steps": "it is for later steps",
    "reorg": "it is for `on_reorg` and `on_return`",
    "error": "it is for `on_failure`",
    "secrets": "this value is stored or shown, and a secret never is",
    **dict.fromkeys(("output", "result"), "it is for a poll's `condition`; in a step write `trigger.args.output`"),
    **dict.fromkeys(("run", "state"), "it is for steps"),
    "now": "it is for steps and polls; a filter has the event's `block_timestamp`",
}


def param_type(param: abi.Param) -> Type:
    if param.hashed:
        return HASHED
    if param.kind is abi.AbiKind.ARRAY:
        return ListOf(param_type(param.element))
    if param.kind is abi.AbiKind.TUPLE:
        return _members(param.components)
    if param.kind is abi.AbiKind.FIXED_BYTES:
        return FixedHex(param.bits // 4)
    return _SCALARS.get(param.kind, NUMBER)


def _members(params: Iterable[abi.Param]) -> Type:
    return Record({param.name: param_type(param) for param in params})


def output_type(function: abi.Function) -> Type:
    if len(function.outputs) <= 1:
        return param_type(function.outputs[0]) if function.outputs else NULL
    return _members(function.outputs) if function.outputs_named else ListOf(either(map(param_type, function.outputs)))


def event_type(events: Sequence[abi.Event] | None, **more: Type) -> Type:
    """An argument that only some of the events have is null in the others. None: the events could not be read."""
    if events is None:
        return Record({**_EITHER, "args": MapOf(ANY), **more})
    found: dict[str, list[Type]] = {}
    for event in events:
        for param in event.inputs:
            found.setdefault(param.name, []).append(param_type(param))
    args = {name: either(types if len(types) == len(events) else [*types, NULL]) for name, types in found.items()}
    calls = sum(isinstance(event, abi.Invocation) for event in events)
    own = _EVENT if not calls else _CALL if calls == len(events) else _EITHER
    return Record({**own, "args": Record(args), **more})


def loosened(type_: Type) -> Type:
    """For a value of which any key may be absent."""
    return Nullable(Record({key: Nullable(inner) for key, inner in type_.fields.items()}) if type_.fields else type_)


def without_secrets(scope: Scope, **roots: Type) -> Scope:
    known = {root: value for root, value in scope.known.items() if root != "secrets"}
    return replace(scope, roots={**scope.roots, **roots}, known=known)


def about_event(scope: Scope, root: str, **roots: Type) -> Scope:
    """For an expression that judges the event under `root`. It reads a list that changes as of that event's block."""
    return replace(without_secrets(scope, **roots), event_root=root)


def fixed_value(node: Node, scope: Scope) -> Any:
    """The value of an expression that must be known when the project loads."""
    if not (expression := compiled(node, scope)).is_constant:
        raise node.refuse("cannot read a list that changes")
    return expression.evaluate({})


def is_expression(node: Node) -> bool:
    return any("${{" in leaf.item.written for leaf in node.leaves())


def compiled(node: Node, scope: Scope, *kinds: ValueKind) -> Expression:
    """A value that must be of one of the `kinds`, if any are given."""
    expression = _compiled(node, node.data(template=True), scope, compile_value)
    if kinds and not any(map(expression.type.may_be, kinds)):
        raise node.refuse(f"must be {' or '.join(kinds)}, but {node.shown} is {expression.type}")
    return expression


def optional_value(node: Node, scope: Scope, *kinds: ValueKind) -> Expression | None:
    return node.attempt(lambda: compiled(node, scope, *kinds)) if node.given else None


def optional_condition(parent: Node, key: str, scope: Scope) -> Expression | None:
    node = parent[key]
    if not node.given:
        if key in parent.entries():  # taking it for true would fire on everything
            node.mistake("is empty; give a condition, or remove the key")
        return None
    value = node.data(template=True)
    if node.expanded and node.expanded.values and not is_expression(node):
        value = _FLAGS.get(value.strip().lower())
        if value is None:
            node.mistake(f"{node.shown} must be true or false; the environment cannot supply an expression")
            return None
    elif isinstance(value, str):
        value = _FLAGS.get(value.strip().lower(), value)
    return node.attempt(lambda: _compiled(node, value, scope, compile_condition))


_FLAGS: Mapping[str, bool] = {"true": True, "false": False}


def _compiled(node: Node, value: Any, scope: Scope, compile_: Callable[[Any, Scope], Expression]) -> Expression:
    if any(leaf.broken for leaf in node.leaves()):
        raise Skipped
    try:
        expression = compile_(value, scope)
    except ExpressionError as error:
        _blame(node, error, scope)
        raise Skipped from None
    for warning in expression.warnings:
        node.warn(warning)
    return expression


def _blame(node: Node, error: ExpressionError, scope: Scope) -> None:
    """Reports each problem of a list or mapping on the line of the value that has it."""
    places: dict[str, Node] = {}
    for leaf in node.leaves() if node.children else ():
        try:
            compile_value(leaf.data(template=True), scope)
        except ExpressionError as own:
            places = dict.fromkeys(own.problems, leaf) | places
    for problem in error.problems:
        if problem in error.elsewhere and scope.blame:
            scope.blame(error.elsewhere[problem], places.get(problem, node).path)
        else:
            places.get(problem, node).mistake(problem)


def blame_entry(root: Node, misfit: Misfit, reader: str) -> None:
    """Reports a constant, a list entry or a map's key on its own line."""
    node = root
    for step in misfit.origin or ():
        node = node.each()[step] if isinstance(step, int) else node[step]
    private = node.secret or (node.expanded and node.expanded.values)
    advice = "" if private and not misfit.is_key else misfit.advice
    node.mistake(f"{'this key' if misfit.is_key else node.shown} {misfit.complaint}{advice} (compared in {reader})")
