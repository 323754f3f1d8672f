"""What the follower needs from the world. The service plugs in real servers, the simulation its own."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from rflow.errors import PermanentError, TransientError
from rflow.indexer.calls import Body, NodeReceipt, NodeTrace
from rflow.indexer.chain import Block, NodeLog, Span, Tag
from rflow.indexer.fetch.children import Finds
from rflow.indexer.fetch.log_counts import LogCount
from rflow.indexer.fetch.queries import LogQuery
from rflow.schemas.records import BackfillRange, LogRecord, Reorg


class Unsettled(TransientError):
    """The node lags, or its answers do not fit together. Nothing has changed, and the step may be taken again."""


class TooWide(Exception):
    """The node refuses to give this many blocks or logs at once."""

    def __init__(
        self, reason: str, suggested: Span | None = None, most_blocks: int | None = None, *, guessed: bool = False
    ) -> None:
        super().__init__(reason)
        self.guessed = guessed  # the node's error is unknown, and may have another cause that passes
        self.suggested = suggested
        self.most_blocks = most_blocks


class TooManyAddresses(TooWide):
    """The node refuses a filter this long."""


class Pruned(PermanentError):
    """An endpoint answers for blocks whose logs it no longer has."""


class NodeEndpoint(Protocol):
    """The one endpoint of a node that gave an answer."""

    @property
    def key(self) -> object:
        """The same for all its answers."""

    @property
    def host(self) -> str: ...

    async def with_blooms(self, numbers: Sequence[int]) -> list[int]:
        """Those of the blocks whose headers say that they have logs."""

    async def keeps_logs(self, number: int) -> bool | None:
        """Whether it still has the logs of a block that should have some. None if it does not tell."""

    async def has_reached(self, number: int) -> bool:
        """Whether the backend that serves its logs has this block."""

    async def has_block(self, block_hash: str) -> bool:
        """The same for a block whose hash is known, which takes one call less."""


# Checks an answer, and raises `Pruned` or `Unsettled` to reject it.
Vet = Callable[[NodeEndpoint, Sequence[NodeLog]], Awaitable[None]]


class BodiesPort(Protocol):
    """What a node knows of a block's transactions."""

    async def body(self, where: int | Block) -> Body | None:
        """By number or by hash. None if the node lacks the block."""

    async def tx_receipts(self, block: Block, tx_hashes: Sequence[str]) -> Mapping[str, NodeReceipt]:
        """By transaction hash. Those that the node lacks, or has in another block, are left out."""

    async def traces(self, block: Block) -> Sequence[NodeTrace]:
        """Raises `Unsettled`, or a `PermanentError` if no endpoint has traces."""


class NodePort(BodiesPort, Protocol):
    async def tagged(self, tag: Tag) -> Block | None:
        """None if the node has no such tag."""

    async def blocks(self, numbers: Sequence[int]) -> list[Block | None]:
        """None for each that the node lacks."""

    async def logs(self, query: LogQuery, where: Span | Block, vet: Vet | None = None) -> list[NodeLog]:
        """Of a range, or of one block by its hash. Raises `TooWide` or `Unsettled`.

        An answer that `vet` rejects is sought on the other endpoints. If all have pruned it, that is a
        `PermanentError`.
        """

    async def receipt_logs(self, block: Block) -> list[NodeLog] | None:
        """Every log of the block, or None if the node does not give receipts."""

    async def has_code(self, address: str, number: int) -> bool | None:
        """None if the node cannot tell."""

    def rotate(self) -> None:
        """Prefers another endpoint from now on."""

    def in_background(self, *, spread: bool) -> "NodePort":
        """The same node, for any number of calls at once. They wait for room, and give way to all other calls.

        With `spread`, logs may come from any healthy endpoint, so it is only for blocks that they all agree on.
        """


class PinKind(StrEnum):
    NUMBER = "number"
    EARLIEST = "earliest"
    LATEST = "latest"


@dataclass(frozen=True)
class Pin:
    """A subscription's start as a number."""

    fingerprint: str
    number: int
    kind: PinKind
    # The block after the head when the subscription first appeared, if that head could be believed.
    first_seen: int | None


@dataclass(frozen=True)
class StoredNetwork:
    """A network as the store has it when a session begins."""

    cursor: Block | None = None  # None before the first start
    genesis_hash: str | None = None
    history: Sequence[Block] = ()
    reorg_generation: int = 0
    unpublished: Sequence[Reorg] = ()
    pins: Mapping[str, Pin] = field(default_factory=dict)
    children: Mapping[str, Finds] = field(default_factory=dict)  # by factory id
    log_counts: Sequence[LogCount] = ()
    head: int | None = None  # the node's, when the cursor was last saved
    undated_terms: Sequence[int] = ()  # payment terms that have no first block on this network yet

    @property
    def highest_seen(self) -> int:
        return max([self.head or 0, *(block.number for block in self.history)])


@dataclass(frozen=True)
class Change:
    """One atomic write. The cursor is the last block that Kafka has acknowledged."""

    cursor: Block
    head: int
    oldest: int  # stored blocks below it are dropped
    blocks: Sequence[Block] = ()
    finds: Mapping[str, Finds] = field(default_factory=dict)
    log_counts: Sequence[LogCount] = ()
    oldest_log_count: int = 0  # stored log counts below it are dropped


@dataclass(frozen=True)
class Stuck:
    """Where a backfill range is not served, and why. It has no key, since the matcher may ask again under another."""

    sources: Sequence[str]
    from_block: int
    problem: str


class StorePort(Protocol):
    """One network's state, for one epoch. A write raises `TransientError` once a later epoch has begun."""

    epoch: int

    async def load(self) -> StoredNetwork: ...

    async def pin(self, pins: Mapping[str, Pin]) -> None:
        """Adds or replaces these. The pins of other subscriptions stay."""

    async def date_terms(self, terms: Sequence[int], first_block: int) -> None:
        """Gives these payment terms their first block."""

    async def lower_terms(self, first_block: int) -> None:
        """Moves payment terms that begin above this block down to it, for a chain that was reset."""

    async def begin(self, change: Change, genesis_hash: str | None, reorg: Reorg | None = None) -> None:
        """Replaces the history. With a reorg it also does what `take_back` does, atomically."""

    async def save(self, change: Change) -> None:
        """Also clears the network's problem."""

    async def take_back(self, reorg: Reorg, change: Change) -> None:
        """Stores the reorg as unpublished, and forgets blocks, log counts and children above its fork, atomically."""

    async def published(self, reorg: Reorg) -> None: ...

    async def backfills(self) -> Mapping[str, BackfillRange]: ...

    def polled(self) -> None:
        """Notes that the node has answered, at no cost of a write."""


class UndatedVersion(NamedTuple):
    list: str
    version: int
    changed_at: float | None  # Unix seconds; None for the list's first version on this network


class ListStart(NamedTuple):
    list: str
    version: int
    first_block: int


class ListsPort(Protocol):
    """The project's lists that change, on one network."""

    async def undated(self) -> Sequence[UndatedVersion]:
        """The versions that have no first block here, oldest first."""

    async def record(self, starts: Sequence[ListStart]) -> None:
        """Stores these, and brings this process's copy of the lists up to date."""

    async def lower(self, first_block: int) -> None:
        """Makes each list's newest dated version count from this block at the latest."""


class OutputPort(Protocol):
    """One topic."""

    async def send(self, records: Sequence[LogRecord]) -> None:
        """Queues the records in order."""

    async def flush(self) -> None:
        """Returns once everything that was sent is acknowledged."""
