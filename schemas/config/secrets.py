"""Which values are secrets though the user did not list them.

A secret is masked in messages and step outputs too, so a word or an address must never be taken for one.
"""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from rflow.schemas.redaction import SHORTEST_URL_KEY, url_secrets

_SECRET_NAME = re.compile(r"(?:KEY|SECRET|TOKEN|PASSWORD|PASS)$", re.IGNORECASE)
_CHAIN_VALUE = re.compile(r"0[xX][0-9a-fA-F]{40}|[0-9.]+")
_WORDS = re.compile(r"[a-z]{1,15}(?:[-_.][a-z]{1,15})*")
_URL = re.compile(r"(?:https?|wss?)://[^\[\]\s]+")


def in_url(url: str) -> Iterator[str]:
    """Plain words of the path, such as `ethereum`, are masked only after their slash."""
    segments = urlsplit(url).path.split("/")
    for piece in url_secrets(url):
        if not _CHAIN_VALUE.fullmatch(piece):
            yield f"/{piece}" if piece in segments and _WORDS.fullmatch(piece) else piece


def in_request(value: str) -> list[str]:
    """For what the environment puts into a request's URL or headers."""
    if _URL.fullmatch(value) and value.isascii():
        return list(in_url(value))
    value = re.sub(r"^(?:Bearer|Basic|Token) ", "", value.strip())
    return [value] if _may_be_key(value) else []


def in_variables(variables: Mapping[str, str]) -> list[str]:
    named = [value for name, value in variables.items() if _SECRET_NAME.search(name)]
    return [value.strip() for value in named if _may_be_key(value.strip())]


def _may_be_key(value: str) -> bool:
    return len(value) >= SHORTEST_URL_KEY and not _CHAIN_VALUE.fullmatch(value)
