"""The `http_call` step. Strangers write chain data, so it may never choose the server or a header's name."""

import re

from rflow.schemas.config import values
from rflow.schemas.config.nodes import Node, needed
from rflow.schemas.config.scopes import optional_value
from rflow.schemas.config.sections import parsed
from rflow.schemas.config.workflow_shapes import HttpCallShape
from rflow.schemas.expr import Expression, Kind, Scope, render
from rflow.schemas.redaction import url_secrets
from rflow.schemas.steps import HttpCall

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_PAST_THE_HOST = re.compile(r"https?://[^/?#\\]+[/?]", re.IGNORECASE)


def read_http_call(node: Node, scope: Scope) -> HttpCall:
    shape = HttpCallShape.at(node)
    for leaf in (*node["url"].leaves(), *node["headers"].leaves()):
        for value in leaf.expanded.values if leaf.expanded else ():
            node.report.secrets.update(_secrets_in(value))
    url = optional_value(node["url"], scope, Kind.TEXT)
    for name, header in node["headers"].entries().items():
        if not _HEADER_NAME.fullmatch(name):
            header.mistake("a header's name must be plain letters, digits and hyphens")
        if header.children is not None or not header.given:
            header.mistake(f"must be a single value, not {header.shown}")
    headers = optional_value(node["headers"], scope)
    body = optional_value(node["json"], scope)
    _check_server(node["url"], needed(url))
    return HttpCall(needed(url), shape.method or ("POST" if body else "GET"), headers, body)


def _secrets_in(value: str) -> list[str]:
    try:
        return list(url_secrets(values.url(value)))
    except values.Expected:
        return [value, value.removeprefix("Bearer ")]


def _check_server(node: Node, url: Expression) -> None:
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
