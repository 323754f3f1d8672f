"""What a channel is given for one attempt: HTTP that shows the status, and the means to pause its line."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp

from rflow.clients.http import read_at_most, retry_after_seconds
from rflow.errors import PermanentError
from rflow.runtime.tasks import within
from rflow.schemas.masking.redaction import Redactor, host_of
from rflow.schemas.project.channels import ServiceReply
from rflow.sinks.channels.delivery.failures import ChannelDown, ChannelFailed, SendFailed
from rflow.sinks.channels.delivery.line import Line

READ_BYTES = 64 * 1024
_JSON = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class LiveTransport:
    session: aiohttp.ClientSession
    redactor: Redactor
    line: Line
    timeout_seconds: float

    def masked(self, text: str) -> str:
        return self.redactor.text(text)

    def pause(self, seconds: float) -> None:
        self.line.pause(seconds)

    async def post(self, url: str, body: bytes, headers: Mapping[str, str] | None = None) -> ServiceReply:
        """aiohttp's own messages may quote the URL, and with it a key, so none is passed on."""
        host = host_of(url)

        async def exchange() -> tuple[aiohttp.ClientResponse, str]:
            async with self.session.post(
                url, headers={**_JSON, **(headers or {})}, data=body, allow_redirects=False
            ) as answer:
                # A success is not read, since a body that breaks off must not cause a second copy.
                content = await read_at_most(answer, READ_BYTES) if answer.status >= 300 else b""
                return answer, self.masked(content.decode(errors="replace"))

        try:
            answer, text = await within(self.timeout_seconds, exchange())
        except TimeoutError:
            raise ChannelFailed(f"{host} did not answer within {self.timeout_seconds:g}s") from None
        except aiohttp.InvalidURL:
            raise PermanentError("the URL is not valid") from None
        except aiohttp.ClientConnectorError as error:
            raise ChannelDown(f"{host} cannot be reached: {error.os_error}") from None
        except aiohttp.ClientError as error:
            raise SendFailed(f"{host} broke off its answer: {type(error).__name__}") from None
        received = {name.lower(): value for name, value in answer.headers.items()}
        if answer.status in (429, 503):
            self.pause(retry_after_seconds(answer))
        return ServiceReply(host, answer.status, received, text, _json_object(text))


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if text and isinstance(found := json.loads(text), dict):
            return found
    return {}
