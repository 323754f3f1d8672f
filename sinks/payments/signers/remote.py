"""`remote` has a service such as Web3Signer sign, through `eth_signTransaction`."""

import asyncio
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rflow.errors import TransientError
from rflow.expr.errors import shorten
from rflow.runtime.tasks import within
from rflow.schemas import exact_json
from rflow.schemas.masking.redaction import host_of
from rflow.schemas.project import Tls
from rflow.schemas.project.loader import secrets, values
from rflow.schemas.project.loader.contracts import read_address
from rflow.schemas.project.loader.kinds import SignerKind
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.sections import Apart, Section, optional, parsed, required
from rflow.schemas.project.loader.services import read_tls
from rflow.schemas.project.loader.shapes import TlsShape
from rflow.schemas.project.loader.values import Duration
from rflow.schemas.project.signers import KeySource, SigningAccount

LARGEST_REPLY_BYTES = 2**20


class RemoteShape(Section):
    url: Apart[str] = required("The signer's JSON-RPC endpoint.")
    address: Apart[str] = required("The address whose key it holds.")
    headers: Apart[dict[str, str]] = optional("Sent with each request, such as Authorization.")
    tls: Apart[TlsShape] = optional("The certificates to trust and to present.")
    timeout: Duration = optional("How long a signature may take. Default: 10s.", 10.0)


@dataclass(frozen=True)
class Remote(KeySource):
    url: str = field(repr=False)
    address: str
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: Tls | None
    timeout_seconds: float

    async def open(self, signer: str) -> SigningAccount:
        try:
            return _RemoteAccount(signer, self, await asyncio.to_thread(self.tls.context) if self.tls else True)
        except OSError as error:
            raise TransientError(f"signer {signer} cannot read a certificate or its key: {error}") from None


@dataclass(frozen=True)
class _RemoteAccount:
    signer: str
    remote: Remote
    tls: ssl.SSLContext | bool

    @property
    def address(self) -> str:
        return self.remote.address

    async def sign(self, transaction: Mapping[str, Any]) -> bytes:
        import aiohttp

        from rflow.sinks.payments.signatures import Unsigned

        fields = {
            name: hex(value) if isinstance(value, int) else "0x" + value.hex() for name, value in transaction.items()
        }
        try:
            raw = await within(self.remote.timeout_seconds, self._ask(fields | {"from": self.address}))
        except TimeoutError:
            raise self._failure(f"did not answer within {self.remote.timeout_seconds:g}s") from None
        except aiohttp.ClientConnectorError as error:  # aiohttp's own words may quote the URL
            raise self._failure(f"cannot be reached: {error.os_error}") from None
        except aiohttp.ClientError as error:
            raise self._failure(f"broke off its answer: {type(error).__name__}") from None
        return await asyncio.to_thread(Unsigned(self.signer, transaction).checked, raw, self.address)

    async def _ask(self, fields: Mapping[str, str]) -> bytes:
        from rflow.clients.http import open_session, read_at_most

        request = {"jsonrpc": "2.0", "id": 1, "method": "eth_signTransaction", "params": [fields]}
        options: dict[str, Any] = {"headers": self.remote.headers, "ssl": self.tls, "allow_redirects": False}
        async with open_session() as session, session.post(self.remote.url, json=request, **options) as reply:
            body = await read_at_most(reply, LARGEST_REPLY_BYTES)
        try:
            match exact_json.loads(body):
                case {"result": str(raw) | {"raw": str(raw)}}:  # geth and Clef give the second form
                    return bytes.fromhex(raw.removeprefix("0x"))
                case {"error": {"message": str(message)}}:
                    raise self._failure(f"refused to sign: {shorten(message, 300)}")
        except (ValueError, RecursionError):
            pass
        raise self._failure(f"answered {reply.status} with no signed transaction")

    def _failure(self, what: str) -> TransientError:
        return TransientError(f"nothing was sent: signer {self.signer} at {host_of(self.remote.url)} {what}")


def _read(signer: Node, _: Section) -> KeySource:
    node = signer["remote"]
    shape = RemoteShape.at(node)
    address = node["address"].attempt(lambda: read_address(node["address"])) if node["address"].given else None
    headers = tuple((name, parsed(child, str.strip)) for name, child in node["headers"].entries().items())
    if not all((name + value).isprintable() for name, value in headers):
        node["headers"].mistake("must not hold a line break")
    url = parsed(node["url"], values.url) if node["url"].given else needed(None)
    node.report.secrets.update(secrets.in_url(url))
    for name, value in headers:
        node.report.guessed_secrets.update(secrets.in_request(name, value.rpartition(" ")[2], name))
    return Remote(url, needed(address), headers, read_tls(node["tls"]) if node["tls"].given else None, shape.timeout)


KIND = SignerKind(
    "remote", "A service that speaks eth_signTransaction.", RemoteShape, read=_read, public_keys=("remote",)
)
