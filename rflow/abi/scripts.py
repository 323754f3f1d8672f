"""Reads the ABIs that a TypeScript or JavaScript file holds as array literals, as viem and Ponder keep them.

The file is never run.
"""

import json
import re
from collections.abc import Iterator

from rflow.errors import UserError

SCRIPT_SUFFIXES = (".ts", ".js", ".mjs", ".cjs")

_TOKEN = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|'[^'\n]*'|`[^`]*`|[\w$]+|\S""", re.DOTALL)
_DECLARING = ("const", "let", "var")
_BEFORE_AN_ABI = ("=", "default", "(")


def script_document(text: str) -> dict[str, object]:
    """The arrays by the names of their constants, in the form in which a compiler lists several contracts.

    One that is computed, as by Ponder's `mergeAbis([a, b])`, is left out.
    """
    tokens = (token for token in _TOKEN.findall(text) if not token.startswith(("//", "/*")))
    contracts = {}
    problem = "it has no array, such as `export const abi = [...]`"
    name = previous = "default"
    for token in tokens:
        if previous in _DECLARING:
            name = token
        elif token == "[" and previous in _BEFORE_AN_ABI:
            try:
                contracts[name] = {"abi": json.loads(_as_json(tokens))}
            except (ValueError, RecursionError):
                problem = f"the array {name} holds more than plain values; export the ABI as JSON"
        previous = token
    if not contracts:
        raise UserError(problem)
    return {"contracts": contracts}


def _as_json(tokens: Iterator[str]) -> str:
    """Rewrites the rest of an array."""
    parts = ["["]
    depth = 1
    for token in tokens:
        if token in ("]", "}") and parts[-1] == ",":
            parts.pop()
        if token == ":" and not parts[-1].startswith('"'):
            parts[-1] = json.dumps(parts[-1])
        parts.append(json.dumps(token[1:-1]) if token[0] in "\"'`" else token)
        depth += (token == "[") - (token == "]")
        if not depth:
            break
    return "".join(parts)
