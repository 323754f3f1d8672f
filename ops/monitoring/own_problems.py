"""Gives names and start times to the problems that one supervisor and its workers have met."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from rflow.ops.inspect.status.problems import DATABASE, KAFKA, Problem, masked, merged, network_problem_name
from rflow.schemas.project import Project

TREND_SECONDS = 60
LEAST_GROWING_LAG_BLOCKS = 100


class OwnProblems:
    def __init__(self, project: Project, database_name: str, kafka_name: str) -> None:
        self._project = project
        self._servers = {f"{database_name} is unavailable": DATABASE, f"{kafka_name} is unavailable": KAFKA}
        self._since: dict[str, datetime] = {}

    def name(self, causes: Mapping[str, str], starting: Iterable[str], now: datetime) -> list[Problem]:
        """`causes` is by component. A problem keeps its start time for as long as each call finds it."""
        found = [self._problem(component, cause, now) for component, cause in causes.items()]
        waiting = [component for component in starting if component not in causes]
        found += [replace(self._problem(each, f"{each} is starting", now), starting=True) for each in waiting]
        self._since = {problem.name: self._since.get(problem.name, now) for problem in found}
        return merged(masked(self._project, replace(each, since=self._since[each.name])) for each in found)

    def _problem(self, component: str, cause: str, now: datetime) -> Problem:
        """All the components that have lost one server share a problem, so that it is told once."""
        if server := next((name for words, name in self._servers.items() if words in cause), None):
            return Problem(server, cause, now)
        if component.startswith("runs of "):
            return Problem(component, cause, now, workflow=component.removeprefix("runs of "))
        match component.split("/"):
            case ["indexer" | "rpc", network]:
                return Problem(network_problem_name(network), cause, now, network, explained_by=KAFKA)
            case ["indexer", network, "catchup"]:
                return Problem(f"catchup/{network}", cause, now, network, explained_by=network_problem_name(network))
            case ["poll" | "items" | "tables" | "crashes", workflow]:
                return Problem(component, cause, now, workflow=workflow)
            case ["abi", network, _]:
                return Problem(component, cause, now, network)
            case [_, network, *_] if network in self._project.networks:
                return Problem(component, cause, now, network, explained_by=network_problem_name(network))
        if (network := component.removeprefix("payments on ")) != component:
            return Problem(component, cause, now, network, explained_by=network_problem_name(network))
        return Problem(component, cause, now)


class LagTrends:
    """Finds the networks and exports that fall further behind.

    The lag must have grown in each of the last two minutes, since a new backfill makes it jump once and then gains.
    """

    def __init__(self) -> None:
        self._samples: dict[str, deque[tuple[float, int]]] = defaultdict(deque)
        self.growing: dict[str, str] = {}  # causes, by component

    def note(self, network: str, lag_blocks: int | None, now: float, export: str | None = None) -> None:
        component = f"lag/{network}/{export}" if export else f"lag/{network}"
        subject = f"export {export} of {network}" if export else network
        samples = self._samples[component]
        if lag_blocks is None or lag_blocks <= LEAST_GROWING_LAG_BLOCKS:
            samples.clear()
            self.growing.pop(component, None)
            return
        samples.append((now, lag_blocks))
        while len(samples) > 1 and now - samples[1][0] >= 2 * TREND_SECONDS:
            samples.popleft()
        began, first = samples[0]
        middle = next(lag for at, lag in samples if now - at <= TREND_SECONDS)
        if now - began >= 2 * TREND_SECONDS and first < middle < lag_blocks:
            self.growing[component] = f"{subject} is {lag_blocks:,} blocks behind, and was {first:,} two minutes ago"
        elif lag_blocks < min(first, middle):
            self.growing.pop(component, None)
