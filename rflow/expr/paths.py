"""Dots and brackets. They read keys and positions of plain data, and never a Python attribute."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rflow.expr.arithmetic import whole
from rflow.expr.changing import LISTS, ListReading
from rflow.expr.errors import ExpressionProblem, Fault, Missing, choices
from rflow.expr.scope import SECRETS, Scope, prepare
from rflow.expr.terms import Context, Path, Run, Term, constant, derive, require
from rflow.expr.types import ANY, ListOf, Nullable, Type, ValueKind, element_of
from rflow.expr.values import is_hex, key_text, kind_of, word

ABSENT: Any = object()
_SPELLINGS = {"true": "true", "false": "false", "null": "null", "none": "null", "nil": "null", "undefined": "null"}


class UnknownConstant(ExpressionProblem):
    """A key that the project's constants, lists or secrets lack."""


def find(container: Mapping[Any, Any], key: Any, *, prepared: bool = False) -> Any:
    """The entry under a key, or ABSENT. The keys of a prepared object are already in their plain form."""
    if kind_of(key) not in (ValueKind.TEXT, ValueKind.NUMBER):
        raise (Missing if key is None else Fault)("{} cannot be a key", key)
    text = key_text(key)
    found = container.get(text, ABSENT)
    if found is ABSENT and not prepared and (is_hex(text) or text.isdigit()):
        return next((inner for other, inner in container.items() if str(other).lower() == text), ABSENT)
    return found


def lookup(container: Any, key: Any, owner: str, *, prepared: bool = False) -> Any:
    match kind_of(container):
        case ValueKind.OBJECT:
            if (found := find(container, key, prepared=prepared)) is ABSENT:
                raise Missing(f"{{}} is not a key of {owner}; use default(value, fallback) if it may be absent", key)
            return found
        case ValueKind.LIST if kind_of(key) is ValueKind.NUMBER:
            if not -len(container) <= whole(key) < len(container):
                raise Missing(f"{{}} is not a position in {owner}, whose length is {len(container)}", key)
            return container[whole(key)]
    raise (Missing if container is None else Fault)(
        f"cannot look up {{}} in {{}}, the value of {owner}", key, container
    )


def compile_path(text: str, path: Path, scope: Scope) -> Term:
    if path[0] == LISTS and path[1:] and path[1] in scope.changing:
        return _changing(text, path, scope)
    if path[0] == LISTS and path[1:] and scope.changing and path[1] not in scope.known[LISTS]:
        raise UnknownConstant(_unknown_key(path[1], [*scope.known[LISTS], *scope.changing], _name(path[:1])))
    if path[0] in scope.known:
        return _known(text, path, scope.known[path[0]])
    if path[0] not in scope.roots:
        raise ExpressionProblem(_unknown_root(path[0], scope))
    types = [scope.roots[path[0]]]
    safe = True
    for depth, key in enumerate(path[1:], 1):
        safe = safe and types[-1].fields is not None
        types.append(_field(types[-1], key, _name(path[:depth])))
    run = _reader(path, [type_.nullable for type_ in types])
    nullable = any(type_.nullable for type_ in types)
    return Term(text, run, Nullable(types[-1]) if nullable else types[-1], frozenset({path}), safe=safe, path=path)


def compile_index(text: str, base: Term, key: Term) -> Term:
    type_ = _indexed_type(base, key)
    owner = str(base)
    read_base = base.run
    read_key = key.run
    nullable = base.type.nullable
    prepared = base.fixed

    def run(context: Context) -> Any:
        container = read_base(context)
        if container is None and nullable:
            return None
        return lookup(container, read_key(context), owner, prepared=prepared)

    term = derive(text, run, Nullable(type_) if nullable else type_, (base, key), total=False, operator="[]")
    return replace(term, fixed=base.fixed)


def _indexed_type(base: Term, key: Term) -> Type:
    if base.type.kind not in (ValueKind.LIST, ValueKind.OBJECT, ValueKind.ANY):
        raise ExpressionProblem(f"{base} is {base.type}, which has no keys or positions")
    if base.type.kind is ValueKind.LIST and key.type.family not in (ValueKind.NUMBER, ValueKind.ANY):
        raise ExpressionProblem(f"{base} is a list, so it takes a position such as [0], but {key} is {key.type}")
    require(key, (ValueKind.TEXT, ValueKind.NUMBER), "a key")
    if base.type.fields is None or not key.constant or key.secret or key.value is None:
        return element_of(base.type)
    if base.constant and key_text(key.value) not in base.type.fields:
        raise UnknownConstant(_unknown_key(key_text(key.value), base.type.fields, str(base)))
    return _field(base.type, key_text(key.value), str(base))


def _name(path: Path) -> str:
    return f"`{'.'.join(path)}`"


def _unknown_root(name: str, scope: Scope) -> str:
    if name in scope.hints:
        return f"`{name}` is not available here: {scope.hints[name]}"
    if name.lower() in _SPELLINGS:
        return f"unknown name `{name}`: write `{_SPELLINGS[name.lower()]}`"
    for root, type_ in scope.roots.items():
        fields = type_.fields or {}
        if name in fields or ("args" in fields and name in (fields["args"].fields or {})):
            return f"unknown name `{name}`. Did you mean `{root}.{'' if name in fields else 'args.'}{name}`?"
    roots = [*scope.roots, *filter(str.isidentifier, scope.known)]
    return f"unknown name `{name}` (text needs quotes). {choices(name, roots)}"


def _unknown_key(key: str, valid: Iterable[str], owner: str) -> str:
    if hyphenated := next((name for name in valid if name.startswith(key + "-")), None):
        return f"{owner} has no key `{key}`. A hyphen subtracts, so write `{owner.strip('`')}['{hyphenated}']`."
    return f"{owner} has no key `{key}`. {choices(key, valid)}"


def _field(container: Type, key: str, owner: str) -> Type:
    if container.kind not in (ValueKind.OBJECT, ValueKind.ANY):
        advice = ": use len(...) for its length and [0] for its first item" if container.kind is ValueKind.LIST else ""
        raise ExpressionProblem(f"{owner} is {container}, which has no key `{key}`{advice}")
    if container.fields is None:
        return element_of(container)
    if key not in container.fields:
        raise ExpressionProblem(_unknown_key(key, container.fields, owner))
    return container.fields[key]


def _changing(text: str, path: Path, scope: Scope) -> Term:
    if path[2:]:
        raise ExpressionProblem(f"{_name(path[:2])} is a list, which has no key `{path[2]}`")
    reading = ListReading(scope.changing[path[1]], scope.event_root)
    paths = {path, (scope.event_root, "block_number")} if scope.event_root else {path}
    return Term(text, reading.entries, ListOf(ANY), frozenset(paths), safe=True, changing=reading)


def _known(text: str, path: Path, value: Any) -> Term:
    secret = path[0] == SECRETS
    try:
        for depth, key in enumerate(path[1:], 1):
            if not isinstance(value, Mapping):
                raise ExpressionProblem(f"{_name(path[:depth])} is {kind_of(value)}, which has no key `{key}`")
            if (found := find(value, key)) is ABSENT:
                raise UnknownConstant(_unknown_key(key, [str(name) for name in value], _name(path[:depth])))
            value = found
        return constant(text, *prepare(value, secret), frozenset({path}))
    except Fault as fault:
        raise ExpressionProblem(f"{_name(path)}: {word(fault, secret=secret)}") from None


def _reader(path: Path, nullable: Sequence[bool]) -> Run:
    """Builds the function that reads a path.

    It tries plain subscripts first, and reads key by key only if they fail.
    """

    def carefully(context: Context) -> Any:
        value: Any = context
        for depth, key in enumerate(path):
            if value is None and any(nullable[:depth]):
                return None
            if nullable[depth] and isinstance(value, Mapping) and find(value, key) is ABSENT:
                return None
            value = lookup(value, key, _name(path[:depth]) if depth else "the context")
        return value

    def read_any(context: Context) -> Any:
        value: Any = context
        try:
            for key in path:
                value = value[key]
        except (KeyError, TypeError):
            return carefully(context)
        return value

    if len(path) != 3:
        return read_any
    root, group, name = path

    def read_argument(context: Context) -> Any:
        try:
            return context[root][group][name]
        except (KeyError, TypeError):
            return carefully(context)

    return read_argument
