"""What is stored of an export's progress on one network. No I/O."""

from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct

from rflow.streams.matching.clock import BEFORE_GENESIS


class EventPosition(Struct):
    first_block: int
    next_block: int
    last_row: int = BEFORE_GENESIS  # the block of the last log that was written
    last_hash: str | None = None  # of that block; unknown after a rewind
    identity: str | None = None  # from `event_identities`
    resumed: bool = False  # it goes on from another's rows, so a `latest` start does not move it


class ExportCheckpoint(Struct):
    """The `checkpoint` of a row of `rflow.exports`."""

    fingerprint: str | None = None  # of the subscription for which it was last saved
    events: dict[str, EventPosition] = {}  # by `event_label`; an event that leaves the export keeps its entry
    reorg_generation: int | None = None  # of the last reorg that was compared with what had been written
    wrong_from: int | None = None  # a deep reorg replaced written blocks from this one on
    offsets: dict[str, int] = {}  # where to go on in the log topic and the catch-up topic
    topic_ends: dict[int, int] = {}  # a final topic's end offsets; all of its records before them are counted here
    rewinds: int = 0  # how often `rflow rewind --export` has sent it back
    read_through: int | None = None  # the last block read, which a lake may not have written yet


def checkpoint_of(stored: object) -> ExportCheckpoint:
    return msgspec.convert(stored, ExportCheckpoint, str_keys=True)


def inherited(others: Iterable[ExportCheckpoint], labels: Collection[str] | None) -> ExportCheckpoint:
    """The checkpoint of a new export whose destination had exports of other names. `others` has the latest first.

    A lake may have several exports at once, so there it takes only its own events, which `labels` names.
    """
    for other in others:
        if events := {label: each for label, each in other.events.items() if labels is None or label in labels}:
            for position in events.values():
                position.resumed = True
            other.events = events
            return other
    return ExportCheckpoint()
