"""Turns a reading's logs and calls into records, in chain order and in segments of whole blocks. No I/O."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rflow.abi import DecodeError
from rflow.abi.decoding import LogDecoder
from rflow.indexer.chain import Block, NodeLog
from rflow.indexer.fetch.children import SKIPPING_SECONDS, Children
from rflow.indexer.fetch.chunks import of_logs
from rflow.indexer.fetch.reading import Reading
from rflow.indexer.publish.call_records import with_calls
from rflow.runtime import health, metrics
from rflow.schemas.keys import event_id
from rflow.schemas.project import Network
from rflow.schemas.project.lists import ListedAddresses
from rflow.schemas.project.subscriptions import Factory, Source
from rflow.schemas.records import OTHER_LAYOUT_FLAW, Log, RawLog, Undecoded

SEGMENT_LOGS = 2_000
SEGMENT_DIGITS = 4 * 2**20  # of the logs' data, since a segment is stored in one transaction

Records = list[Log | Undecoded]


class Route(NamedTuple):
    """What the hot loop needs of a source."""

    contract: str
    name: str
    signature: str
    topic_counts: frozenset[int]
    decode: LogDecoder
    counts: Callable[[str, int], bool] | None  # where addresses come and go: whether one counts at a block
    listed: bool


class Routes:
    """The sources that a topic0 and an address may belong to."""

    def __init__(self, sources: Sequence[Source], children: Children, logs: Iterable[list[NodeLog]]) -> None:
        """Only the addresses that occur in `logs` get a route, since a source may list 100,000."""
        emitting = {address.lower() for address in {log.address for block in logs for log in block}}
        self.anywhere: dict[str, list[Route]] = defaultdict(list)
        self.at: dict[tuple[str, str], list[Route]] = defaultdict(list)
        for source in {source.plain_id: source for source in of_logs(sources)}.values():
            event = source.event
            emitters = source.emitters
            counts = _counts(source, children)
            listed = isinstance(emitters, frozenset)
            names = source.contract, event.name, event.signature
            route = Route(*names, event.topic_counts, event.decode, counts, listed)
            if isinstance(emitters, frozenset):
                for address in emitters & emitting:
                    self.at[event.topic0, address].append(route)
            else:
                self.anywhere[event.topic0].append(route)
        for (topic0, _), routes in self.at.items():
            routes += self.anywhere.get(topic0, ())


def _counts(source: Source, children: Children) -> Callable[[str, int], bool] | None:
    if isinstance(source.emitters, Factory):
        created = children.of(source.emitters)
        return lambda address, number: created.get(address, number + 1) <= number
    return source.emitters.has if isinstance(source.emitters, ListedAddresses) else None


class Decoder:
    def __init__(self, network: Network, children: Children, epoch: int) -> None:
        self._network = network
        self._children = children
        self._epoch = epoch

    def segments(self, reading: Reading) -> Iterator[tuple[Records, Block]]:
        """Each segment's records and its last block. The last segment ends where the chunk does."""
        chunk = reading.chunk
        routes = Routes(reading.sources, self._children, chunk.logs.values())
        records = Records()
        last = chunk.end
        digits = 0
        for number in sorted(chunk.logs.keys() | reading.calls.keys()):
            logs = chunk.logs.get(number, [])
            found = self._block(logs, chunk.blocks[number], routes)
            if calls := reading.calls.get(number):
                found = with_calls(self._network, self._epoch, reading.sources, calls, logs, found)
            if records and (len(records) + len(found) > SEGMENT_LOGS or digits > SEGMENT_DIGITS):
                yield records, last
                records = []
                digits = 0
            digits += sum([len(log.data) for log in logs])
            digits += sum([len(call.input) for call, _ in calls.calls]) if calls else 0
            records += found
            last = chunk.blocks[number]
        yield records, chunk.end

    def _block(self, logs: list[NodeLog], block: Block, routes: Routes) -> Records:
        """The hot loop, kept in one piece because a call costs as much as anything in it."""
        network = self._network.name
        chain_id = self._network.chain_id
        epoch = self._epoch
        number = block.number
        block_hash = block.hash
        time = block.timestamp
        records: Records = []
        seen: dict[tuple[str, str, str], int] = {}
        for (tx_index, log_index), log in _in_order(logs):
            topics = log.topics
            data = log.data
            address = log.address.lower()
            tx_hash = log.transaction_hash.lower()
            topic0 = topics[0].lower()
            if not (found := routes.at.get((topic0, address)) or routes.anywhere.get(topic0)):
                continue
            kind = tx_hash, address, topic0
            seen[kind] = ordinal = seen.get(kind, -1) + 1
            key = event_id(chain_id, tx_hash, address, topic0, ordinal, number)
            for contract, name, signature, topic_counts, decode, counts, listed in found:
                if counts is not None and not counts(address, number):
                    continue
                try:
                    if len(topics) not in topic_counts:
                        self._note_other_layout(contract, name, address, listed, len(topics), topic_counts)
                        if listed or counts is not None:
                            raise DecodeError(OTHER_LAYOUT_FLAW)
                        continue  # a contract at any other address may well have another event with this signature
                    args, flaw = decode(topics, data)
                except DecodeError as error:
                    place = tx_hash, log_index, number, block_hash, time, epoch
                    event = key, network, chain_id, contract, name, signature, address
                    records.append(Undecoded(*event, *place, str(error), RawLog(topics, data)))
                    continue
                raw = RawLog(topics, data) if flaw else None
                records.append(
                    Log(key, network, chain_id, contract, name, signature, address, args, tx_hash, tx_index,
                        log_index, number, block_hash, time, epoch, flaw, raw)
                )  # fmt: skip
        return records

    def _note_other_layout(
        self, contract: str, name: str, address: str, listed: bool, emitted: int, declared: frozenset[int]
    ) -> None:
        metrics.count("rflow_logs_skipped_total", network=self._network.name, contract=contract)
        if listed:
            problem = (
                f"{contract} at {address} emits {name} with {emitted} topics, and its ABI gives "
                f"{' or '.join(map(str, sorted(declared)))}. Such logs fire nothing, and are kept in rflow.raw_logs: "
                "add their layout to the ABI"
            )
            health.unhealthy_for(SKIPPING_SECONDS, f"abi/{self._network.name}/{contract}", problem)


def _in_order(logs: list[NodeLog]) -> Iterable[tuple[tuple[int, int], NodeLog]]:
    """Each log once, with its place. On some chains the log index restarts in each transaction."""
    places = [(int(log.transaction_index, 16), int(log.log_index, 16)) for log in logs]
    placed = zip(places, logs, strict=True)
    if all(map(operator.lt, places, places[1:])):
        return placed
    distinct = {(at, log.transaction_hash.lower(), log.address.lower(), log.data): (at, log) for at, log in placed}
    return [distinct[key] for key in sorted(distinct)]
