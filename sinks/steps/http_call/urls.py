"""URLs and headers whose shape is the project's, whatever text is put into them."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from rflow.errors import PermanentError
from rflow.expr import Expression, render

_past_host = re.compile(r"https?://[^/?#]+[/?#]", re.IGNORECASE).match
_is_http = re.compile(r"https?://[^/?#]", re.IGNORECASE).match
is_header_name = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
_has_control = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]").search
_SEPARATORS = re.compile(r"[/\\]")
FRAMING_HEADERS = ("content-length", "transfer-encoding")


def render_url(template: Expression, context: Mapping[str, Any]) -> str:
    url = ""
    filled_segments = []
    for part in template.parts:
        if isinstance(part, str):
            url += part
        elif "?" in url or "#" in url:
            url += quote(render(part.evaluate(context)), safe="")
        elif part.term.fixed:
            url += render(part.evaluate(context))
        else:
            filled_segments.append(url.count("/"))
            url += _path_text(part, context, url)
    _check_shape(url, filled_segments)
    return url


def _path_text(part: Expression, context: Mapping[str, Any], before: str) -> str:
    if not _past_host(before):
        raise PermanentError(
            f"`{part.term.text}` would choose the URL's host: write the host, or look it up in `constants`"
        )
    text = render(part.evaluate(context))
    if ".." in _SEPARATORS.split(text):  # some servers decode %2F before they resolve the path
        raise PermanentError(f"`{part.term.text}` holds `..`, which would change the URL's path")
    return quote(text, safe="")


def _check_shape(url: str, filled_segments: list[int]) -> None:
    if not _is_http(url):
        raise PermanentError("the URL must start with http:// or https:// and a host")
    segments = re.split("[?#]", url)[0].split("/")
    if any(segments[place] in ("", ".", "..") for place in filled_segments):
        raise PermanentError("a value in the URL's path is empty, `.` or `..`, which would name another resource")


def checked_headers(headers: Any) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise PermanentError("`headers` must be an object of names and values")
    texts = {name: render(value) for name, value in headers.items()}
    for name, text in texts.items():
        if not is_header_name(name) or name.lower() in FRAMING_HEADERS:
            raise PermanentError(f"{name!r} is not a header that a step can set")
        if _has_control(text):
            raise PermanentError(f"the value of the header {name} holds a line break or another control character")
    return texts
