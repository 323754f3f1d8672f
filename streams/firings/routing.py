"""Sends each of a network's matcher outputs to whatever acts on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from rflow.schemas.keys import owner_in, purpose_in
from rflow.schemas.project.subscriptions import Purpose, Subscription
from rflow.schemas.records import Reorg
from rflow.streams.firings.ledger import Ledger, keys_for
from rflow.streams.matching import Effect, Matcher
from rflow.streams.matching.outputs import Due, MatcherOutput, Reached, Seen, Watermark


@dataclass
class Routed:
    direct: list[MatcherOutput] = field(default_factory=list)  # triggers that fire on each match
    awaited: list[MatcherOutput] = field(default_factory=list)  # `wait_for` steps
    # For the operators of stateful triggers, by workflow.
    correlated: dict[str, list[MatcherOutput]] = field(default_factory=lambda: defaultdict(list))


def route(matcher: Matcher, effects: Iterable[Effect]) -> Routed:
    routed = Routed()
    correlating = {
        subscription.owner for subscription in matcher.cursors.timed if subscription.purpose is Purpose.OPERATOR
    }
    destination = cache(lambda key: _destination(routed, matcher.subscriptions[key]))
    for effect in effects:
        if isinstance(effect, (Due, Seen, Watermark)):  # far quicker than `match`, and true of nearly all
            destination(effect.subscription).append(effect)
            continue
        match effect:
            case Reached():
                for outputs in (routed.direct, *(routed.correlated[name] for name in correlating)):
                    outputs.append(effect)
            case Reorg():
                # A workflow that has been removed keeps its operator's state, so it must hear of reorgs too.
                ever = {owner_in(key) for key in matcher.cursors if purpose_in(key) in matcher.stateful_kinds}
                for outputs in (routed.direct, routed.awaited, *(routed.correlated[name] for name in ever)):
                    outputs.append(effect)
    return routed


def claim_keys(subscriptions: Mapping[str, Subscription], outputs: Iterable[MatcherOutput]) -> Iterator[str]:
    for output in outputs:
        if isinstance(output, Seen | Due) and (subscription := subscriptions.get(output.subscription)):
            yield from keys_for(subscription, output)


def settle_directly(
    ledger: Ledger, subscriptions: Mapping[str, Subscription], outputs: Sequence[MatcherOutput]
) -> None:
    for output in outputs:
        match output:
            case Due():
                ledger.fire(subscriptions[output.subscription], output)
            case Seen():
                ledger.is_new(subscriptions[output.subscription], output)
            case Reached():
                ledger.end_grace(output)
            case Reorg():
                ledger.take_back(output)


def _destination(routed: Routed, subscription: Subscription) -> list[MatcherOutput]:
    if subscription.purpose is Purpose.OPERATOR:
        return routed.correlated[subscription.owner]
    return routed.awaited if subscription.purpose is Purpose.WAIT else routed.direct
