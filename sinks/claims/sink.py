"""A network's sink agent.

Its rows, claims, runs and topic offsets commit in one transaction. So a run never starts before its event is in the
tables, and a reorg takes all of them back together.
"""

import logging
from collections.abc import Sequence

import msgspec

from rflow.clients.kafka import Kafka
from rflow.clients.lists import refresh
from rflow.clients.postgres import Connection, Database, fetch_all, fetch_value, named_sql
from rflow.runtime import health, metrics
from rflow.schemas.project import Project
from rflow.schemas.records import Log, LogRecord, Reorg
from rflow.sinks.claims.awaited import store_awaited
from rflow.sinks.claims.forwarding import forward
from rflow.sinks.claims.outbox import Outbox
from rflow.sinks.claims.store import open_ledger, store_changes
from rflow.sinks.tables.writer import EventTables
from rflow.streams.firings.routing import Routed, claim_keys, route, settle_directly
from rflow.streams.firings.throttle import Throttles
from rflow.streams.matching import Effect, Gap, Matcher, MatcherTables, Rows
from rflow.streams.matching.outputs import Reached
from rflow.streams.matching.segments import Framer, HistoryGauge, parse_record
from rflow.streams.runtime.agent import Agent, TableLoader

log = logging.getLogger("rflow")
SQL = named_sql(__file__)


async def run_log_sink(project: Project, network: str, database: Database, kafka: Kafka, outbox: Outbox) -> None:
    component = f"sink/{network}"
    topics = (kafka.topics.logs(network), kafka.topics.catchup(network))

    async def open_stage(conn: Connection, load: TableLoader) -> LogSink:
        tables = MatcherTables(*[await load(name) for name in ("clocks", "cursors", "held_events", "lanes")])
        sink = LogSink(project, Matcher(project, network, tables), Throttles(await load("trigger_throttle")), outbox)
        await sink.prepare(conn)
        return sink

    async def live() -> None:
        await kafka.create_topics([network])
        can_wait = HistoryGauge().is_history
        await Agent(component, database, kafka, topics, network, open_stage, parse_record, can_wait=can_wait).run()

    await health.keep_running(component, live)


class LogSink:
    def __init__(self, project: Project, matcher: Matcher, throttles: Throttles, outbox: Outbox) -> None:
        self._project = project
        self._matcher = matcher
        self._throttles = throttles
        self._outbox = outbox
        self._network = matcher.network
        self._event_tables = EventTables(project.sources_on(self._network))
        self._framers: dict[str, Framer] = {}
        self._first_epoch: int | None = None
        self._starts: dict[str, tuple[str, int]] | None = None
        self._effects: list[Effect] = []
        self._unsaved = False
        self._in_doubt = True  # whether any claim is in doubt; it is not known until the first batch
        self._enqueued = False  # whether the batch has put run commands in the outbox
        self._forwarded = False  # the same for matches

    async def prepare(self, conn: Connection) -> None:
        async with conn.transaction():
            await self._event_tables.prepare(conn)
        await self._learn_reorgs(conn)

    async def has_work(self, conn: Connection) -> bool:
        await self._learn_starts(conn)
        return self._unsaved

    async def read(self, conn: Connection, topic: str, values: list[LogRecord | None]) -> int:
        await self._learn_starts(conn)
        await refresh(conn, self._project.lists)
        framer = self._framers.setdefault(topic, Framer())
        for item in framer.feed(await self._ours(conn, values)):
            if missed := not self._matcher.knows_reorgs_before(item):
                await self._learn_reorgs(conn)
            if missed or isinstance(item, Reorg):  # after a chain reset, `rewind --refetch` lowers the starts
                await self._learn_starts(conn, again=True)
            self._effects += self._matcher.apply(item)
        return framer.open_records

    async def write(self, conn: Connection) -> None:
        effects = self._effects
        self._effects = []
        self._unsaved = False
        await self._write_rows(conn, effects)
        routed = route(self._matcher, effects)
        await self._claim(conn, routed)
        await store_awaited(conn, routed.awaited)
        await forward(conn, self._network, routed.correlated)
        self._forwarded = bool(routed.correlated)

    def committed(self) -> None:
        if self._forwarded:
            self._outbox.wake()
        elif self._enqueued:
            self._outbox.wake_soon()
        self._enqueued = False

    async def _ours(self, conn: Connection, records: list[LogRecord | None]) -> list[LogRecord | None]:
        """Makes the framers ignore records from before this database was created.

        A topic can outlive its database, and the reorg generations in older records mean nothing to the new one.
        """
        if self._first_epoch is None and records:
            self._first_epoch = await fetch_value(conn, SQL["first_epoch"], {"network": self._network})
        if self._first_epoch is None:
            return [None] * len(records)
        for framer in self._framers.values():
            framer.ignore_before(self._first_epoch)
        return records

    async def _learn_starts(self, conn: Connection, *, again: bool = False) -> None:
        if again or self._starts is None or not self._matcher.started:
            rows = await fetch_all(conn, SQL["starts"], {"network": self._network})
            starts = {subscription: (fingerprint, block) for subscription, fingerprint, block in rows}
            if starts != self._starts:
                self._starts = starts
                self._unsaved = True
                self._effects += self._matcher.start(starts)

    async def _learn_reorgs(self, conn: Connection) -> None:
        rows = await fetch_all(conn, SQL["reorgs"], {"network": self._network})
        self._matcher.learn(msgspec.convert(record, Reorg) for (record,) in rows)

    async def _write_rows(self, conn: Connection, effects: Sequence[Effect]) -> None:
        fresh: list[Log] = []
        for effect in [each for each in effects if type(each) in (Rows, Reorg, Gap)]:
            if isinstance(effect, Rows):
                await self._event_tables.set_aside(conn, effect.undecoded)
                if effect.fresh:
                    fresh += effect.logs
                    continue
            if isinstance(effect, Rows | Reorg):
                await self._copy(conn, fresh, fresh=True)
                fresh = []
            match effect:
                case Rows(logs):
                    await self._copy(conn, logs, fresh=False)
                case Reorg():
                    await self._event_tables.roll_back(conn, self._network, effect.fork_block)
                case Gap(first, last):
                    log.warning(
                        "%s: blocks %d to %d are not on the topic; refilling from the node", self._network, first, last
                    )
        await self._copy(conn, fresh, fresh=True)

    async def _copy(self, conn: Connection, logs: list[Log], *, fresh: bool) -> None:
        if logs:
            await self._event_tables.write(conn, logs, fresh=fresh)
            metrics.count("rflow_logs_stored_total", len(logs), network=self._network)

    async def _claim(self, conn: Connection, routed: Routed) -> None:
        if not self._in_doubt and all(isinstance(output, Reached) for output in routed.direct):
            return
        subscriptions = self._matcher.subscriptions
        workflows = self._project.workflows
        forks = [(self._network, output.fork_block) for output in routed.direct if isinstance(output, Reorg)]
        keys = claim_keys(subscriptions, routed.direct)
        ledger = await open_ledger(conn, workflows, self._throttles, network=self._network, keys=keys, forks=forks)
        settle_directly(ledger, subscriptions, routed.direct)
        await store_changes(conn, ledger.changes, correlated=False)
        self._in_doubt = ledger.awaits_returns
        self._enqueued = bool(ledger.changes.runs or ledger.changes.altered)
