"""What a worker process runs for each of its roles."""

from collections.abc import Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from rflow.ops.services import Services, database_of
from rflow.ops.supervisor.worker_spec import NETWORK_COMPONENTS, POLL_CONNECTIONS, Role, WorkerSpec

if TYPE_CHECKING:
    from rflow.sinks.claims.outbox import Outbox
    from rflow.streams.runtime.claims import ClaimStore

Component = Coroutine[Any, Any, None]


class Components:
    """Makes the coroutines that a worker runs. Each role's modules are imported only by a process that has the role."""

    def __init__(self, spec: WorkerSpec, services: Services) -> None:
        self._spec = spec
        self._services = services
        self._outbox: Outbox | None = None
        if spec.roles & {Role.SINKS, Role.STREAMS} and not spec.exporting:
            from rflow.sinks.claims import outbox

            self._outbox = outbox.Outbox(services.database, services.kafka)

    def of_network(self, network: str) -> tuple[str, Component]:
        """Returns the name under which the network's indexer, sink or exports report health, and the component."""
        project = self._services.project
        database = self._services.database
        kafka = self._services.kafka
        if self._spec.exporting:
            from rflow.sinks.exports.service import run_exports

            return f"export/{network}", run_exports(project, network, database, kafka)
        if self._outbox:
            from rflow.sinks.claims.sink import run_log_sink

            sink = run_log_sink(project, network, database, kafka, self._outbox)
            return f"{NETWORK_COMPONENTS[Role.SINKS]}/{network}", sink
        from rflow.indexer.service import run_indexer

        indexer = run_indexer(project, network, database, kafka, allow_past_payments=self._spec.allow_past_payments)
        return f"{NETWORK_COMPONENTS[Role.INDEXER]}/{network}", indexer

    def lasting(self) -> Iterator[Component]:
        """The components that run for the worker's whole life, whichever networks it has."""
        project = self._services.project
        database = self._services.database
        kafka = self._services.kafka
        roles = self._spec.roles
        first = self._spec.number == 1
        if self._outbox:
            yield self._outbox.run()
        if Role.SINKS in roles and first and not self._spec.exporting:
            from rflow.sinks.retention import run_retention

            yield run_retention(project, database)
        if Role.STREAMS in roles and self._outbox:
            from rflow.sinks.claims.for_streams import PostgresClaimStore
            from rflow.streams.runtime.operator_agent import run_operators

            claims = PostgresClaimStore(self._outbox)
            if self._spec.workers - self._spec.number < self._spec.stateful_workflows:  # networks go to the first
                yield run_operators(project, database, kafka, claims)
            if first:
                yield self._polls(claims)
        if Role.RUNNER in roles:
            from rflow.sinks.runner import run_runner

            yield run_runner(project, database, kafka)

    async def _polls(self, claims: "ClaimStore") -> None:
        """Polls have a pool of their own, so that a user's slow query cannot keep a sink from its connection."""
        from rflow.streams.polling.poller import run_polls

        async with database_of(self._services.project, POLL_CONNECTIONS, self._spec.fence) as database:
            await run_polls(self._services.project, database, claims)
