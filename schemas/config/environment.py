"""`${NAME}` and `${NAME:-default}` in a parsed value. What they bring in is text: never YAML, never an expression."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rflow.schemas.errors import Mistake
from rflow.schemas.expr.errors import choices

# An unclosed expression takes the rest of the text, and the expression compiler reports it.
_EXPRESSION = re.compile(r"""(\$\{\{(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^'"}]|\}(?!\}))*+(?:\}\}|.*))""", re.S)
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*+)(?::-([^{}]*+))?\}|\$\{[A-Za-z_][A-Za-z0-9_]*+[-:?]")


class Expanded(NamedTuple):
    text: str
    template: str  # for the expression compiler: a `${{` that the environment brought is escaped
    values: tuple[str, ...]  # what the environment brought


def expand(written: str, environ: Mapping[str, str]) -> Expanded:
    values: list[str] = []
    unset: list[str] = []

    def read(found: re.Match[str]) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            raise Mistake(f"`{found[0]}...` must be ${{NAME}} or ${{NAME:-default}}, with no braces in the default")
        if value := environ.get(name, ""):
            values.append(value)
        elif default is None and name not in environ:
            unset.append(name)
        return value or default or ""

    pieces = _EXPRESSION.split(written)
    pieces[::2] = [_VARIABLE.sub(read, piece) for piece in pieces[::2]]
    if unset:
        raise Mistake(" ".join(_unset(name, environ) for name in dict.fromkeys(unset)))
    text = "".join(pieces)
    pieces[::2] = [piece.replace("${{", "${{ '${{' }}") for piece in pieces[::2]]
    return Expanded(text, "".join(pieces), tuple(values))


def _unset(name: str, environ: Mapping[str, str]) -> str:
    suggestion = choices(name, environ).partition("Choices:")[0] if environ else ""
    advice = f"Set it, put it in .env, or write ${{{name}:-default}}."
    return f"the environment variable {name} is not set. {suggestion}{advice}"
