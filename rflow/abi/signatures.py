"""Reads signatures, written as in Solidity or in an indexer's manifest, into the form of a JSON ABI's entries."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rflow.abi.params import IDENTIFIER, MODIFIERS, brief, check_nesting
from rflow.errors import UserError
from rflow.suggestions import did_you_mean

MAX_STRUCT_USES = 10_000  # in one signature, since structs within structs multiply

Definitions = Mapping[str, Sequence[str]]  # the tokens that the name of a struct, an enum or a value type stands for

_TOKEN = re.compile(r"[A-Za-z0-9_$]+(?:\.[A-Za-z0-9_$]+)*|\[[^\[\]]*\]|\S")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_DEFINITION = re.compile(r"(struct|enum)\s+([\w$.]+)\s*\{([^{}]*)\}|type\s+([\w$.]+)\s+is\s+(\w+)")
_OTHER_SPELLINGS = (
    (re.compile(r"\bindex_topic_[123]\b"), "indexed"),  # as Etherscan shows an event
    (re.compile(r"\b(\w+): *indexed\(([\w\[\]]+)\)"), r"\2 indexed \1"),  # Vyper's
    (re.compile(r"\b(\w+): *([\w\[\]]+)"), r"\2 \1"),
    (re.compile(r"@\d+ *$"), ""),  # a gas limit, which ethers allows
)
_KINDS = ("event", "function", "error", "constructor", "fallback", "receive")
_MUTABILITIES = ("pure", "view", "payable", "nonpayable")
_FUNCTION_WORDS = (*_MUTABILITIES, "constant", "external", "public", "virtual", "override", "returns")
_CONTINUATION = re.compile(rf"\n(?=[ \t]*(?:[({{]|(?:{'|'.join(_FUNCTION_WORDS)}|anonymous)\b))")


def statements(text: str) -> Iterator[str]:
    """Splits text at each semicolon and line end outside all brackets, unless the next line goes on. Drops comments."""
    depth = 0
    pieces: list[str] = []
    for piece in re.split(r"([(){};\n])", _CONTINUATION.sub(" ", _COMMENT.sub("", text))):
        depth += (piece in ("(", "{")) - (piece in (")", "}"))
        if depth > 0 or piece not in (";", "\n"):
            pieces.append(piece)
        elif statement := "".join(pieces).strip():
            yield statement
            pieces = []
    if statement := "".join(pieces).strip():
        yield statement


def is_definition(statement: str) -> bool:
    return bool(_DEFINITION.fullmatch(statement))


def definitions_in(lines: Iterable[str]) -> Definitions:
    found: dict[str, Sequence[str]] = {}
    for match in filter(None, map(_DEFINITION.fullmatch, lines)):
        kind, name, body, alias, underlying = match.groups()
        if kind == "struct":
            tokens = _TOKEN.findall(f"tuple({','.join(filter(str.strip, body.split(';')))})")
        else:
            tokens = [underlying or "uint8"]
        if found.setdefault(name or alias, tokens) != tokens:
            raise UserError(f"`{name or alias}` is defined twice, in different ways; give one of them another name")
    return found


def read_signature(text: str, definitions: Definitions) -> dict[str, Any]:
    """Parses a signature into an ABI entry.

    With no keyword it is an event, unless `view`, `returns`, a second list of types or the like follows the arguments.
    """
    for pattern, plain in _OTHER_SPELLINGS:
        text = pattern.sub(plain, text)
    return _Parser(text, definitions).entry()


class _Parser:
    def __init__(self, text: str, definitions: Definitions) -> None:
        self._tokens: deque[str] = deque(_TOKEN.findall(text.strip().removesuffix(";")))
        self._definitions = definitions
        self._struct_uses = 0

    def entry(self) -> dict[str, Any]:
        tokens = self._tokens
        kind = tokens.popleft() if tokens and tokens[0] in _KINDS else None
        entry: dict[str, Any] = {"name": self._word()}
        if kind is None and (second := self._word()):
            kinds = "event, function or error"
            raise UserError(
                f"expected {kinds} before {second}, not {brief(entry['name'])}.{did_you_mean(entry['name'], _KINDS)}"
            )
        entry["inputs"] = self._params(0)
        entry["type"] = kind or ("function" if tokens and tokens[0] in (*_FUNCTION_WORDS, "(") else "event")
        while tokens:
            self._trailer(entry)
        return entry

    def _trailer(self, entry: dict[str, Any]) -> None:
        # Foundry's cast writes the outputs with no `returns` before them.
        word = "returns" if self._tokens[0] == "(" else self._tokens.popleft()
        allowed = ("anonymous",) if entry["type"] == "event" else _FUNCTION_WORDS
        if word not in allowed:
            raise UserError(f"unexpected {brief(word)} after the arguments.{did_you_mean(word, allowed)}")
        if word == "returns":
            entry["outputs"] = self._params(0)
        elif word in _MUTABILITIES:
            entry["stateMutability"] = word
        else:
            entry[word] = True

    def _params(self, depth: int) -> list[dict[str, Any]]:
        check_nesting(depth)
        self._expect("(")
        params: list[dict[str, Any]] = []
        while self._tokens and self._tokens[0] != ")":
            if params:
                self._expect(",")
            params.append(self._param(depth))
        self._expect(")")
        return params

    def _param(self, depth: int) -> dict[str, Any]:
        tokens = self._tokens
        param: dict[str, Any] = {}
        if tokens and tokens[0] == "indexed":  # a subgraph's manifest puts it before the type
            param[tokens.popleft()] = True
        param["type"] = self._type()
        if param["type"] == "tuple":
            param["components"] = self._params(depth + 1)
        while tokens and (tokens[0].startswith("[") or tokens[0] in MODIFIERS):
            token = tokens.popleft()
            if token in MODIFIERS:
                param[token] = True
            else:
                param["type"] += "".join(token.split())
        param["name"] = self._word()
        return param

    def _type(self) -> str:
        tokens = self._tokens
        if not (tokens and IDENTIFIER.match(tokens[0])):
            return "tuple"
        name = tokens.popleft()
        if not (meaning := self._definitions.get(name) or self._definitions.get(name.rpartition(".")[2])):
            return name
        self._struct_uses += 1
        if self._struct_uses > MAX_STRUCT_USES:
            raise UserError(f"its structs hold more than the limit of {MAX_STRUCT_USES:,} structs")
        tokens.extendleft(reversed(meaning))
        return tokens.popleft()

    def _word(self) -> str:
        return self._tokens.popleft() if self._tokens and IDENTIFIER.fullmatch(self._tokens[0]) else ""

    def _expect(self, wanted: str) -> None:
        found = self._tokens.popleft() if self._tokens else None
        if found != wanted:
            raise UserError(f"expected '{wanted}' but found {brief(found) if found else 'the end'}")
