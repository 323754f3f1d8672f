"""Finds which subscriptions' filters a log passes. One event is built for a log, however many subscriptions read it."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rflow.expr import EvaluationError
from rflow.schemas.project.subscriptions import CallSource, Purpose, Source, Subscription
from rflow.schemas.records import Event, Log, Transaction, Undecoded, event_of, whole_event_of
from rflow.streams.matching.filter_index import FilterIndex

L = TypeVar("L", Log, Undecoded)
Match = tuple[Subscription, Event, str | None]


class LogFilter:
    def __init__(self, subscriptions: Iterable[Subscription]) -> None:
        self._sources: dict[tuple[str, str], Source] = {}
        self._ids: set[str] = set()
        self._with_tx: dict[tuple[str, str], str] = {}  # the ids of the sources whose logs must have their `tx`
        readers: dict[tuple[str, str], list[Subscription]] = {}
        readers_by_id: dict[str, list[Subscription]] = {}  # of transactions, and of logs with their `tx`
        for subscription in subscriptions:
            for source in subscription.sources:
                key = (source.contract, source.event.signature)
                self._sources[key] = source
                self._ids |= {source.id, source.plain_id}
                if source.with_tx:
                    self._with_tx[key] = source.id
                if subscription.purpose is Purpose.INDEX:
                    continue
                if source.with_tx or isinstance(source, CallSource):
                    readers_by_id.setdefault(source.id, []).append(subscription)
                else:
                    readers.setdefault(key, []).append(subscription)
        self._filters = {
            key: (self._sources[key].event.typed, _index(group).candidates) for key, group in readers.items()
        }
        self._filters_by_id = {key: _index(group) for key, group in readers_by_id.items()}

    def current(self, logs: list[L], fetched: list[str]) -> list[L]:
        """Returns the logs that the current project still asks for. Others may have been published before an edit."""
        if fetched and self._ids.issuperset(fetched):
            return logs
        return [log for log in logs if self._is_current(log, fetched)]

    def _is_current(self, log: Log | Undecoded, fetched: list[str]) -> bool:
        if isinstance(log, Transaction):
            return not self._ids.isdisjoint(log.sources)
        source = self._sources.get((log.contract, log.signature))
        return source is not None and (source.plain_id in fetched or _yields(source, log))

    def sift(self, logs: list[Log]) -> Iterator[Match]:
        """Yields each subscription with each event that passes its filter.

        A filter that raises yields its error too.
        """
        filters = self._filters
        for log in logs:
            if (found := filters.get((log.contract, log.signature))) is None:
                continue
            typed, candidates = found
            event = event_of(log, typed(log.args))
            context = {"trigger": event, "event": event}
            for subscription in candidates(context):
                try:
                    if subscription.where is None or subscription.where.evaluate(context):
                        yield subscription, event, None
                except EvaluationError as error:
                    yield subscription, event, str(error)
        if self._filters_by_id:  # apart, so that the loop above costs other projects no more
            yield from (match for log in logs if log.tx for match in self._sift_by_id(log))

    def _sift_by_id(self, log: Log) -> Iterator[Match]:
        key = log.contract, log.signature
        ids = log.sources if isinstance(log, Transaction) else [self._with_tx.get(key, "")]
        if not (indexes := [self._filters_by_id[each] for each in ids if each in self._filters_by_id]):
            return
        event = whole_event_of(log, self._sources[key].event.typed(log.args))
        context = {"trigger": event, "event": event}
        for subscription in (each for index in indexes for each in index.candidates(context)):
            try:
                if subscription.where is None or subscription.where.evaluate(context):
                    yield subscription, event, None
            except EvaluationError as error:
                yield subscription, event, str(error)


def _index(subscriptions: Iterable[Subscription]) -> FilterIndex[Subscription]:
    return FilterIndex((subscription, subscription.where) for subscription in subscriptions)


def _yields(source: Source, log: Log | Undecoded) -> bool:
    if source.emitters is not None and not (isinstance(source.emitters, frozenset) and log.address in source.emitters):
        return False
    if isinstance(log, Undecoded):
        return True
    try:
        return source.event.typed(log.args).keys() == log.args.keys()
    except (KeyError, TypeError, ValueError):  # decoded with other names, or other arguments indexed
        return False
