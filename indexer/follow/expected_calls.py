"""Estimates the calls that following a network's head takes, from the project file alone. No I/O.

It assumes a node that gives `blockTimestamp` with its logs and answers without an address. Backfills, the calls of
steps and `read` triggers, and those that only a block with a match needs come on top.
"""

from collections.abc import Sequence

from rflow.indexer.fetch.children import factories_of
from rflow.indexer.fetch.chunks import of_logs
from rflow.indexer.follow.finality import BUSY_SECONDS, IDLE_SECONDS, TAGS
from rflow.indexer.follow.polling import range_poll_seconds
from rflow.indexer.follow.rereading import unhurried_depth
from rflow.schemas.project import Network
from rflow.schemas.project.chains import FEWEST_BLOCKS_BY_RANGE, chain_of
from rflow.schemas.project.subscriptions import CallSource, Subscription

DAY_SECONDS = 86_400
POLLS_FOR_A_DUE_BLOCK = 2.0
CHECKS_OF_A_RANGE = 3  # that the backend has its last block, and that both its ends are on our branch


def calls_a_day(network: Network, subscriptions: Sequence[Subscription]) -> int:
    """Rounded to two digits, which is as much as the estimate is worth."""
    if not subscriptions:
        return 0
    per_second = _for_blocks(network, subscriptions) + _for_depth(network, subscriptions)
    per_second += _for_transactions(subscriptions) / chain_of(network.chain_id).block_seconds
    return int(float(f"{per_second * DAY_SECONDS:.2g}"))


def _for_blocks(network: Network, subscriptions: Sequence[Subscription]) -> float:
    """Calls a second for heads, headers and first readings."""
    chain = chain_of(network.chain_id)
    queries = _queries(subscriptions)
    blocks = 1 / chain.block_seconds
    if network.ws:
        return blocks * queries + (1 / network.poll_seconds if network.fixed_poll else 0)
    polls = _polls(network, subscriptions)
    if chain.fast and blocks / polls >= FEWEST_BLOCKS_BY_RANGE:
        read_twice = any(depth < blocks / polls for depth in _depths(subscriptions))
        return polls * (1 + queries * (2 if read_twice else 1) + CHECKS_OF_A_RANGE)
    return max(polls, blocks) + blocks * queries  # a block that no poll returns needs a call for its header


def _for_transactions(subscriptions: Sequence[Subscription]) -> int:
    """Calls for each block: its transactions, its traces, and its receipts if some source takes any address."""
    sources = [each for subscription in subscriptions for each in subscription.sources if isinstance(each, CallSource)]
    everything = any(each.emitters is None and None in each.senders for each in sources)
    return bool(sources) + any(each.internal for each in sources) + everything


def _polls(network: Network, subscriptions: Sequence[Subscription]) -> float:
    chain = chain_of(network.chain_id)
    if network.fixed_poll or not chain.steady:
        return 1 / network.poll_seconds
    return 1 / range_poll_seconds(network, subscriptions) if chain.fast else POLLS_FOR_A_DUE_BLOCK / chain.block_seconds


def _for_depth(network: Network, subscriptions: Sequence[Subscription]) -> float:
    """Calls a second for `safe`, `finalized` and second readings."""
    chain = chain_of(network.chain_id)
    blocks = 1 / chain.block_seconds
    steps = blocks if network.ws else min(blocks, _polls(network, subscriptions))
    tags = len({subscription.confirmations for subscription in subscriptions} & set(TAGS))
    if network.fixed_poll or not chain.steady:
        tag_readings = max(min(steps, 1 / BUSY_SECONDS), min(_polls(network, subscriptions), 1 / IDLE_SECONDS))
    else:
        tag_readings = min(steps, 1 / chain.tag_seconds)
    depth = min(_depths(subscriptions), default=network.reorg_window if tags else unhurried_depth(network))
    second_readings = min(steps, blocks / (depth // 2 + 1))
    if tags and chain.tag_seconds <= BUSY_SECONDS:  # finality follows the head closely, and moves at each reading
        second_readings = max(second_readings, tag_readings)
    return tags * tag_readings + second_readings * _queries(subscriptions)


def _depths(subscriptions: Sequence[Subscription]) -> list[int]:
    depths = (subscription.confirmations for subscription in subscriptions)
    return [depth for depth in depths if isinstance(depth, int) and depth]


def _queries(subscriptions: Sequence[Subscription]) -> int:
    """One for the events that are wanted at any address, and one for all others."""
    wanted = [source for subscription in subscriptions for source in subscription.sources]
    emitters = [(source.event.topic0, source.emitters) for source in of_logs(wanted)]
    for creation in (each for factory in factories_of(wanted) for each in factory.creations):
        emitters.append(
            (creation.event.topic0, creation.creators if isinstance(creation.creators, frozenset) else None)
        )
    anywhere = {topic0 for topic0, each in emitters if each is None}
    return bool(anywhere) + any(topic0 not in anywhere for topic0, _ in emitters)
