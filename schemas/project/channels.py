"""A checked channel, the message that it is given, and what each kind of channel implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, get_args

from rflow.schemas.keys import idempotency_key

Severity = Literal["critical", "error", "warning", "info"]
SEVERITIES: tuple[str, ...] = get_args(Severity)


class MessagePart(NamedTuple):
    text: str
    trusted: bool = False  # the project's author wrote it, so its mentions, links and markup may work


@dataclass(frozen=True)
class Message:
    project: str
    workflow: str
    run_key: str
    step: str
    parts: tuple[MessagePart, ...]
    severity: Severity | None = None
    incident: str | None = None
    resolve: bool = False
    lasting_step: str | None = None  # what `step` was called before a retry with today's definition moved it

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.project, self.run_key, self.lasting_step or self.step)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts)


@dataclass(frozen=True)
class ServiceReply:
    host: str
    status: int
    headers: Mapping[str, str]  # the names are in lower case
    text: str  # with secrets masked
    json: Mapping[str, Any]  # empty unless the body is a JSON object


class Transport(Protocol):
    """What one attempt at sending may use."""

    @property
    def timeout_seconds(self) -> float: ...

    async def post(self, url: str, body: bytes, headers: Mapping[str, str] | None = None) -> ServiceReply:
        """Posts JSON and returns the answer, whatever its status. Raises `TransientError` if there is none."""

    def masked(self, text: str) -> str:
        """The text without the project's secrets."""

    def pause(self, seconds: float) -> None:
        """Keeps every message from this destination for a time, because the service has asked for that."""


class Destination(ABC):
    """One place that receives messages. Each kind of channel has a subclass."""

    keeps_incidents: ClassVar[bool] = False  # an incident stays open there until a message resolves it

    @property
    def rate_limits(self) -> tuple[tuple[int, float], ...]:
        """Pairs of a number of requests and the seconds that they are allowed in. With any, one is sent at a time."""
        return ()

    def text_of(self, message: Message) -> str:
        """The text as it is sent: with untrusted parts made inert, and cut to the service's limit."""
        return message.text

    @abstractmethod
    async def send(self, message: Message, transport: Transport) -> None:
        """Makes one attempt. Raises `TransientError` if another may succeed, else `PermanentError`."""


@dataclass(frozen=True)
class Channel:
    destinations: tuple[Destination, ...]  # each gets every message, and fails by itself
    fallback: str | None = None
    fallback_after_seconds: float = 60
