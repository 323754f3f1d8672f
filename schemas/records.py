"""The records on rflow's topics. Their JSON Schemas are generated from these classes; fields may only be added.

A log topic is a series of segments and reorgs. A segment is the `log`, `transaction` and `undecoded` records of a range
of whole blocks, in chain order, closed by a `progress` record of the same epoch. One that is too large for the topic
comes as several `part` records.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
from msgspec import Struct

OTHER_LAYOUT_FLAW = "it has another number of indexed arguments than the ABI gives"


class RawLog(Struct):
    """A log's topics and data as the node gave them."""

    topics: list[str]
    data: str


class Tx(Struct, gc=False):
    """The transaction that a log or a call is part of. `to` is null if it creates a contract."""

    sender: str = msgspec.field(name="from")
    to: str | None
    value: str
    selector: str | None


class Log(Struct, tag="log", omit_defaults=True, gc=False):
    """One decoded log. Integer arguments are decimal strings; addresses and hex are lower case."""

    id: str
    network: str
    chain_id: int
    contract: str
    name: str
    signature: str
    address: str
    args: dict[str, Any]
    tx_hash: str
    tx_index: int
    log_index: int
    block_number: int
    block_hash: str
    block_timestamp: int
    epoch: int
    flaw: str | None = None  # what the decoder had to overlook
    raw: RawLog | None = None  # present with `flaw`
    tx: Tx | None = None  # present if a workflow reads it


Status = Literal["succeeded", "failed"]


class Transaction(Log, tag="transaction", kw_only=True):
    """A transaction, or a call within one. `args` are those of the function that a trigger names, if any."""

    log_index: int = msgspec.field(name="call_index")  # its place in the trace; 0 is the transaction itself
    sender: str = msgspec.field(name="from")
    to: str | None
    value: str
    status: Status
    gas_used: int
    selector: str | None
    call_type: str
    sources: list[str]  # those that want it


class Undecoded(Struct, tag="undecoded"):
    """A log that has an event's topics, or a call that has a function's selector, but whose data does not decode."""

    id: str
    network: str
    chain_id: int
    contract: str
    name: str
    signature: str
    address: str
    tx_hash: str
    log_index: int
    block_number: int
    block_hash: str
    block_timestamp: int
    epoch: int
    flaw: str
    raw: RawLog


class Part(Struct, tag="part"):
    """A piece of a record that is too large for the topic. Join the `data` of all its parts."""

    network: str
    epoch: int
    block_number: int
    block_hash: str
    block_timestamp: int
    index: int  # from 0
    total: int
    data: bytes


class DepthWatermark(Struct, frozen=True):
    """A block and its time."""

    block_number: int
    block_timestamp: int


class Progress(Struct, tag="progress"):
    """Closes a segment: its sources are complete from `from_block` through `block_number`."""

    network: str
    chain_id: int
    epoch: int
    reorg_generation: int = msgspec.field(name="branch")  # how many reorgs came before this segment
    from_block: int  # block_number + 1 in a heartbeat, which covers no block
    block_number: int
    block_hash: str
    block_timestamp: int
    head: int
    safe: int | None  # None where no trigger asks for it; never above block_number
    finalized: int | None
    count: int  # of the segment's other records
    sources: list[str]
    # For each value of `confirmations` that `all` and `wait_for` use, the last block that is so deep.
    depths: dict[str, DepthWatermark] = {}
    backfill: str | None = msgspec.field(default=None, name="lane")  # set on the catch-up topic


class Reorg(Struct, tag="reorg"):
    """Takes back everything above `fork_block`, the last block that both branches share."""

    network: str
    chain_id: int
    epoch: int
    # The generation of the segments that follow. A reader that has already seen this number ignores the record.
    reorg_generation: int = msgspec.field(name="branch")
    fork_block: int
    fork_timestamp: int
    depth: int  # blocks taken back
    head: int  # when the reorg was seen
    orphaned: list[str]  # block hashes, among them every replaced one on which a log was published


LogRecord = Log | Transaction | Undecoded | Part | Progress | Reorg


class RunCommand(Struct, tag="run"):
    """Says that a run is ready. It may come more than once; the run's row in Postgres decides what happens."""

    key: str
    workflow: str


class BackfillRange(Struct):
    """A row of `rflow.lanes`: blocks that the matcher lacks, for the indexer to put on the catch-up topic."""

    sources: list[str]
    from_block: int
    to_block: int


@dataclass(frozen=True)
class Topics:
    """The names of a project's topics. Each consumer group has the name of the topic that it reads."""

    project: str

    def logs(self, network: str) -> str:
        return f"rflow.{self.project}.logs.{network}"

    def catchup(self, network: str) -> str:
        return f"rflow.{self.project}.catchup.{network}"

    @property
    def matches(self) -> str:
        return f"rflow.{self.project}.matches"

    @property
    def runs(self) -> str:
        return f"rflow.{self.project}.runs"

    @property
    def payments(self) -> str:
        return f"rflow.{self.project}.payments"

    @property
    def heartbeats(self) -> str:
        return f"rflow.{self.project}.heartbeats"


Address = Annotated[str, "address"]
Hash = Annotated[str, "bytes32"]


class EventFields(TypedDict):
    """A log as expressions see it and as runs store it. The loader takes the type of `event` from these fields.

    It is a plain dict when the program runs, so matching a log builds no model.
    """

    id: str
    network: str
    contract: str
    name: str
    chain_id: int
    tx_index: NotRequired[int]  # event tables do not store it, so `rflow why` cannot supply it
    log_index: int
    block_number: int
    block_timestamp: int
    address: Address
    tx_hash: Hash
    block_hash: Hash
    args: dict[str, Any]  # typed: an integer is an int, not a decimal string


# `EventFields`, to which a run's trigger adds `phase`. `whole_event_of` adds `tx` and a transaction's fields.
Event = dict[str, Any]

# The `log_index` of a call's event is this plus its `call_index`, so calls sort in order and before their logs.
BEFORE_LOGS = -1_000_000_000
CALL_FIELDS = ("from", "to", "value", "status", "gas_used", "selector", "call_type", "call_index")
CALL_SUBSTANCE = ("from", "to", "value", "status", "args")


def as_event(fields: EventFields) -> Event:
    """Returns the same dict. Build an event through this, so that mypy checks its fields."""
    return fields  # type: ignore[return-value]


def event_of(log: Log, args: dict[str, Any]) -> Event:
    """The log as expressions see it, given its typed arguments."""
    fields: EventFields = {
        "id": log.id,
        "network": log.network,
        "chain_id": log.chain_id,
        "contract": log.contract,
        "name": log.name,
        "address": log.address,
        "args": args,
        "tx_hash": log.tx_hash,
        "tx_index": log.tx_index,
        "log_index": log.log_index,
        "block_number": log.block_number,
        "block_hash": log.block_hash,
        "block_timestamp": log.block_timestamp,
    }
    return fields  # type: ignore[return-value]  # not through `as_event`, to save a call for each log


def whole_event_of(log: Log, args: dict[str, Any]) -> Event:
    """As `event_of`, with `tx` and with what only a transaction has."""
    event = event_of(log, args)
    if log.tx:
        event["tx"] = tx_fields(log.tx)
    if isinstance(log, Transaction):
        event |= {"from": log.sender, "to": log.to, "value": int(log.value), "status": log.status}
        event |= {"gas_used": log.gas_used, "selector": log.selector, "call_type": log.call_type}
        event |= {"call_index": log.log_index, "log_index": BEFORE_LOGS + log.log_index}
    return event


def tx_fields(tx: Tx) -> dict[str, Any]:
    return {"from": tx.sender, "to": tx.to, "value": int(tx.value), "selector": tx.selector}


def is_call(event: Mapping[str, Any]) -> bool:
    return "call_index" in event


def substance_of(event: Mapping[str, Any]) -> object:
    """What must be the same for an event that is back after a reorg to count as moved, and not as changed."""
    return [event[name] for name in CALL_SUBSTANCE] if is_call(event) else event["args"]


def place_of(event: Mapping[str, Any]) -> tuple[int, int, int]:
    """A sort key for the events of one network."""
    return event["block_number"], event.get("tx_index", 0), event["log_index"]
