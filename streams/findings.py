"""What a network's matcher finds, in order. The ledger, the correlator and `wait_for` act on these."""

from typing import Any

from msgspec import Struct

from rflow.schemas.records import Reorg
from rflow.schemas.watches import Phase

Event = dict[str, Any]  # as `records.event_of` makes it


class Seen(Struct, tag="seen"):
    """A match that is being held for depth. It fires nothing, but may be an orphaned event coming back."""

    watch: str
    event: Event


class Due(Struct, tag="due"):
    """A match that has reached a phase. It need not have been `Seen` first."""

    watch: str
    event: Event
    phase: Phase = Phase.CONFIRMED
    error: str | None = None  # the filter raised


class Settled(Struct, tag="settled"):
    """Every match of an `all` or `wait_for` watch through this block has been `Due`. None to come is older."""

    network: str
    watch: str
    block_number: int
    block_timestamp: int
    finished: bool  # this is its `end_block`


class Reached(Struct, tag="reached"):
    """Every match through this block has been `Seen` or `Due`, except for workflows that are catching up."""

    network: str
    block_number: int
    behind: list[str]


Finding = Seen | Due | Settled | Reached | Reorg
