"""Asks the indexer for blocks that an export lacks and the topics no longer have.

The request is a backfill range beside the matcher's. A sink that starts deletes all of those, so it is made again
whenever it is found missing. The indexer serves each key once, so one that brings nothing is replaced under a new key.
"""

import logging
import secrets
import time

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Database, named_sql
from rflow.schemas.project.subscriptions import Subscription

log = logging.getLogger("rflow")
SQL = named_sql(__file__)

FIRST_PATIENCE_SECONDS = 30.0  # doubled each time, so that a slow node gets to answer in the end


class Refill:
    def __init__(self, database: Database, subscription: Subscription) -> None:
        self._database = database
        self._subscription = subscription
        self._prefix = f"{subscription.id} "
        self._key: str | None = None
        self._first = -1
        self._since = 0.0
        self._patience_seconds = FIRST_PATIENCE_SECONDS

    async def ask(self, first: int, last: int) -> None:
        """Call it whenever both topics have been read to their ends without the block `first`."""
        if self._key and first == self._first and time.monotonic() - self._since > self._patience_seconds:
            self._patience_seconds *= 2
            await self.withdraw()
        await self.advance(first)
        if self._key:
            return
        subscription = self._subscription
        key = self._prefix + secrets.token_hex(6)
        watch = {"watch": subscription.id, "fingerprint": subscription.fingerprint}
        sources = Jsonb(sorted(source.id for source in subscription.sources))
        if await self._execute("ask", key=key, sources=sources, first=first, last=last, **watch):
            self._key, self._first, self._since = key, first, time.monotonic()
            message = "export %s: blocks of %s from %d are not on the topic; refilling from the node"
            log.warning(message, subscription.owner, subscription.network, first)

    async def advance(self, next_block: int) -> None:
        """Shortens the open request to what is still lacking, or withdraws it."""
        if self._key and not await self._execute("shorten", key=self._key, first=next_block):
            await self.withdraw()
        if next_block != self._first:
            self._first, self._since = next_block, time.monotonic()

    async def withdraw(self) -> None:
        await self._execute("withdraw", prefix=self._prefix)
        self._key = None

    async def _execute(self, statement: str, **params: object) -> int:
        async with self._database.connection() as conn:
            return (await conn.execute(SQL[statement], {"network": self._subscription.network, **params})).rowcount
