"""Publishes on the ledger's branch, for the main stream and the lanes alike."""

import asyncio
from dataclasses import dataclass

from rflow.clients import vitals
from rflow.indexer.decoding import Decoder
from rflow.indexer.ledger import Ledger
from rflow.indexer.ports import Output
from rflow.indexer.progress import Closer, Depths, close_segments
from rflow.indexer.reading import Reading


@dataclass(frozen=True)
class Publishing:
    ledger: Ledger
    closer: Closer
    decoder: Decoder

    async def depths(self, reading: Reading) -> Depths:
        """Read before the chunk is admitted, which shows that they are of its branch."""
        chunk, history = reading.chunk, self.ledger.history
        if not reading.wanted:
            return {}
        return await self.closer.marks(chunk.end, lambda number: chunk.blocks.get(number) or history.get(number))

    async def segments(self, output: Output, reading: Reading, branch: int, depths: Depths, lane: str | None) -> None:
        """Publishes an admitted reading, and returns when Kafka has acknowledged all of it."""
        at_end = self.closer.heartbeat(reading.chunk.end, self.ledger.head.number, branch, depths, lane)
        for records, progress in close_segments(self.decoder, reading, at_end):
            await output.send([*records, progress])
            vitals.count("rflow_logs_published_total", len(records), network=at_end.network)
            await asyncio.sleep(0)  # lets the next fetch and the producer go on
        await output.flush()

    async def heartbeat(self, output: Output) -> None:
        ledger = self.ledger
        depths = await self.closer.marks(ledger.cursor, ledger.history.get)
        await output.send([self.closer.heartbeat(ledger.cursor, ledger.head.number, ledger.branch, depths)])
        await output.flush()
