"""A compiled YAML value, as the rest of rflow sees it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rflow.expr import analysis
from rflow.expr.analysis import Bounds, Guard
from rflow.expr.errors import EvaluationError, Fault, shorten
from rflow.expr.paths import compile_path
from rflow.expr.scope import SECRETS, Scope, prepare
from rflow.expr.terms import Context, Path, Run, Term
from rflow.expr.types import Type
from rflow.expr.values import word

_EXPLAINED_ITEMS = 20


class Expression:
    """A compiled expression.

    Do not change its results, which may share lists and dicts with the project and the context.
    """

    def __init__(
        self,
        source: Any,
        term: Term,
        scope: Scope,
        warnings: Sequence[str] = (),
        parts: "Sequence[str | Expression] | None" = None,
    ) -> None:
        self.source = source  # the YAML value as it was written
        self.term = term
        self.type: Type = term.type
        self.is_constant: bool = term.constant
        self.paths: frozenset[Path] = term.paths
        self.warnings: list[str] = list(warnings)
        self.parts: tuple[str | Expression, ...] = (self,) if parts is None else tuple(parts)
        self.evaluate: Run = term.run if term.constant else _reporting(term)
        self._scope = scope

    def __repr__(self) -> str:
        return f"Expression({self.source!r})"

    @cached_property
    def guards(self) -> tuple[Guard, ...]:
        return analysis.guards(self.term)

    @cached_property
    def bounds(self) -> tuple[Bounds, ...]:
        return analysis.bounds(self.term)

    def joins(self, root: str) -> "list[tuple[Expression, Expression]]":
        """Pairs whose canonical values must be equal: the first reads only `root`, the second only other roots."""
        pairs = analysis.joins(self.term, root, self._scope.known)
        return [(self._side(near), self._side(far)) for near, far in pairs]

    def only_about(self, root: str) -> "Expression | None":
        """What a condition requires of `root` whatever the other roots hold."""
        term = analysis.only_about(self.term, root, self._scope.known)
        return self._side(term) if term else None

    def explain(self, context: Context) -> dict[str, Any]:
        """Returns the value at each path that the expression reads, except for secrets."""
        return {".".join(path): self._shown(path, context) for path in sorted(self.paths) if path[0] != SECRETS}

    def known_values(self) -> dict[str, Any]:
        """The constants and lists that it reads, in plain form and in the shape of a scope's `known`."""
        found: dict[str, Any] = {}
        for root, values in self._scope.known.items():
            read = {path[1:2] for path in self.paths if path[0] == root and root != SECRETS}
            if names := [name for name in values if (name,) in read or () in read]:
                found[root] = {name: prepare(values[name], secret=False)[0] for name in names}
        return found

    def _side(self, term: Term) -> "Expression":
        return Expression("${{ " + term.text + " }}", term, self._scope)

    def _shown(self, path: Path, context: Context) -> Any:
        term = compile_path("", path, self._scope)
        if term.changing:
            return "(as it was at that block)" if term.changing.root else "(a list that changes)"
        try:
            value = term.run(context)
        except Fault:
            return "(missing)"
        if term.constant and isinstance(value, list | dict) and len(value) > _EXPLAINED_ITEMS:
            return f"({len(value):,} items)"
        return value


def _reporting(term: Term) -> Run:
    run = term.run

    def evaluate(context: Context) -> Any:
        try:
            return run(context)
        except Fault as fault:
            reason = word(fault, secret=term.secret)
        except ArithmeticError:
            reason = "a value is not a finite number"
        except RecursionError:
            reason = "a value is nested too deeply"
        raise EvaluationError(f"{reason} (in `{shorten(term.text)}`)")

    return evaluate
