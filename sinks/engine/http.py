"""HTTP requests for `http_call`. What is worth a retry is raised as `TransientError`."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import aiohttp

from rflow.clients.http import open_session, read_at_most, retry_after_seconds
from rflow.errors import PermanentError, RflowError, TransientError
from rflow.runtime.tasks import within
from rflow.schemas import exact_json
from rflow.schemas.masking.redaction import Redactor, host_of
from rflow.sinks.engine.retries import Busy

LARGEST_BODY_BYTES = 2**20
QUOTED_CHARACTERS = 200
_READING_METHODS = ("GET", "HEAD")
_PASSING_STATUSES = (408, 409, 425, 429)  # 409: the request with this Idempotency-Key is still in progress


class Http:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return open_session()

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    async def call(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout_seconds: float
    ) -> dict[str, Any]:
        """A request that changes something has done so once it is accepted, whatever becomes of the reply's body."""
        output: dict[str, Any] = {}
        bodies: list[tuple[aiohttp.ClientResponse, bytes]] = []

        async def read(reply: aiohttp.ClientResponse) -> None:
            output.update(status=reply.status, body=None, headers=_headers(reply), truncated=True)
            if len(content := await read_at_most(reply, LARGEST_BODY_BYTES)) > LARGEST_BODY_BYTES:
                raise PermanentError(
                    f"{host_of(url)} answered {reply.status} with more than {LARGEST_BODY_BYTES:,} bytes"
                )
            bodies.append((reply, content))

        try:
            await self._request(method, url, headers, body, timeout_seconds, read)
        except (PermanentError, TransientError):
            if not output or method in _READING_METHODS:
                raise
            return output
        return output | {"body": _parsed(*bodies[0]), "truncated": False}

    async def _request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout_seconds: float,
        read: Callable[[aiohttp.ClientResponse], Awaitable[None]],
    ) -> None:
        """Passes a successful reply to `read`. Rewords aiohttp's errors, which may quote a key in the URL."""

        async def exchange() -> None:
            async with self._session.request(method, url, headers=headers, data=body, allow_redirects=False) as reply:
                if reply.status >= 300:
                    raise self._refusal(host_of(url), reply, await read_at_most(reply, LARGEST_BODY_BYTES))
                await read(reply)

        try:
            await within(timeout_seconds, exchange())
        except TimeoutError:
            raise TransientError(f"{host_of(url)} did not answer within {timeout_seconds:g}s") from None
        except aiohttp.InvalidURL:
            raise PermanentError("the URL is not valid") from None
        except aiohttp.ClientConnectorError as error:
            raise TransientError(f"{host_of(url)} cannot be reached: {error.os_error}") from None
        except aiohttp.ClientError as error:
            raise TransientError(f"{host_of(url)} broke off its answer: {type(error).__name__}") from None

    def _refusal(self, host: str, reply: aiohttp.ClientResponse, content: bytes) -> RflowError:
        quoted = " ".join(self._redactor.text(content.decode(errors="replace")).split())[:QUOTED_CHARACTERS]
        detail = "redirects are not followed" if reply.status < 400 else quoted
        message = f"{host} answered {reply.status}" + (f": {detail}" if detail else "")
        if reply.status >= 500 or reply.status in _PASSING_STATUSES:
            return Busy(message, retry_after_seconds(reply))
        return PermanentError(message)


def _parsed(reply: aiohttp.ClientResponse, content: bytes) -> Any:
    text = content.decode("utf-8-sig", errors="replace")
    if reply.content_type.endswith("json"):
        with suppress(ValueError, exact_json.Unstorable):
            return exact_json.loads_foreign(text)
    return text


def _headers(reply: aiohttp.ClientResponse) -> dict[str, str]:
    return {name.lower(): _text(value) for name, value in reply.headers.items() if name.lower() != "set-cookie"}


def _text(header: str) -> str:
    return header.encode(errors="replace").decode()
