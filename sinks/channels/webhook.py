"""`webhook: URL` posts JSON, signed and retried as the Standard Webhooks specification advises."""

import base64
import binascii
import hmac
import re
import time
from dataclasses import dataclass, field

from rflow.errors import PermanentError
from rflow.schemas import exact_json
from rflow.schemas.project.channels import Destination, Message, Transport
from rflow.schemas.project.loader.channels import secret_url
from rflow.schemas.project.loader.kinds import ChannelKind
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import Section, optional
from rflow.schemas.project.loader.values import Text
from rflow.sinks.channels.delivery.failures import ChannelDown, ChannelFailed, SendFailed, answered

SECRET_PREFIX = "whsec_"
GONE = 410
_STATUSES_OF_THE_RECEIVER = (401, 403, 404, 405, 502, 503, 504)  # these rarely depend on the message
# These services refuse the body that a webhook gets. Slack's workflow triggers take any JSON, so they are not listed.
_SERVICE_URLS = {
    "slack": re.compile(r"https?://hooks\.slack(?:-gov)?\.com/services/", re.I),
    "discord": re.compile(r"https?://(?:\w+\.)?discord(?:app)?\.com/api/(?:v\d+/)?webhooks/", re.I),
}


class WebhookShape(Section):
    secret: Text | None = optional("Signs the webhook's requests, as Standard Webhooks does.")


@dataclass(frozen=True)
class WebhookChannel(Destination):
    url: str = field(repr=False)
    signing_key: bytes | None = field(default=None, repr=False)

    async def send(self, message: Message, transport: Transport) -> None:
        body = _body(message)
        key = message.idempotency_key
        signature = _signature(self.signing_key, key, body) if self.signing_key else {}
        reply = await transport.post(self.url, body, {"Idempotency-Key": key} | signature)
        if reply.status == GONE:
            raise PermanentError(answered(reply))
        if reply.status == 429:
            raise ChannelDown(answered(reply))
        if reply.status >= 300:
            is_receivers = reply.status < 400 or reply.status in _STATUSES_OF_THE_RECEIVER
            raise (ChannelFailed if is_receivers else SendFailed)(answered(reply))


def _body(message: Message) -> bytes:
    always = {"workflow": message.workflow, "run_key": message.run_key, "step": message.step, "message": message.text}
    if_given = {"severity": message.severity, "incident": message.incident, "resolve": message.resolve}
    return exact_json.dumps(always | {name: value for name, value in if_given.items() if value})


def _signature(signing_key: bytes, message_id: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    mac = hmac.digest(signing_key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    signature = "v1," + base64.b64encode(mac).decode()
    return {"webhook-id": message_id, "webhook-timestamp": timestamp, "webhook-signature": signature}


def _read(node: Node, shape: WebhookShape) -> list[Destination]:
    if shape.secret:
        node.report.secrets.update((shape.secret, shape.secret.removeprefix(SECRET_PREFIX)))
    elif shape.secret == "":
        node["secret"].warn("is empty, so requests are not signed")
    url = secret_url(node["webhook"])
    for key, pattern in _SERVICE_URLS.items():
        if pattern.match(url):
            raise node["webhook"].refuse(
                f"is a {key.title()} URL, and {key.title()} refuses a webhook's JSON. Write `{key}:` for `webhook:`"
            )
    return [WebhookChannel(url, _signing_key(node["secret"], shape.secret) if shape.secret else None)]


def _signing_key(node: Node, secret: str) -> bytes:
    if not secret.startswith(SECRET_PREFIX):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix(SECRET_PREFIX) + "==")
    except (binascii.Error, ValueError):
        raise node.refuse(f"starts with {SECRET_PREFIX}, but the rest is not base64") from None


KIND = ChannelKind("webhook", "A URL that gets a JSON POST.", str, beside=WebhookShape, read=_read)
