"""Finds an export's next final logs: on the log topic, else on the catch-up topic, else by asking the indexer."""

from enum import Enum

from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.records import Log
from rflow.sinks.exports.cursor import ExportCursor, Usefulness
from rflow.sinks.exports.feed import SegmentFeed
from rflow.sinks.exports.horizon import Horizon
from rflow.sinks.exports.refill import Refill


class _Search(Enum):
    GOES_ON = "goes on"  # there may be more at once
    WAITS = "waits"  # for a newer horizon
    LACKS = "lacks"  # the topic does not have the next block


class FinalLogs:
    def __init__(
        self, subscription: Subscription, cursor: ExportCursor, live: SegmentFeed, catchup: SegmentFeed, refill: Refill
    ) -> None:
        self._subscription = subscription
        self._cursor = cursor
        self._live = live
        self._catchup = catchup
        self._refill = refill

    @property
    def resume_offsets(self) -> dict[str, int]:
        return {feed.topic: feed.resume_offset for feed in (self._live, self._catchup)}

    async def read(self, horizon: Horizon) -> tuple[list[Log], bool]:
        """Moves the cursor over at most one fetch of each topic. Returns the logs, and whether there may be more."""
        logs: list[Log] = []
        before = self._cursor.next_block
        search = await self._search(self._live, horizon, logs)
        if search is _Search.LACKS:
            search = await self._search(self._catchup, horizon, logs)
        if self._cursor.next_block > before:
            await self._refill.advance(self._cursor.next_block)
        elif search is _Search.LACKS:
            await self._refill.ask(before, self._last_lacking(horizon))
        return logs, search is _Search.GOES_ON or self._cursor.next_block > before

    async def _search(self, feed: SegmentFeed, horizon: Horizon, logs: list[Log]) -> _Search:
        """The sink has read every block of the horizon, so a topic that ends without one of them will not bring it."""
        cursor = self._cursor
        final = horizon.last_final(self._subscription)
        if cursor.next_block <= final and not feed.segments and not await feed.fetch():
            return _Search.LACKS
        while cursor.next_block <= final:
            if not feed.segments:
                return _Search.GOES_ON
            match cursor.judge(feed.segments[0], horizon):
                case Usefulness.NEXT:
                    logs += cursor.take(feed.segments[0], horizon)
                case Usefulness.TOO_NEW:
                    return _Search.WAITS
                case Usefulness.AHEAD if feed is self._live:  # on the catch-up topic, earlier blocks can come later
                    return _Search.LACKS
                case _:
                    feed.segments.popleft()
        return _Search.WAITS

    def _last_lacking(self, horizon: Horizon) -> int:
        ahead = self._live.segments
        last = ahead[0].progress.from_block - 1 if ahead else horizon.clock.block_number
        return last if self._subscription.end is None else min(last, self._subscription.end)
