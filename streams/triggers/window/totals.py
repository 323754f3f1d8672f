"""One key's logs in a window, and its values over them. A log enters and leaves in constant time on average."""

import operator
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rflow.expr import Expression, canonical
from rflow.expr.arithmetic import add, negate
from rflow.streams.operators.watermarks import BlockPosition

Measured = tuple[Sequence[Any], str, BlockPosition]  # a log's value for each aggregate, its network, and its block

_YIELDS_TO = {"min": operator.gt, "max": operator.lt}


@dataclass(frozen=True)
class Aggregate:
    name: str
    function: str  # sum, min, max, first, last or distinct
    expression: Expression


class KeyWindow:
    """A null counts for `first` and `last`, and is left out of the others, as in SQL."""

    __slots__ = ("_aggregates", "_gone", "_logs", "_totals", "key")

    def __init__(self, key: Any, aggregates: Sequence[Aggregate]) -> None:
        self.key = key
        self._aggregates = aggregates
        self._clear()

    def __len__(self) -> int:
        return len(self._logs) - self._gone

    @property
    def logs(self) -> list[Measured]:
        return self._logs[self._gone :]

    def _clear(self) -> None:
        self._logs: list[Measured] = []  # a deque would take ten times the memory for a key with one log
        self._gone = 0  # how many at its start have left
        self._totals: list[Any] = [_EMPTY[each.function]() for each in self._aggregates]

    def add(self, log: Measured) -> None:
        if self._logs and log[2] < self._logs[-1][2]:  # a reorg has put one network behind another
            return self.refill(sorted([*self.logs, log], key=operator.itemgetter(2)))
        self._logs.append(log)
        totals = self._totals
        for at, value in enumerate(log[0]):
            if value is None:
                continue
            function = self._aggregates[at].function
            if function == "sum":
                totals[at] = totals[at] + value if type(value) is type(totals[at]) is int else add(totals[at], value)
            elif function == "distinct":
                totals[at][canonical(value)] += 1
            elif function in _YIELDS_TO:  # only the values that can yet be the lowest or highest are kept
                while totals[at] and _YIELDS_TO[function](totals[at][-1], value):
                    totals[at].pop()
                totals[at].append(value)

    def drop_oldest(self) -> bool:
        """Returns whether any log is left."""
        totals = self._totals
        for at, value in enumerate(self._logs[self._gone][0]):
            if value is None:
                continue
            function = self._aggregates[at].function
            if function == "sum":
                whole = type(value) is type(totals[at]) is int
                totals[at] = totals[at] - value if whole else add(totals[at], negate(value))
            elif function == "distinct":
                totals[at][form := canonical(value)] -= 1
                if not totals[at][form]:
                    del totals[at][form]
            elif function in _YIELDS_TO and totals[at][0] == value:
                totals[at].popleft()
        self._gone += 1
        if 2 * self._gone > len(self._logs):
            del self._logs[: self._gone]
            self._gone = 0
        return bool(self._logs)

    def refill(self, logs: Sequence[Measured]) -> None:
        self._clear()
        for log in logs:
            self.add(log)

    def values(self) -> dict[str, Any]:
        """The root `window`."""
        count = len(self._logs) - self._gone
        values = {"key": self.key, "count": count}
        for at, aggregate in enumerate(self._aggregates):
            total = self._totals[at]
            match aggregate.function:
                case "sum":
                    pass
                case "distinct":
                    total = len(total)
                case "min" | "max":
                    total = total[0] if total else None
                case "first" | "last" if count:
                    total = self._logs[self._gone if aggregate.function == "first" else -1][0][at]
            values[aggregate.name] = total
        return values


_EMPTY: dict[str, Any] = {
    "sum": int,
    "min": deque,
    "max": deque,
    "distinct": Counter,
    "first": type(None),
    "last": type(None),
}
