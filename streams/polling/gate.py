"""Keeps a query from judging a half-filled table.

- The tables are full once they hold every block up to a head that the indexer knew at most `GOAL_SECONDS` ago. So a
  backfill is awaited to its last block, while a fast chain, whose head is always a little ahead, holds nothing up.
- What was stored before this start proves nothing: the chain has moved on, and offsets may have been reset.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from rflow.clients.postgres import Connection, fetch_dicts, named_sql
from rflow.schemas.project import Project
from rflow.schemas.project.sql_check import tables_read
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Topics
from rflow.schemas.tables import table_for

SQL = named_sql(__file__)

GOAL_SECONDS = 10


@dataclass(frozen=True)
class _Feed:
    """How far one network has filled its tables."""

    head: int | None  # None: not asked since this start
    clock: int | None
    consumed: bool
    rereading: bool
    cursors: dict[str, tuple[str, int | None]]  # by subscription: its fingerprint, and its next block if it is behind


@dataclass(frozen=True)
class _Goal:
    block_number: int
    set_at: float


class TableGate:
    def __init__(self, project: Project, sql: str, started_at: datetime) -> None:
        read = set(tables_read(sql))
        feeding = [subscription for subscription in project.subscriptions if read & _tables(subscription)]
        networks = {each.network for each in feeding}
        self._subscriptions = {name: [each for each in feeding if each.network == name] for name in networks}
        self._topics = Topics(project.name)
        self._started_at = started_at
        self._goals: dict[str, _Goal] = {}

    @property
    def reads_events(self) -> bool:
        return bool(self._subscriptions)

    async def obstacle(self, conn: Connection, blocks: Mapping[str, int] | None = None) -> str | None:
        """Why the tables, as this connection sees them, cannot be judged yet.

        `blocks` names, by network, a block that the matcher has passed and that is far enough, in place of the head.
        """
        reasons = {
            network: self._reason(network, await self._feed(conn, network), (blocks or {}).get(network))
            for network in self._subscriptions
        }
        return next((f"{network} {reason}" for network, reason in sorted(reasons.items()) if reason), None)

    def passed(self) -> None:
        """The next poll waits for the heads of its own time."""
        self._goals.clear()

    async def _feed(self, conn: Connection, network: str) -> _Feed:
        topics = {"logs": self._topics.logs(network), "catchup": self._topics.catchup(network)}
        [row] = await fetch_dicts(conn, SQL["feed"], {"network": network, "started_at": self._started_at, **topics})
        return _Feed(**row)

    def _reason(self, network: str, feed: _Feed, block: int | None) -> str | None:
        subscriptions = self._subscriptions[network]
        if block is not None:
            return (
                None if all(_in_step(subscription, feed, block) for subscription in subscriptions) else "is catching up"
            )
        goal = self._goal(network, feed)
        if feed.rereading:
            return "is being read again"
        if goal is None or not feed.consumed:
            return "is not being followed yet"
        if feed.clock is None or feed.clock < goal:
            return "is backfilling"
        return None if all(_in_step(subscription, feed, goal) for subscription in subscriptions) else "is catching up"

    def _goal(self, network: str, feed: _Feed) -> int | None:
        ends = [subscription.end for subscription in self._subscriptions[network]]
        end = None if None in ends else max(filter(None, ends), default=0)
        if feed.head is None:
            return end
        goal = self._goals.get(network)
        if goal is None or time.monotonic() - goal.set_at > GOAL_SECONDS:
            goal = self._goals[network] = _Goal(feed.head, time.monotonic())
        return min(block for block in (goal.block_number, feed.head, end) if block is not None)


def _tables(subscription: Subscription) -> set[tuple[str, str]]:
    return {(table.schema, table.name) for table in (table_for(s.contract, s.event) for s in subscription.sources)}


def _in_step(subscription: Subscription, feed: _Feed, goal: int) -> bool:
    fingerprint, next_block = feed.cursors.get(subscription.id, (None, None))
    last_needed = goal if subscription.end is None else min(goal, subscription.end)
    return fingerprint == subscription.fingerprint and (next_block is None or next_block > last_needed)
