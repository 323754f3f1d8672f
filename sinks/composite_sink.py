"""The agent of every `all` trigger.

Findings reach it through `rflow.findings`, written and deleted with the two agents' checkpoints, so each is taken
exactly once and in its network's order. The matches topic wakes it, and its group picks the one worker that runs it.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal

import msgspec

from rflow.clients import vitals
from rflow.clients.kafka import Kafka
from rflow.clients.postgres import Connection, Database, fetch_all, fetch_value, named_sql
from rflow.schemas import exact_json
from rflow.schemas.project import Project
from rflow.schemas.records import Reorg
from rflow.schemas.workflows import AllTrigger
from rflow.sinks.claims import open_ledger, store_changes
from rflow.sinks.outbox import Outbox, enqueue
from rflow.streams.agent import Agent, TableLoader
from rflow.streams.composites import Composite
from rflow.streams.findings import Finding
from rflow.streams.pipeline import CORRELATOR
from rflow.streams.routing import claim_keys
from rflow.streams.throttle import Throttles

SQL = named_sql(__file__)
BATCH_BYTES = 4 * 1024 * 1024
_decode = msgspec.json.Decoder(list[Finding], float_hook=Decimal).decode


async def forward(conn: Connection, network: str, by_workflow: Mapping[str, Sequence[Finding]]) -> None:
    """Hands a network's findings on, inside that network's transaction."""
    if by_workflow:
        encoded = [exact_json.dumps(findings) for findings in by_workflow.values()]
        await conn.execute(SQL["forward"], {"network": network, "workflows": list(by_workflow), "findings": encoded})
        await enqueue(
            conn, "matches", [{"type": "matches", "workflow": name, "network": network} for name in by_workflow]
        )


async def run_composite_sink(project: Project, database: Database, kafka: Kafka, outbox: Outbox) -> None:
    workflows = [workflow for workflow in project.workflows.values() if isinstance(workflow.trigger, AllTrigger)]

    async def open_stage(conn: Connection, load: TableLoader) -> CompositeSink:
        matches, queue = await load("composite_matches"), await load("composite_queue")
        composites = {workflow.name: Composite(workflow, matches, queue) for workflow in workflows}
        sink = CompositeSink(project, composites, Throttles(await load("trigger_throttle")), outbox)
        await sink.prepare(conn)
        return sink

    async def live() -> None:
        await kafka.create_topics(())
        await Agent("correlator", database, kafka, (kafka.topics.matches,), CORRELATOR, open_stage).run()

    if workflows:
        await vitals.keep_running("correlator", live)


class CompositeSink:
    def __init__(
        self, project: Project, composites: dict[str, Composite], throttles: Throttles, outbox: Outbox
    ) -> None:
        self._workflows, self._composites, self._throttles, self._outbox = (
            project.workflows,
            composites,
            throttles,
            outbox,
        )
        self._enqueued = False
        self._claimed_elsewhere: list[str] = []

    async def prepare(self, conn: Connection) -> None:
        """A claim made after this fails one batch, and so is found here next time."""
        self._claimed_elsewhere = [key for (key,) in await fetch_all(conn, SQL["claimed_elsewhere"])]

    async def has_work(self, conn: Connection) -> bool:
        return bool(await fetch_value(conn, SQL["any_waiting"], {"workflows": list(self._composites)}))

    async def read(self, conn: Connection, topic: str, values: list[bytes]) -> int:
        return 0

    async def write(self, conn: Connection) -> None:
        rows = await fetch_all(conn, SQL["take"], {"workflows": list(self._composites), "bytes": BATCH_BYTES})
        taken = [(self._composites[name], network, _decode(encoded)) for _, name, network, encoded in sorted(rows)]
        if not taken:
            return
        keys = [key for composite, network, found in taken for key in claim_keys(composite.watches_on(network), found)]
        keys += self._claimed_elsewhere
        forks = {(item.network, item.fork_block) for _, _, found in taken for item in found if isinstance(item, Reorg)}
        ledger = await open_ledger(conn, self._workflows, self._throttles, network=None, keys=keys, forks=list(forks))
        for composite, network, findings in taken:
            composite.settle(ledger, network, findings)
        await store_changes(conn, ledger.changes, correlated=True)
        self._enqueued = bool(ledger.changes.runs or ledger.changes.altered)

    def committed(self) -> None:
        if self._enqueued:
            self._outbox.wake()
        self._enqueued = False
