"""What to ask a node for, and how its answers become a `Chunk`. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from rflow.indexer.chain import Block, Chunk, NodeLog, Span
from rflow.indexer.fetch.children import Children
from rflow.indexer.fetch.queries import MOST_ADDRESSES, Plan, Want
from rflow.indexer.ports import Unsettled
from rflow.schemas.project.lists import ListedAddresses
from rflow.schemas.project.subscriptions import CallSource, Factory, Source


def plan_for(children: Children, sources: Iterable[Source], factories: Iterable[Factory]) -> Plan:
    """Covers the sources' logs, and the logs in which the factories name their children."""
    # Creators that are themselves children are asked for at any address, so one reading finds every generation.
    wants: list[Want] = [
        (each.event.topic0, each.creators if isinstance(each.creators, frozenset) else None)
        for factory in factories
        for each in factory.creations
    ]
    return Plan.covering(wants + [(source.event.topic0, _emitters(children, source)) for source in of_logs(sources)])


def of_logs(sources: Iterable[Source]) -> list[Source]:
    return [source for source in sources if not isinstance(source, CallSource)]


def listed_factories(children: Children, sources: Iterable[Source], factories: Iterable[Factory]) -> list[Factory]:
    """Those whose children's logs are wanted, and whose children are few enough to be asked for by address."""
    wanted = {source.emitters.id for source in of_logs(sources) if isinstance(source.emitters, Factory)}
    return [each for each in factories if each.id in wanted and len(children.of(each)) <= MOST_ADDRESSES]


def _emitters(children: Children, source: Source) -> Collection[str] | None:
    """None for many children or a long list: their event is asked for at any address, and the decoder picks them."""
    if isinstance(source.emitters, ListedAddresses):
        return source.emitters.list.every_address()
    if not isinstance(source.emitters, Factory):
        return source.emitters
    known = children.of(source.emitters)
    return known if len(known) <= MOST_ADDRESSES else None


def checked(network: str, chunk: Chunk) -> Chunk:
    """Raises if a log names another hash than its block has."""
    for number in chunk.logs.keys() & chunk.blocks.keys():
        hashes = {log.block_hash for log in chunk.logs[number]}
        if {one.lower() for one in hashes} != {chunk.blocks[number].hash}:
            raise mixed(network, chunk.span)
    return chunk


def mixed(network: str, span: Span) -> Unsettled:
    return Unsettled(f"the node of network {network} mixes two branches after block {span.first - 1}")


def by_block(logs: Iterable[NodeLog], span: Span) -> dict[int, list[NodeLog]]:
    by_text = defaultdict(list)
    for log in logs:
        if log.topics and not log.removed:
            by_text[log.block_number].append(log)
    by_number: dict[int, list[NodeLog]] = defaultdict(list)
    for text, found in by_text.items():
        if (number := int(text, 16)) in span.numbers:
            by_number[number] += found
    return dict(by_number)


def block_of_log(number: int, log: NodeLog) -> Block | None:
    """Some nodes have the field for a block's time, and leave it at zero."""
    stamp = log.block_timestamp
    seconds = int(stamp, 16) if isinstance(stamp, str) else stamp
    return Block(number, log.block_hash.lower(), seconds) if seconds else None
