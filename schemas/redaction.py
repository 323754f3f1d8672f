"""Keeps secrets out of text that is logged or stored."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

MASK = "[secret]"
SHORTEST_SECRET = 4  # masking anything shorter would garble ordinary text
SHORTEST_URL_KEY = 8  # shorter parts of a path or query are words such as "v2" or "rpc"


def host_of(url: str) -> str:
    """Names a server without its credentials, path or query."""
    return urlsplit(url).netloc.rpartition("@")[2]


def url_secrets(url: str) -> Iterator[str]:
    """The parts of a URL in which providers put a key."""
    parts = urlsplit(url)
    if credential := parts.password or parts.username:
        yield from (credential, unquote(credential))
    pieces = [*parts.path.split("/"), *(value for _, value in parse_qsl(parts.query))]
    yield from (piece for piece in pieces if len(piece) >= SHORTEST_URL_KEY)


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        """Whoever holds this redactor masks these too from now on."""
        forms = {*self._forms, *(form for secret in secrets for form in (secret, quote(secret, safe="")))}
        self._forms = sorted((form for form in forms if len(form) >= SHORTEST_SECRET), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._forms)) or "(?!)")

    def including(self, secrets: Iterable[str]) -> "Redactor":
        return Redactor([*self._forms, *secrets])

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def value(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self.text(key): self.value(item) for key, item in value.items()}
            case list():
                return [self.value(item) for item in value]
        return value


def printable(text: str) -> str:
    """Text from the chain, made harmless for a terminal or a log line: control characters become escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
