"""Finds which watches' filters a log passes. One event is built for a log, however many watches read it."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rflow.schemas.expr import EvaluationError
from rflow.schemas.records import Log, Undecoded, event_of
from rflow.schemas.watches import Factory, Purpose, Source, Watch
from rflow.streams.filters import FilterIndex
from rflow.streams.findings import Event

L = TypeVar("L", Log, Undecoded)


class Sieve:
    def __init__(self, watches: Iterable[Watch]) -> None:
        self._sources: dict[tuple[str, str], Source] = {}
        readers: dict[tuple[str, str], list[Watch]] = {}
        for watch in watches:
            for source in watch.sources:
                key = (source.contract, source.event.signature)
                self._sources[key] = source
                if watch.purpose is not Purpose.INDEX:
                    readers.setdefault(key, []).append(watch)
        self._ids = {source.id for source in self._sources.values()}
        self._filters = {
            key: (self._sources[key].event.typed, FilterIndex((watch, watch.where) for watch in group).candidates)
            for key, group in readers.items()
        }

    def current(self, logs: list[L], fetched: list[str]) -> list[L]:
        """The logs that today's sources would yield too. They may have been published before an edit."""
        if fetched and self._ids.issuperset(fetched):
            return logs
        sources = ((log, self._sources.get((log.contract, log.signature))) for log in logs)
        return [log for log, source in sources if source and (source.id in fetched or _yields(source, log))]

    def sift(self, logs: Iterable[Log]) -> Iterator[tuple[Watch, Event, str | None]]:
        """A filter that raises counts as passed, with the error."""
        filters = self._filters
        for log in logs:
            if (found := filters.get((log.contract, log.signature))) is None:
                continue
            typed, candidates = found
            event = event_of(log, typed(log.args))
            context = {"trigger": event, "event": event}
            for watch in candidates(context):
                try:
                    if watch.where is None or watch.where.evaluate(context):
                        yield watch, event, None
                except EvaluationError as error:
                    yield watch, event, str(error)


def _yields(source: Source, log: Log | Undecoded) -> bool:
    if isinstance(source.emitters, Factory) or (source.emitters is not None and log.address not in source.emitters):
        return False
    if isinstance(log, Undecoded):
        return True
    try:
        return source.event.typed(log.args).keys() == log.args.keys()
    except (KeyError, TypeError, ValueError):  # decoded with other names, or other arguments indexed
        return False
