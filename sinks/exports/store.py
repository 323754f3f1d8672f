"""An export's row in `rflow.exports`, and what else it reads from Postgres."""

from dataclasses import dataclass
from typing import Any

import msgspec
from psycopg.types.json import Jsonb

from rflow.clients.postgres import Database, fetch_all, named_sql
from rflow.errors import TransientError
from rflow.schemas.project.exports import Export, Lake, event_label
from rflow.schemas.project.subscriptions import Subscription
from rflow.sinks.exports.checkpoint import ExportCheckpoint, checkpoint_of, inherited
from rflow.sinks.exports.horizon import Fork, Horizon
from rflow.streams.matching.clock import Clock

SQL = named_sql(__file__)


class ExportTakenOver(TransientError):
    """Another worker has the export, or `rflow rewind` has changed its row."""


@dataclass(frozen=True)
class Beginning:
    start_block: int
    first_epoch: int  # records of an earlier epoch belong to another database's history


class ExportStore:
    def __init__(self, database: Database, export: Export, subscription: Subscription, reorg_window: int) -> None:
        self._reorg_window = reorg_window
        self._database = database
        self._subscription = subscription
        self._row: dict[str, Any] = row_key(export, subscription.network)
        self._labels = set(map(event_label, subscription.sources)) if isinstance(export.destination, Lake) else None
        self._forks: tuple[Fork, ...] = ()

    async def beginning(self) -> Beginning | None:
        rows = await self._fetch("start", watch=self._subscription.id, fingerprint=self._subscription.fingerprint)
        return Beginning(*rows[0]) if rows else None

    async def take(self) -> tuple[ExportCheckpoint, int | None]:
        """Returns the checkpoint, and the block to which `rflow rewind --export` has sent it back, if it has."""
        [(self._row["epoch"], checkpoint, redo_from)] = await self._fetch("take")
        if checkpoint:
            return checkpoint_of(checkpoint), redo_from
        return inherited((checkpoint_of(other) for (other,) in await self._fetch("others")), self._labels), redo_from

    async def sink_offsets(self, group: str) -> dict[str, int]:
        return dict(await self._fetch("sink_offsets", group=group))

    async def horizon(self) -> Horizon:
        known = self._forks[-1].reorg_generation if self._forks else 0
        [(stored, newest, forks)] = await self._fetch("horizon", known=known)
        clock = msgspec.convert(stored or {}, Clock)
        if newest < max(known, clock.reorg_generation):
            raise TransientError(f"the database has lost a reorg of {self._row['network']}, as after a restore")
        for reorg_generation, block, orphaned, depth in forks:
            self._forks += (Fork(reorg_generation, block, frozenset(orphaned), depth >= self._reorg_window),)
        return Horizon(clock, self._forks)

    async def save(self, checkpoint: object, stopped: str | None = None) -> None:
        await self._change("save", checkpoint=Jsonb(checkpoint), stopped=stopped)

    async def amend(self, *, moving: bool = False, **fields: object) -> None:
        """With no fields it only checks that this worker still has the export."""
        await self._change("amend", fields=Jsonb(fields), moving=moving)

    async def _fetch(self, statement: str, **params: object) -> list[tuple[Any, ...]]:
        async with self._database.connection() as conn:
            return await fetch_all(conn, SQL[statement], self._row | params)

    async def _change(self, statement: str, **params: object) -> None:
        async with self._database.connection() as conn:
            if not (await conn.execute(SQL[statement], self._row | params)).rowcount:
                raise ExportTakenOver("another worker has taken it over")


def row_key(export: Export, network: str) -> dict[str, Any]:
    return {"name": export.name, "network": network, "destination": str(export.destination)}
