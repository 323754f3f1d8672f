"""What an export writes to."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from rflow.schemas.records import Log

# Raises unless this worker still has the export.
Fence = Callable[[], Awaitable[None]]


class LastRow(NamedTuple):
    block_number: int
    block_hash: str


class ExportWriter(Protocol):
    """Writes one export of one network. Once it is open, no writer that was opened before it can write.

    It knows by itself what it holds, so a checkpoint that trails it, after a crash or a restore, doubles nothing.
    """

    @property
    def has_rows(self) -> bool:
        """Whether logs have been added since the last commit."""

    @property
    def is_due(self) -> bool:
        """Whether those should be committed now."""

    async def last_rows(self) -> dict[str, LastRow]:
        """By `event_label`. It may leave out rows that the checkpoint counts."""

    async def cut(self, block: int) -> None:
        """Removes the rows from this block on, where that can be done."""

    async def add(self, logs: list[Log]) -> None:
        """Takes the logs of whole blocks, in order. Readers see none of them before `commit`."""

    async def commit(self) -> dict[int, int]:
        """Returns the checkpoint's new `topic_ends`. After a failure, each event has whole blocks with no hole."""
