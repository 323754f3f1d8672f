"""Sends each of a network's findings to whatever acts on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rflow.schemas.records import Reorg
from rflow.schemas.watches import Purpose, Watch
from rflow.streams.findings import Due, Finding, Reached, Seen, Settled
from rflow.streams.ledger import Ledger, keys_for
from rflow.streams.matcher import Effect, Matcher


@dataclass
class Routed:
    direct: list[Finding] = field(default_factory=list)  # `event` and `any` triggers
    awaited: list[Finding] = field(default_factory=list)  # `wait_for` steps
    correlated: dict[str, list[Finding]] = field(default_factory=lambda: defaultdict(list))  # by `all` workflow


def route(matcher: Matcher, effects: Iterable[Effect]) -> Routed:
    routed = Routed()
    correlating = {watch.owner for watch in matcher.cursors.timed if watch.purpose is Purpose.ALL}
    for effect in effects:
        match effect:
            case Seen() | Due() | Settled():
                _destination(routed, matcher.watches[effect.watch]).append(effect)
            case Reached():
                for findings in (routed.direct, *(routed.correlated[name] for name in correlating)):
                    findings.append(effect)
            case Reorg():
                # A workflow that has been removed keeps its open correlations, so it must hear of reorgs too.
                ever = {key.split(":")[1] for key in matcher.cursors if key.startswith(f"{Purpose.ALL}:")}
                for findings in (routed.direct, routed.awaited, *(routed.correlated[name] for name in ever)):
                    findings.append(effect)
    return routed


def claim_keys(watches: Mapping[str, Watch], findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        if isinstance(finding, Seen | Due) and (watch := watches.get(finding.watch)):
            yield from keys_for(watch, finding)


def settle_directly(ledger: Ledger, watches: Mapping[str, Watch], findings: Sequence[Finding]) -> None:
    for finding in findings:
        match finding:
            case Due():
                ledger.fire(watches[finding.watch], finding)
            case Seen():
                ledger.is_new(watches[finding.watch], finding)
            case Reached():
                ledger.end_grace(finding)
            case Reorg():
                ledger.take_back(finding)


def _destination(routed: Routed, watch: Watch) -> list[Finding]:
    if watch.purpose is Purpose.ALL:
        return routed.correlated[watch.owner]
    return routed.awaited if watch.purpose is Purpose.WAIT else routed.direct
