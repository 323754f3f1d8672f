"""`pagerduty: KEY` triggers and resolves alerts through the Events API v2."""

import re
from dataclasses import dataclass, field
from typing import Any

from rflow.schemas import exact_json
from rflow.schemas.keys import digest
from rflow.schemas.project.channels import Destination, Message, Transport
from rflow.schemas.project.loader import values
from rflow.schemas.project.loader.kinds import ChannelKind
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import Apart, Section, optional, parsed, required
from rflow.sinks.channels.delivery.failures import ChannelDown, answered, service_refusal
from rflow.sinks.channels.delivery.text import fitted, inert, or_placeholder

ENDPOINT = "https://events.pagerduty.com"
PATH = "/v2/enqueue"
LONGEST_SUMMARY = 1024
LONGEST_DEDUP_KEY = 255
LONGEST_DETAILS = 50_000  # well within the 512 KB of an event, however it is encoded
DEFAULT_SEVERITY = "critical"  # a service may be set to wake nobody for `warning` and `info`


class PagerDutyShape(Section):
    key: Apart[str] = required("The integration key of an Events API v2 integration.")
    endpoint: Apart[str] = optional(f"The Events API server. Default: {ENDPOINT}.")


@dataclass(frozen=True)
class PagerDutyChannel(Destination):
    keeps_incidents = True

    key: str = field(repr=False)
    url: str

    @property
    def rate_limits(self) -> tuple[tuple[int, float], ...]:
        return ((120, 60.0),)

    def text_of(self, message: Message) -> str:
        return or_placeholder(fitted(message.parts, inert, LONGEST_SUMMARY))

    async def send(self, message: Message, transport: Transport) -> None:
        action = {"event_action": "resolve"} if message.resolve else self._trigger(message)
        event = {"routing_key": self.key, "dedup_key": _dedup_key(message), **action}
        reply = await transport.post(self.url, exact_json.dumps(event))
        if reply.status == 400 and re.search("routing.key", reply.text, re.I):
            raise ChannelDown(answered(reply))
        if reply.status >= 300:
            raise service_refusal(reply)

    def _trigger(self, message: Message) -> dict[str, Any]:
        details = {"message": fitted(message.parts, inert, LONGEST_DETAILS), "run_key": message.run_key}
        payload = {
            "summary": self.text_of(message),
            "severity": message.severity or DEFAULT_SEVERITY,
            "source": message.project,
            "component": message.workflow,
            "custom_details": details,
        }
        return {"event_action": "trigger", "client": "rflow", "payload": payload}


def _dedup_key(message: Message) -> str:
    """Without an incident the key is the step's own, so an attempt that is repeated pages nobody twice."""
    if message.incident is None:
        return message.idempotency_key
    return message.incident if len(message.incident.encode()) <= LONGEST_DEDUP_KEY else digest([message.incident])


def _read(channel: Node, _: Section) -> list[Destination]:
    node = key_node = channel["pagerduty"]
    if node.is_mapping:
        PagerDutyShape.at(node)
        key_node = node["key"]
        if not key_node.given:
            return []  # the shape has reported it
    key_node.secret = True
    key = parsed(key_node, _key)
    node.report.secrets.add(key)
    endpoint = parsed(node["endpoint"], values.url) if node["endpoint"].given else ENDPOINT
    return [PagerDutyChannel(key, endpoint.rstrip("/").removesuffix(PATH) + PATH)]


def _key(text: str) -> str:
    if not re.fullmatch(r"[\w-]+", text.strip(), re.ASCII):
        raise values.Expected("the integration key of an Events API v2 integration, which has 32 letters and digits")
    return text.strip()


KIND = ChannelKind(
    "pagerduty",
    "The integration key of a PagerDuty service.",
    str | PagerDutyShape,
    read=_read,
    stand_in="stand-in-key",
)
