"""Checks a request as it is loaded. Strangers write chain data, so it may not choose the server or a header's name."""

import re

from rflow.expr import Expression, render
from rflow.schemas.project.loader import secrets, values
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import parsed
from rflow.sinks.steps.http_call.urls import FRAMING_HEADERS, is_header_name

_CREDENTIAL = re.compile(r"authorization|api-?key|token|secret", re.IGNORECASE)
_PAST_THE_HOST = re.compile(r"https?://[^/?#\\]+[/?]", re.IGNORECASE)


def guess_secrets(node: Node) -> None:
    """Marks the environment variables in a request that look like keys, so that they are masked."""
    for part in ("url", "headers", "json"):
        for leaf in node[part].leaves():
            for name, value in leaf.expanded.values.items() if leaf.expanded else ():
                place = _place_in_url(leaf.item.written, name) if part == "url" else leaf.path.rpartition(".")[2]
                node.report.guessed_secrets.update(secrets.in_request(name, value, place))
                if part != "json":
                    node.report.guessed_words.update(secrets.words_in_request(name, value, place))
                if part == "url" and not place and (secrets.words_in_request(name, value, place) == [value]):
                    node.report.guessed_secrets.add(f"/{value}")  # a word in a path may be all that guards it


def _place_in_url(url: str, variable: str) -> str:
    """The names of the query parameters that hold the variable. Before an `@` it is a password."""
    mention = rf"\$\{{{variable}[:}}]"
    if re.match(rf"[^/]*//[^/]*{mention}[^/]*@", url):
        return "password"
    return " ".join(re.findall(rf"[?&]([^?&=]*)=[^&]*{mention}", url))


def check_header(name: str, node: Node) -> None:
    if not is_header_name(name):
        node.mistake("a header's name must be plain letters, digits and hyphens")
    elif name.lower() in FRAMING_HEADERS:
        node.mistake("rflow sets this header itself")
    if node.children is not None or not node.given:
        node.mistake(f"must be a single value, not {node.shown}")
    elif _CREDENTIAL.search(name) and "${" not in node.item.written:
        node.warn("a workflow's text is stored with its runs; write a key as ${NAME} or ${{ secrets.name }}")


def check_server(node: Node, url: Expression) -> None:
    start = ""
    for part in url.parts:
        if isinstance(part, str) or part.is_constant:
            start += part if isinstance(part, str) else render(part.evaluate({}))
        elif _PAST_THE_HOST.match(start):
            break
        elif part.term.fixed:  # one of the project's own constants, picked by the run
            start += "picked" if start else "https://picked"
        else:
            raise node.refuse(
                "the scheme and host must be written out or come from constants or secrets; "
                "other expressions may only follow the first `/`"
            )
    parsed(node, lambda _: values.url(start.replace(" ", "%20") if _PAST_THE_HOST.match(start) else start))
