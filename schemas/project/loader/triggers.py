"""Hands a trigger to its kind, and reads the keys that several kinds share: an event, listed events and a throttle."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from rflow.expr import ANY, TEXT, Nullable, Record, Scope, Type
from rflow.schemas.project import Project
from rflow.schemas.project.loader import workflow_shapes as shapes
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.events import Mention, Watched
from rflow.schemas.project.loader.kinds import Kind
from rflow.schemas.project.loader.mentions import Mentioned, read_listed
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import HINTS, about_event, event_type, optional_condition, optional_value
from rflow.schemas.project.loader.sections import stored_id
from rflow.schemas.project.subscriptions import Phase, Purpose, Subscription
from rflow.schemas.project.workflows import ListedEvent, Throttle, Trigger

_COMPOSITE_HINTS = dict.fromkeys(
    HINTS, "a composite `where` sees only `event`, `constants`, `lists` and, in an `all`, `events.<earlier id>`"
)


@dataclass(frozen=True, kw_only=True)
class TriggerKind(Kind):
    trigger: type[Trigger]
    read: Callable[[Node, "TriggerReader"], Trigger]  # checks the value under the key, and sets the reader's `roots`

    def __post_init__(self) -> None:
        if self.key != self.trigger.key or self.key in tuple(Purpose):
            raise ValueError(
                f"`{self.key}` must be the key of {self.trigger.__name__}, and none of {', '.join(Purpose)}"
            )


def stateful_kinds(project: Project) -> frozenset[str]:
    """The keys of the kinds that have an operator, whether or not a workflow uses them today."""
    kinds = project.kinds.triggers.values() if project.kinds else ()
    return frozenset(kind.key for kind in kinds if kind.trigger.stateful)


@dataclass
class TriggerReader:
    """`roots` is what the steps see. It is set as far as the trigger can be read, so they are checked in any case."""

    workflow: str
    catalog: Catalog
    roots: dict[str, Type] = field(default_factory=lambda: {"trigger": ANY, "events": ANY})
    throttle: Throttle | None = None

    def read(self, node: Node) -> Trigger:
        self.catalog.kinds.triggers.model.at(node)
        kind = self.catalog.kinds.triggers.kind_at(node)
        return kind.read(node[kind.key], self)

    def one_event(
        self,
        node: Node,
        shape: shapes.ListedEventShape,
        trigger: type[Trigger],
        phases: tuple[Phase, ...] = (Phase.CONFIRMED,),
    ) -> tuple[Subscription, ...]:
        """Reads one event, which its `where` and the steps see as `trigger`. Returns a subscription per network."""
        return self.one(Mentioned(node, shape, Mention(node, self.catalog)), trigger, phases)

    def one(self, mentioned: Mentioned, trigger: type[Trigger], phases: tuple[Phase, ...]) -> tuple[Subscription, ...]:
        """The same for an event or a transaction whose own keys have been read."""
        node, shape, mention = mentioned
        self.roots = {"trigger": event_type(mention.events, phase=TEXT)}
        scope = about_event(self.catalog.scope, "trigger", trigger=event_type(mention.events))
        where = optional_condition(node, "where", scope)
        self.read_throttle(node["throttle"])
        like = replace(self._blank(trigger), where=where, confirmations=shape.confirmations, phases=phases)
        return mention.subscriptions(like)

    def watched_event(self, node: Node, trigger: type[Trigger]) -> tuple[tuple[Subscription, ...] | None, Type, Scope]:
        """Reads what a `WatchingShape` watches. Also returns its type, and the scope of expressions about it."""
        event, shape, mention = read_listed(node, self.catalog)
        scope = self.about_watched(type_ := event_type(mention.events))
        like = replace(self._blank(trigger), confirmations=shape.confirmations)
        like = replace(like, where=optional_condition(event, "where", scope))
        return event.attempt(lambda: mention.subscriptions(like)), type_, scope

    def about_watched(self, event: Type, **roots: Type) -> Scope:
        hints = {**HINTS, "trigger": "here the log is `event`"}
        return replace(about_event(self.catalog.scope, "event", event=event, **roots), hints=hints)

    def listed_events(self, node: Node, trigger: type[Trigger], *, together: bool) -> tuple[ListedEvent, ...]:
        """Reads `events` and `throttle`. `together`: a run has all the events, and each may refer to earlier ones."""
        items = node["events"].each()
        if not items:
            raise node["events"].refuse("needs at least one event") if node["events"].given else needed(None)
        earlier: dict[str, Watched] = {}
        listed = [item.attempt(partial(self._listing, item, trigger, earlier, together)) for item in items]
        if len(earlier) == len(items):
            self.roots = _composite_roots(earlier, together)
        self.read_throttle(node["throttle"])
        return tuple(map(needed, listed))

    def _listing(self, item: Node, trigger: type[Trigger], earlier: dict[str, Watched], together: bool) -> ListedEvent:
        listing = shapes.ListingShape.at(item)
        node, shape, mention = read_listed(item, self.catalog)
        roots = {"event": event_type(mention.events)}
        if together and earlier:
            roots["events"] = Record({key: event_type(other.events) for key, other in earlier.items()})
        scope = replace(about_event(self.catalog.scope, "event", **roots), hints=_COMPOSITE_HINTS)
        where = optional_condition(node, "where", scope)
        if earlier.setdefault(stored_id(item["id"], listing.id), mention) is not mention:
            item["id"].mistake(f"another listed event has the id {item['id'].shown}")
        like = replace(self._blank(trigger), slot=listing.id, confirmations=shape.confirmations)
        if where and any(path[0] == "events" for path in where.paths):
            return ListedEvent(listing.id, mention.subscriptions(replace(like, where=where.only_about("event"))), where)
        return ListedEvent(listing.id, mention.subscriptions(replace(like, where=where)))

    def read_throttle(self, node: Node) -> None:
        """Call it once `roots` is set, because the throttle's key reads them."""
        if not node.given:
            return
        with node.checking():
            shape = shapes.ThrottleShape.at(node)
            key = optional_value(node["key"], about_event(self.catalog.scope, "trigger", **self.roots))
            if key and key.is_constant:
                node["key"].warn("is the same for every event; an expression is written ${{ ... }}")
            if node["threshold"].given:
                threshold = shapes.LimitShape.at(node["threshold"])
                self.throttle = Throttle(threshold.count, threshold.window, shape.cooldown, key)

    def _blank(self, trigger: type[Trigger]) -> Subscription:
        purpose = Purpose.OPERATOR if trigger.stateful else Purpose.DIRECT
        return Subscription(purpose, self.workflow, "", (), kind=trigger.key)


def _composite_roots(listed: dict[str, Watched], together: bool) -> dict[str, Type]:
    types = {key: event_type(mention.events) for key, mention in listed.items()}
    known = all(mention.events for mention in listed.values())
    every = [event for mention in listed.values() for event in mention.events or ()]
    return {
        "trigger": event_type(every if known else None, phase=TEXT),
        "events": Record({key: type_ if together else Nullable(type_) for key, type_ in types.items()}),
    }
