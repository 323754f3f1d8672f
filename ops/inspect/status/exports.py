"""How far each export has come on each of its networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rflow.clients.postgres import Connection, fetch_dicts, named_sql
from rflow.ops.inspect.status.networks import NetworkStatus
from rflow.schemas.project import Project
from rflow.schemas.project.exports import Export, event_label
from rflow.schemas.project.subscriptions import Subscription
from rflow.sinks.exports.checkpoint import checkpoint_of
from rflow.sinks.exports.expressions import component_of
from rflow.streams.matching.clock import BEFORE_GENESIS, Clock

SQL = named_sql(__file__)


@dataclass(frozen=True)
class ExportStatus:
    export: Export
    subscription: Subscription
    network: NetworkStatus
    written: int | None = None  # the last block that readers can see
    read: int | None = None  # a lake has read further until its next write
    wrong_from: int | None = None  # the first written block that a deep reorg replaced
    stopped: str | None = None  # says so, and how to mend it
    stopped_at: datetime | None = None
    moved_at: datetime | None = None  # when it last advanced, or had nothing to do

    @property
    def problem_name(self) -> str:
        return component_of(self.export.name, self.network.name)

    @property
    def finished(self) -> bool:
        end = self.subscription.end
        return not self.stopped and end is not None and self.written is not None and self.written >= end

    @property
    def lag_blocks(self) -> int | None:
        """The blocks that are deep enough for it, and that it has not read."""
        status = self.network
        if self.read is None or status.matched is None:
            return None
        safe, finalized = (BEFORE_GENESIS if block is None else block for block in (status.safe, status.finalized))
        deep = Clock(status.matched, safe=safe, finalized=finalized).last_block_at(self.subscription.confirmations)
        return max(0, min(deep, deep if self.subscription.end is None else self.subscription.end) - self.read)


async def read_exports(conn: Connection, project: Project, networks: Sequence[NetworkStatus]) -> list[ExportStatus]:
    stored = await fetch_dicts(conn, SQL["exports"]) if project.exports else []
    rows = {(row["name"], row["network"], row["destination"]): row for row in stored}
    return [
        _status(export, subscription, network, rows.get((export.name, network.name, str(export.destination))))
        for export in project.exports.values()
        for network in networks
        if (subscription := export.on(network.name))
    ]


def _status(
    export: Export, subscription: Subscription, network: NetworkStatus, row: dict[str, Any] | None
) -> ExportStatus:
    """Positions from before an edit or a rewind are left out until a worker has gone over them."""
    if row is None:
        return ExportStatus(export, subscription, network)
    checkpoint = checkpoint_of(row["checkpoint"])
    if row["redo_from"] is not None:
        return ExportStatus(export, subscription, network, moved_at=row["moved_at"])
    written = read = None
    if checkpoint.fingerprint == subscription.fingerprint:
        written = min(checkpoint.events[event_label(source)].next_block for source in subscription.sources) - 1
        read = checkpoint.read_through
    stop = (checkpoint.wrong_from, row["stopped"], row["stopped_at"])
    return ExportStatus(export, subscription, network, written, read, *stop, row["moved_at"])
