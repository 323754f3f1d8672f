"""Reads a long stretch of blocks as many ranges at once, and hands the answers over in chain order.

- Every block of the stretch is in exactly one place: still to be asked for, in flight, answered, or handed over.
- Answers are handed over without a gap. A range's error is raised only once everything before it has been handed over.
- Memory is bounded. A range is begun only if its likely answer fits, and if the answers turn out much larger, the
  furthest ones are dropped and asked for again later.
- How many of the ranges in flight reach the node at once is up to the RPC client, which knows the provider's limits.
"""

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from rflow.indexer.chain import NodeLog, Span
from rflow.indexer.fetch.queries import Plan
from rflow.indexer.fetch.ranges import Pace
from rflow.indexer.ports import TooWide
from rflow.runtime.tasks import StrayCancellation, within
from rflow.schemas.project.subscriptions import Factory

MOST_CALLS = 128  # in flight; a range may need several
FIRST_WINDOW_AT_LIMIT = 8
MOST_BLOCKS = 1_000_000  # in flight
MOST_WAITING = 1_024  # ranges that are answered and not yet handed over
MOST_WEIGHT = 40_000  # of the answers that wait, and of those that are expected
BATCH_WEIGHT = 24_000  # of the answers that are handed over together
BATCH_RANGES = 64
GATHER_SECONDS = 2.0  # the longest that an answer waits for the rest of its batch
DIGITS_A_LOG = 1_000  # this much data takes about as much memory as the rest of a log


@dataclass(frozen=True)
class RangeAnswer:
    span: Span
    logs: list[NodeLog]
    plan: Plan
    listed: Sequence[Factory]  # the plan names their children one by one, and may lack some that were found later
    cap: int | None  # the count at which the node cuts its answers off, if that is known

    @cached_property
    def weight(self) -> int:
        """Its memory, in ordinary logs."""
        return len(self.logs) + sum([len(log.data) for log in self.logs]) // DIGITS_A_LOG


class Prefetch:
    def __init__(self, span: Span, pace: Pace, fetch: Callable[[Span], Awaitable[RangeAnswer]], calls: int) -> None:
        """`calls` is about how many one range needs."""
        self.rest = span  # not yet handed over
        self._pace = pace
        self._fetch = fetch
        self._unasked = [span]  # a heap
        self._flying: dict[Span, asyncio.Future[RangeAnswer]] = {}
        self._answers: dict[int, RangeAnswer] = {}  # by first block
        self._errors: dict[Span, BaseException] = {}
        self._weight = 0  # of `_answers`
        self._weight_a_block = 0.0
        self._window = 1  # how many ranges may be in flight
        self._largest_window = max(MOST_CALLS // calls, 1)
        self._proven_width = 0  # the widest range that was answered since the last refusal
        self._batch_ranges = 1
        self._sharers = 1
        self._changed = asyncio.Event()

    async def take(self, most_ranges: int = MOST_WAITING, sharers: int = 1) -> list[RangeAnswer]:
        """The next answers, at least one. Each batch costs its caller a few calls, so batches grow as they go.

        The limits on memory are divided by `sharers`.
        """
        self._sharers = sharers
        if self._batch_ranges < BATCH_RANGES:  # small first batches give the later stages an early start
            most_ranges = min(most_ranges, self._batch_ranges)
        self._launch()
        while self.rest.first not in self._answers:
            self._raise_if_failed()
            await self._next_change()
        with suppress(TimeoutError):
            await within(GATHER_SECONDS, self._gather(min(self._batch_ranges, most_ranges)))
        batch = self._ready()[:most_ranges]
        for answer in batch:
            self._weight -= self._answers.pop(answer.span.first).weight
        self.rest = Span(batch[-1].span.last + 1, self.rest.last)
        self._batch_ranges = min(self._batch_ranges * 4, BATCH_RANGES)
        self._launch()
        return batch

    async def _gather(self, ranges: int) -> None:
        while self._should_gather(ranges):
            await self._next_change()

    def cancel(self) -> None:
        """It is not used again."""
        flying = self._flying
        self._flying = {}
        for task in flying.values():
            task.cancel()

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _ready(self) -> list[RangeAnswer]:
        """The answers that follow each other from the first block that is not handed over, up to a batch's weight."""
        batch = list[RangeAnswer]()
        first = self.rest.first
        weight = 0
        while weight < BATCH_WEIGHT / self._sharers and (answer := self._answers.get(first)):
            batch.append(answer)
            first = answer.span.last + 1
            weight += answer.weight
        return batch

    def _should_gather(self, ranges: int) -> bool:
        batch = self._ready()
        full = len(batch) >= ranges or sum(answer.weight for answer in batch) >= BATCH_WEIGHT / self._sharers
        return not full and any(span.first == batch[-1].span.last + 1 for span in self._flying)

    def _raise_if_failed(self) -> None:
        """The next `take` asks for the failed ranges again, and keeps the answers that came meanwhile."""
        if self._errors and (span := min(self._errors)).first == self.rest.first:
            errors = self._errors
            self._errors = {}
            for failed in errors:
                heapq.heappush(self._unasked, failed)
            raise errors[span]

    def _launch(self) -> None:
        while self._unasked and (span := self._next_span()):
            gap = heapq.heappop(self._unasked)
            if span.last < gap.last:
                heapq.heappush(self._unasked, Span(span.last + 1, gap.last))
            self._flying[span] = task = asyncio.ensure_future(self._fetch(span))
            task.add_done_callback(partial(self._landed, span))

    def _next_span(self) -> Span | None:
        """None if there is no room. The range that everything else waits for always has room."""
        gap = self._unasked[0]
        width = self._pace.width
        if self._proven_width and any(span.width > self._proven_width for span in self._flying):
            width = min(width, self._proven_width)  # one range at a time risks a refusal
        span = Span(gap.first, min(gap.last, gap.first + width - 1))
        return span if span.first == self.rest.first or self._has_room(span) else None

    def _has_room(self, span: Span) -> bool:
        if len(self._flying) >= self._window or any(failed < span for failed in self._errors):
            return False
        blocks = span.width + sum(flying.width for flying in self._flying)
        fits = self._weight + blocks * self._weight_a_block <= MOST_WEIGHT / self._sharers
        return fits and blocks <= MOST_BLOCKS and len(self._answers) < MOST_WAITING

    def _landed(self, span: Span, task: asyncio.Future[RangeAnswer]) -> None:
        error = StrayCancellation() if task.cancelled() else task.exception()
        if self._flying.get(span) is not task:  # it was dropped
            return
        del self._flying[span]
        if error is None:
            self._answered(task.result())
        elif isinstance(error, TooWide):
            self._refused(span, error)
        else:
            self._errors[span] = error
        self._launch()
        self._changed.set()

    def _answered(self, answer: RangeAnswer) -> None:
        span = answer.span
        width_before = self._pace.width
        self._answers[span.first] = answer
        self._weight += answer.weight
        density = answer.weight / span.width
        self._weight_a_block = max(density, (3 * self._weight_a_block + density) / 4)  # quick to rise, slow to fall
        self._proven_width = max(self._proven_width, span.width)
        self._pace.answered(span, answer.weight, answer.cap)
        # While ranges still grow fast, many narrow ones would waste calls.
        if self._pace.width < 2 * width_before or self._pace.has_met_limit:
            self._window = min(self._window + 3, self._largest_window)
        if self._weight > 2 * MOST_WEIGHT / self._sharers:
            self._drop_furthest()

    def _refused(self, span: Span, refusal: TooWide) -> None:
        heapq.heappush(self._unasked, span)
        if span.width <= self._pace.width:  # otherwise an earlier refusal has narrowed the ranges already
            self._pace.refused(span, refusal.suggested, refusal.most_blocks)
        self._proven_width = min(self._proven_width, self._pace.width)
        if refusal.most_blocks:  # the node has named its limit, so there is no width left to find
            self._window = min(max(self._window, FIRST_WINDOW_AT_LIMIT), self._largest_window)

    def _drop_furthest(self) -> None:
        """The chain has become much busier than the ranges were sized for."""
        answered = [answer.span for answer in self._answers.values()]
        for span in sorted([*self._flying, *answered], reverse=True):
            if self._weight <= MOST_WEIGHT / self._sharers or span.first == self.rest.first:
                return
            if span in self._flying:
                self._flying.pop(span).cancel()
            else:
                self._weight -= self._answers.pop(span.first).weight
            heapq.heappush(self._unasked, span)
