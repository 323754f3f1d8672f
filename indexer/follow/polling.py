"""Decides when to ask the node for its head. No I/O.

- A `poll_interval` in the project file is kept to exactly.
- A chain with regular blocks is polled when its next block is due, and then again until that block has come.
- A chain with several blocks a second is polled at a longer interval, and its new blocks are read as one range.
- While a websocket announces the heads, the node is polled only when an announcement is overdue.

Times come from the caller's monotonic clock. Timestamps are only compared with each other, so neither a wrong clock on
this machine nor the delay of a provider matters.
"""

from collections import deque
from collections.abc import Iterable

from rflow.indexer.chain import Block
from rflow.schemas.project import Network
from rflow.schemas.project.chains import chain_of
from rflow.schemas.project.subscriptions import Subscription

RANGE_POLL_SECONDS = 2.0  # 8 blocks of Arbitrum, which the free plans that allow 10 blocks a call still serve
SHALLOW_RANGE_POLL_SECONDS = 3.0  # where each range has to be read twice at once
REMEMBERED_HEADS = 8
OVERDUE_BLOCKS = 1.5  # with OVERDUE_SLACK_SECONDS, how long an announcement is waited for
OVERDUE_SLACK_SECONDS = 1.0


def range_poll_seconds(network: Network, subscriptions: Iterable[Subscription]) -> float:
    """The default interval on a fast chain. It is longer if a trigger waits for fewer blocks than a poll brings."""
    blocks = SHALLOW_RANGE_POLL_SECONDS / chain_of(network.chain_id).block_seconds
    depths = (subscription.confirmations for subscription in subscriptions)
    shallow = any(isinstance(depth, int) and 0 < depth < 2 * blocks for depth in depths)
    return SHALLOW_RANGE_POLL_SECONDS if shallow else RANGE_POLL_SECONDS


class PollSchedule:
    def __init__(self, network: Network, subscriptions: Iterable[Subscription]) -> None:
        self._network = network
        self._chain = chain_of(network.chain_id)
        self._range_seconds = range_poll_seconds(network, subscriptions)
        self._arrivals: deque[tuple[Block, float]] = deque(maxlen=REMEMBERED_HEADS)
        self._due_at: float | None = None  # of the next block; None until one has been seen to arrive
        self._missed_at: float | None = None  # the last poll that found nothing new
        self._prompt_blocks = 0  # in a row that were already there at the first poll

    def next_poll(self, head: Block, now: float, *, announced: bool) -> float:
        """Call it after each step, with the time at which the step began. `announced`: the websocket has told of
        this head."""
        network = self._network
        if network.fixed_poll:
            return now + network.poll_seconds
        self._note(head, now)
        overdue_at = self._arrivals[-1][1] + OVERDUE_BLOCKS * self._chain.block_seconds + OVERDUE_SLACK_SECONDS
        if announced and now < overdue_at:
            return overdue_at
        if self._chain.fast:
            return now + self._range_seconds
        if not self._chain.steady or self._due_at is None:
            return now + network.poll_seconds
        if now < self._due_at:
            return self._due_at
        long_overdue = now - self._due_at > 3 * network.poll_seconds  # as after a missed slot
        return now + network.poll_seconds * (2 if long_overdue else 1)

    def _note(self, head: Block, now: float) -> None:
        if self._arrivals and self._arrivals[-1][0].hash == head.hash:
            self._missed_at = now
            return
        self._arrivals.append((head, now))
        if len(self._arrivals) > 1:
            self._due_at = self._arrival_estimate(now) + self._block_seconds()
        self._missed_at = None

    def _arrival_estimate(self, now: float) -> float:
        """When blocks tend to arrive, in the slot of the one that has just been found.

        A block that was there at once moves the estimate earlier, and faster with each further one. A block that had
        to be waited for moves it later by half of the wait, so that one late block does not delay the next ones.
        """
        retry_seconds = self._network.poll_seconds
        block_seconds = self._block_seconds()
        if self._due_at is None or now < self._due_at:
            return now - retry_seconds / 2
        slot_at = now - (now - self._due_at) % block_seconds
        if self._missed_at is not None and self._missed_at >= self._due_at:
            self._prompt_blocks = 0
            return slot_at + max(self._missed_at - slot_at, 0) / 2 + retry_seconds / 4
        self._prompt_blocks += 1
        return slot_at - min(retry_seconds / 4 * self._prompt_blocks, block_seconds / 2)

    def _block_seconds(self) -> float:
        """The known block time, or a shorter one that the chain shows, as after an upgrade or on a local fork."""
        first, first_at = self._arrivals[0]
        last, last_at = self._arrivals[-1]
        blocks = max(last.number - first.number, 1)
        retry_seconds = self._network.poll_seconds
        by_timestamps = (last.timestamp - first.timestamp + 1) / blocks  # they are rounded to seconds
        by_arrivals = 1.5 * (last_at - first_at) / blocks  # a loose bound, since single arrivals vary
        return max(min(self._chain.block_seconds, by_timestamps, by_arrivals), retry_seconds)
