"""The matcher of one network.

- Any segment may come at any time, from either topic, more than once. What it adds is worked out from its own range,
  sources and generation, so redelivery, an offset reset and lost records need no mode of their own.
- A segment from before a reorg counts only up to that reorg's fork. A reorg is applied once, by its generation.
- A subscription's matches become due in chain order, and never ahead of a block that it has not seen.
- A subscription whose decisions depend on order (throttled, stateful, `wait_for`) ignores blocks that it has been
  through. The others look again, and their claims stop a second run.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from rflow.schemas.project import Project
from rflow.schemas.project.loader.triggers import stateful_kinds
from rflow.schemas.project.subscriptions import Phase, Purpose, SettlingSubscription, Subscription
from rflow.schemas.records import DepthWatermark, Event, Log, Reorg, Undecoded
from rflow.streams.matching.backfills import BackfillRequests
from rflow.streams.matching.clock import BEFORE_GENESIS, Clock
from rflow.streams.matching.cursors import Cursors
from rflow.streams.matching.holding import Holding
from rflow.streams.matching.log_filter import LogFilter
from rflow.streams.matching.outputs import Due, MatcherOutput, Reached, Seen, Watermark
from rflow.streams.matching.segments import Segment

# Past this, a subscription that is behind forgets its live matches, and its backfill range fetches those blocks too.
MOST_BLOCKS_AHEAD = 5_000


@dataclass(frozen=True)
class MatcherTables:
    clocks: MutableMapping[str, Any] = field(default_factory=dict)
    cursors: MutableMapping[str, Any] = field(default_factory=dict)
    held_events: MutableMapping[str, Any] = field(default_factory=dict)
    backfills: MutableMapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rows:
    """Logs for the event tables."""

    logs: list[Log]
    undecoded: list[Undecoded]
    fresh: bool  # their blocks are new, so none of them is in a table yet


@dataclass(frozen=True)
class Gap:
    """Blocks that never came on the live topic. A backfill range will fetch them."""

    from_block: int
    to_block: int


Effect = Rows | Gap | MatcherOutput


class Matcher:
    def __init__(self, project: Project, network: str, tables: MatcherTables) -> None:
        self.network = network
        self.stateful_kinds = stateful_kinds(project)
        self._project = project
        self._tables = tables
        self.subscriptions = {subscription.id: subscription for subscription in project.subscriptions_on(network)}
        self.clock = msgspec.convert(tables.clocks.get("clock", {}), Clock)
        self.cursors = Cursors(tables.cursors, self.clock)
        self._holding = Holding(tables.held_events)
        self._backfills = BackfillRequests(tables.backfills, self.clock)
        self._filter = LogFilter(self.subscriptions.values())
        self._turns = {each.id: _turns(each, rank) for rank, each in enumerate(self.subscriptions.values())}
        self._ordered = {
            subscription for subscription in self.subscriptions.values() if self._depends_on_order(subscription)
        }
        self._bounded = [subscription for subscription in self.subscriptions.values() if subscription.end is not None]
        self._reorgs: dict[int, Reorg] = {}
        self._settled: dict[str, Watermark] = {}

    @property
    def started(self) -> bool:
        """Whether the indexer has fixed every subscription's start."""
        return len(self.cursors.served) == len(self.subscriptions)

    def start(self, starts: Mapping[str, tuple[str, int]]) -> list[Effect]:
        """Starts following subscriptions. Call it before `apply`.

        `starts` gives a fingerprint and a first block by subscription id. A subscription whose fingerprint differs has
        been edited, and waits until the indexer has fixed its new start.
        """
        found = ((subscription, *starts.get(key, ("", 0))) for key, subscription in self.subscriptions.items())
        self.cursors.serve(
            {
                subscription: block
                for subscription, fingerprint, block in found
                if fingerprint == subscription.fingerprint
            }
        )
        for key in self.cursors.served:
            self._holding.confine(key, self.cursors[key].start, self.cursors[key].end)
            self._read_again_for_tx(self.subscriptions[key])
        self._backfills.forget()
        return list(self._conclude([]))

    def _read_again_for_tx(self, subscription: Subscription) -> None:
        """Matches that were held before an edit began to read `tx` lack it, so their blocks are asked for again."""
        if needing := {(source.contract, source.event.name) for source in subscription.sources if source.with_tx}:
            held = self._holding.events(subscription.id)
            lacking = (each for each in held if "tx" not in each and (each["contract"], each["name"]) in needing)
            if (first := min((each["block_number"] for each in lacking), default=None)) is not None:
                self._holding.drop_above(first - 1, only=subscription.id)
                self.cursors.step_back(subscription.id, first)

    def knows_reorgs_before(self, item: Segment | Reorg) -> bool:
        last = item.reorg_generation - 1 if isinstance(item, Reorg) else item.progress.reorg_generation
        return all(
            reorg_generation in self._reorgs for reorg_generation in range(self.clock.reorg_generation + 1, last + 1)
        )

    def learn(self, reorgs: Iterable[Reorg]) -> None:
        """Takes the reorgs stored in Postgres. Call it at startup, and whenever `knows_reorgs_before` is false."""
        self._reorgs.update((reorg.reorg_generation, reorg) for reorg in reorgs)

    def apply(self, item: Segment | Reorg) -> list[Effect]:
        if isinstance(item, Reorg):
            self.learn([item])
            return [*self._reach_generation(item.reorg_generation), *self._conclude([])]
        return [*self._reach_generation(item.progress.reorg_generation), *self._take(self._canonical(item))]

    def _reach_generation(self, last: int) -> Iterator[Reorg]:
        """Applies and yields each reorg that has not been applied yet, up to the generation `last`."""
        for reorg_generation in range(self.clock.reorg_generation + 1, last + 1):
            self.clock.reorg_generation = reorg_generation
            if reorg := self._reorgs.get(reorg_generation):  # else it is older than anything still on the topic
                self.clock.fall_back(reorg)
                self.cursors.fall_back(reorg)
                self._holding.drop_above(reorg.fork_block)
                self._settled.clear()
                yield reorg

    def _canonical(self, segment: Segment) -> Segment:
        """Cuts off the blocks that later reorgs replaced, and any backfilled blocks that are ahead of the clock."""
        for reorg_generation in range(segment.progress.reorg_generation + 1, self.clock.reorg_generation + 1):
            if reorg := self._reorgs.get(reorg_generation):
                segment = segment.through(DepthWatermark(reorg.fork_block, reorg.fork_timestamp))
        return segment if segment.progress.backfill is None else segment.through(self.clock.mark)

    def _take(self, segment: Segment) -> Iterator[Effect]:
        progress = segment.progress
        known = self.clock.block_number
        logs = self._filter.current(segment.logs, segment.fetched)
        if BEFORE_GENESIS < known < progress.from_block - 1:
            yield Gap(known + 1, progress.from_block - 1)
        if logs or segment.undecoded:
            yield Rows(logs, self._filter.current(segment.undecoded, segment.fetched), progress.from_block > known)
        matched = self._hold(logs)
        self.cursors.advance(progress)
        self._backfills.advance(progress)
        if progress.backfill is None:
            self.clock.advance(progress)
        self.cursors.rejoin()
        yield from self._conclude(matched)
        lagging = (self.subscriptions[key] for key in (*self.cursors.behind, *self._unserved()))
        behind = {
            subscription.owner for subscription in lagging if subscription.purpose not in (Purpose.WAIT, Purpose.INDEX)
        }
        yield Reached(self.network, self.clock.block_number, sorted(behind))

    def _hold(self, logs: list[Log]) -> list[tuple[Subscription, int, list[dict[str, Any]]]]:
        found: dict[tuple[Subscription, int], list[dict[str, Any]]] = defaultdict(list)
        for subscription, event, error in self._filter.sift(logs):
            found[subscription, event["block_number"]].append({"event": event, "error": error})
        matched = [
            (subscription, block, _each_once(matches) if len(subscription.sources) > 1 else matches)
            for (subscription, block), matches in found.items()
            if self._heeds(subscription, block)
        ]
        for subscription, block, matches in matched:
            for phase in subscription.phases:
                self._holding.hold(subscription.id, phase, block, matches)
        return matched

    def _heeds(self, subscription: Subscription, block: int) -> bool:
        """Whether a match in this block counts for the subscription."""
        if subscription.id not in self.cursors.served or not (cursor := self.cursors[subscription.id]).wants(
            block, block
        ):
            return False
        return subscription not in self._ordered or (
            block > cursor.decided and block >= self.cursors.position(subscription.id)
        )

    def _conclude(self, matched: list[tuple[Subscription, int, list[dict[str, Any]]]]) -> Iterator[MatcherOutput]:
        for subscription, block, matches in matched:
            if block > self._last_ready(subscription.id, Phase.CONFIRMED):
                yield from (Seen(subscription.id, match["event"]) for match in matches)
        yield from sorted(self._holding.release(self._last_ready), key=self._turn)
        self._forget_far_ahead()
        self._note_finished()
        yield from self._new_watermarks()
        self._backfills.plan(self.cursors.behind.values())
        if self.clock.block_number > BEFORE_GENESIS or self.clock.reorg_generation:
            self._tables.clocks["clock"] = msgspec.to_builtins(self.clock)

    def _last_ready(self, key: str, phase: Phase) -> int:
        if (subscription := self.cursors.served.get(key)) is None:
            return BEFORE_GENESIS
        depth = subscription.confirmations if phase is Phase.CONFIRMED else 0
        return min(self.cursors.position(key) - 1, self.clock.last_block_at(depth))

    def _turn(self, due: Due) -> tuple[int, ...]:
        """A sort key: the order in which matches would become due if blocks came one at a time."""
        event: Event = due.event
        wait, rank = self._turns[due.subscription][due.phase]
        block = event["block_number"]
        return block + wait, block, event["tx_index"], event["log_index"], rank

    def _forget_far_ahead(self) -> None:
        for key, cursor in self.cursors.behind.items():
            seen = max(self.cursors.position(key) - 1, cursor.decided)
            if self._holding.blocks_held(key, above=seen) > MOST_BLOCKS_AHEAD:
                self._holding.drop_above(seen, only=key)
                cursor.live_from = None
                self.cursors.save(key)

    def _note_finished(self) -> None:
        for subscription in self._bounded:
            if subscription.id in self.cursors.served:
                cursor = self.cursors[subscription.id]
                through = self.cursors.position(subscription.id) > (cursor.end or 0)
                if cursor.finished != (through and not self._holding.blocks_held(subscription.id)):
                    cursor.finished = not cursor.finished
                    self.cursors.save(subscription.id)

    def _new_watermarks(self) -> Iterator[Watermark]:
        for subscription in self.cursors.timed:
            cursor = self.cursors[subscription.id]
            deep = self._last_ready(subscription.id, Phase.CONFIRMED)
            mark = cursor.reached
            if mark and mark.block_number > deep and not cursor.finished:
                mark = self.clock.depths.get(str(subscription.confirmations))
            if mark is None or (mark.block_number > deep and not cursor.finished):
                continue
            settled = Watermark(self.network, subscription.id, mark.block_number, mark.block_timestamp, cursor.finished)
            if settled != self._settled.get(subscription.id):
                self._settled[subscription.id] = settled
                yield settled

    def _unserved(self) -> Iterable[str]:
        return () if self.started else self.subscriptions.keys() - self.cursors.served.keys()

    def _depends_on_order(self, subscription: Subscription) -> bool:
        if subscription.purpose is Purpose.DIRECT and not isinstance(subscription, SettlingSubscription):
            return self._project.workflows[subscription.owner].throttle is not None
        return subscription.needs_watermarks


def _each_once(matches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Two contracts of one subscription may share an address, and so yield the same event."""
    return list({match["event"]["id"]: match for match in matches}.values())


def _turns(subscription: Subscription, rank: int) -> dict[Phase, tuple[int, int]]:
    """For each phase, the blocks that a match waits, and its place among the matches of one log."""
    depth = subscription.confirmations if isinstance(subscription.confirmations, int) else 0
    return {phase: (depth, 2 * rank + 1) if phase is Phase.CONFIRMED else (0, 2 * rank) for phase in Phase}
