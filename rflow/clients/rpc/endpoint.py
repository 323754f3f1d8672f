"""One URL of a network: a request, its reply, and how the URL has behaved lately.

No text leaves this module with more of the URL in it than the host and port.
"""

import os
import re
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec

from rflow.clients.rpc.pacing import Pacing
from rflow.clients.rpc.refusals import (
    FINALITY_TAGS,
    LONGEST_TEXT,
    TRACE_METHODS,
    Action,
    Refusal,
    RpcError,
    TransientRpcError,
    classify,
)
from rflow.schemas.masking.redaction import Redactor, host_of, printable, url_secrets

MAX_REPLY_BYTES = 512 * 2**20
TRACE_LEVELS = 2 * 1025  # calls nest 1,024 deep below a transaction, and each is an object in a list
BATCH_CALLS = 50
CONNECT_SECONDS = 3.0
TRANSFER_SECONDS = 300.0
FIRST_REST_SECONDS = 0.2
LONGEST_REST_SECONDS = 4.0
LONGEST_RETRY_AFTER_SECONDS = 600.0
_HEADERS = {"Content-Type": "application/json", "User-Agent": "rflow"}


class Outage(Exception):
    """The endpoint gave no usable reply."""


class Overwhelmed(Outage):
    """The reply took too long or was too large, which asking for less may cure."""


class Envelope(msgspec.Struct):
    id: Any = None
    result: msgspec.Raw = msgspec.Raw()
    error: Any = None


_ENVELOPES: msgspec.json.Decoder[Envelope | list[Envelope]] = msgspec.json.Decoder(Envelope | list[Envelope])


@dataclass(frozen=True)
class Reply:
    status: int
    retry_after: str
    body: Envelope | list[Envelope]
    sent_at: float


def proxy_for(url: str) -> str | None:
    """Found once: aiohttp's `trust_env` would look it up in a thread for every request."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(host_of(url)):
        return None
    return urllib.request.getproxies().get(parts.scheme.replace("ws", "http"))


class Endpoint:
    def __init__(self, network: str, url: str) -> None:
        self.host = host_of(url)
        self.verified = False
        self.batch_calls = BATCH_CALLS
        self.rests_until = 0.0
        self.trouble = ""
        self.rate_limited = False
        self.pacing = Pacing()
        self._network = network
        self._url = url
        self._proxy = proxy_for(url)
        self._redactor = Redactor(url_secrets(url))
        self._rest_seconds = FIRST_REST_SECONDS

    @property
    def resting(self) -> bool:
        return self.rests_until > time.monotonic()

    def answered(self) -> None:
        self._rest_seconds = FIRST_REST_SECONDS

    def rest(self, trouble: str, asked_seconds: float = 0) -> None:
        """Keeps calls away from it for a time that doubles with each failure. Calls that fail together count once."""
        self.trouble = trouble
        now = time.monotonic()
        if now >= self.rests_until:
            self.rests_until = now + self._rest_seconds
            self._rest_seconds = min(self._rest_seconds * 2, LONGEST_REST_SECONDS)
        self.rests_until = max(self.rests_until, now + min(asked_seconds, LONGEST_RETRY_AFTER_SECONDS))

    async def post(self, session: aiohttp.ClientSession, request: object, silence_seconds: float) -> Reply:
        timeout = aiohttp.ClientTimeout(TRANSFER_SECONDS, sock_connect=CONNECT_SECONDS, sock_read=silence_seconds)
        sent = msgspec.json.encode(request)
        sent_at = time.monotonic()
        self.pacing.sent(len(request) if isinstance(request, list) else 1, sent_at)
        try:
            async with session.post(self._url, data=sent, headers=_HEADERS, timeout=timeout, proxy=self._proxy) as got:
                body = await _read(got)
                with nesting_for(request["method"] if isinstance(request, dict) else ""):
                    return Reply(got.status, got.headers.get("Retry-After", ""), _parse(got, body), sent_at)
        except aiohttp.ConnectionTimeoutError:
            raise Outage(f"no connection within {CONNECT_SECONDS:g} s") from None
        except TimeoutError:
            raise Overwhelmed(f"timed out after {silence_seconds:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Outage(connection_trouble(error)) from None

    def error(self, status: int, error: Any, method: str, params: Sequence[object]) -> RpcError:
        fields = error if isinstance(error, dict) else {"message": error}
        code = fields["code"] if isinstance(fields.get("code"), int) else None
        message = self._redactor.text(str(fields.get("message", error)))[:LONGEST_TEXT]
        data = self._redactor.value(fields.get("data"))
        refusal = classify(status, code, message, data, method, params)
        kind = RpcError if refusal.action is Action.VERDICT else TransientRpcError
        return kind(self._summary(method, message), method, code, message, data, refusal)

    def overwhelmed(self, method: str, cause: Overwhelmed) -> RpcError:
        return self.refusal(method, str(cause), Action.SHRINK_RANGE)

    def lacks_block(self, method: str, block: object) -> RpcError:
        """For a null where a block is needed."""
        action = Action.FAILOVER_OR_FAIL if block in FINALITY_TAGS else Action.RETRY_SAME_RANGE
        name = int(block, 16) if isinstance(block, str) and block.startswith("0x") else f"`{block}`"
        return self.refusal(method, f"it has no block {name}", action)

    def redacted(self, text: str) -> str:
        return self._redactor.text(text)

    def refusal(self, method: str, message: str, action: Action) -> RpcError:
        """For a fault that the endpoint does not report itself."""
        return TransientRpcError(self._summary(method, message), method, None, message, None, Refusal(action))

    def _summary(self, method: str, message: str) -> str:
        return f"network {self._network}: {self.host} refused {method}: {printable(message[:300])}"


def connection_trouble(error: Exception) -> str:
    """aiohttp's own messages may quote the URL."""
    match error:
        case aiohttp.ClientSSLError():
            return "its TLS handshake or certificate was not accepted"
        case aiohttp.ClientConnectorDNSError():
            return "the name does not resolve"
        case aiohttp.ClientResponseError():
            return f"HTTP {error.status}"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return f"the connection failed ({type(error).__name__})"


def asked_seconds(reply: Reply, message: str) -> float:
    """How long the provider asks to be left alone, in a header or in words."""
    if reply.retry_after.isdecimal():
        return float(reply.retry_after)
    found = re.search(r"(?:retry|again) (?:in|after) (?:(\d+)m)?(\d+) ?s", message)
    return float(found[1] or 0) * 60 + float(found[2]) if found else 0


def nesting_for(method: str) -> AbstractContextManager[None]:
    """Wraps the parsing of an answer. Anyone can send a transaction whose trace is nested deeper than Python allows."""
    return _more_recursion(TRACE_LEVELS) if method in TRACE_METHODS else nullcontext()


@contextmanager
def _more_recursion(levels: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + levels)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


async def _read(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise Overwhelmed(f"the reply is over the limit of {MAX_REPLY_BYTES // 2**20} MiB")
    return body


def _parse(response: aiohttp.ClientResponse, body: bytearray) -> Envelope | list[Envelope]:
    try:
        parsed = _ENVELOPES.decode(body)
        if isinstance(parsed, list) or parsed.error or parsed.result:
            return parsed
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    if response.ok:
        raise Outage("its reply is not JSON-RPC")
    # The words of a gateway's web page would mislead the rules.
    words = (
        "" if body.lstrip().startswith(b"<") else " ".join(body[: 4 * LONGEST_TEXT].decode(errors="replace").split())
    )
    return Envelope(error=f"HTTP {response.status} {words}".strip())
