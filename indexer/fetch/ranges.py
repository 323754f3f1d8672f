"""Which blocks to ask for next. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rflow.indexer.chain import Span
from rflow.indexer.fetch.children import Children, factories_of
from rflow.schemas.project.subscriptions import Source

FIRST_WIDTH = 32
WIDEST = 100_000
USUAL_CAP = 10_000
FILL = 0.8  # of the cap on logs, leaving room for a busier range
GROWTH = 4
FIRST_PATIENCE = 2
MOST_PATIENCE = 128


class Pace:
    """Chooses how many blocks the next range has: enough to come near the cap on logs, and fewer than were refused.

    A refusal sets a ceiling. After some successes a wider range is tried, and each new refusal doubles that wait.
    """

    def __init__(self, max_range: int | None) -> None:
        self._widest = max_range or WIDEST
        self.width = min(FIRST_WIDTH, self._widest)
        self._ceiling = self._widest
        self._patience = FIRST_PATIENCE
        self._wait = 0
        self._probing = False
        self.has_met_limit = False  # whether the node has ever refused a range

    def refused(self, asked: Span, suggested: Span | None, most_blocks: int | None) -> None:
        hints = [most_blocks, suggested.width if suggested and suggested.first == asked.first else None]
        self.width = min((hint for hint in hints if hint and 0 < hint < asked.width), default=max(asked.width // 2, 1))
        self._ceiling = self.width
        self.has_met_limit = True
        if self._probing:
            self._patience = min(self._patience * 2, MOST_PATIENCE)
        self._wait = self._patience
        self._probing = False

    def answered(self, asked: Span, logs: int, cap: int | None) -> None:
        if asked.width >= self._ceiling:
            self._raise_ceiling()
        fitting = int(asked.width * min(cap or USUAL_CAP, USUAL_CAP) * FILL / logs) if logs else self._widest
        self.width = max(1, min(fitting, max(asked.width * GROWTH, self.width), self._ceiling))

    def _raise_ceiling(self) -> None:
        if self._probing:
            self._patience = FIRST_PATIENCE
        self._wait -= 1
        if self._wait <= 0:
            self._ceiling = min(self._ceiling * GROWTH, self._widest)
            self._probing = True


@dataclass(frozen=True)
class Interest:
    """The blocks in which a subscription wants its sources."""

    sources: tuple[Source, ...]
    start: int
    end: int | None


def stretch(interests: Iterable[Interest], span: Span) -> tuple[Span, Sequence[Source]]:
    """The longest beginning of the span in which no interest starts or ends, and the sources wanted in it."""
    last = span.last
    sources = dict[str, Source]()
    for interest in interests:
        if interest.end is not None and interest.end < max(span.first, interest.start):
            continue
        if interest.start > span.first:
            last = min(last, interest.start - 1)
        else:
            last = last if interest.end is None else min(last, interest.end)
            sources.update((source.id, source) for source in interest.sources)
    return Span(span.first, last), [sources[key] for key in sorted(sources)]


@dataclass(frozen=True)
class Itinerary:
    """What the main stream reads next."""

    interests: Sequence[Interest]
    children: Children
    longest_search: int | None  # blocks in which children are sought while other sources wait; None: any number

    def after(self, cursor: int, head: int) -> tuple[Span, Sequence[Source]]:
        """The next blocks and their sources. A factory that was added to a running network is left out until its
        children are known, and a backfill range serves its events meanwhile."""
        span, sources = stretch(self.interests, Span(cursor + 1, head))
        if self.longest_search is None:
            return span, sources
        known = cursor - self.longest_search
        return span, [one for one in sources if not self.children.behind(factories_of([one]), known)] or sources
