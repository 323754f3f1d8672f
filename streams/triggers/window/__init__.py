"""The `window` trigger: an alarm for each key, which is on while a condition on its recent logs holds."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from rflow.expr import ANY, NULL, NUMBER, TEXT, Expression, Nullable, Record, Scope, Type, ValueKind
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import compiled, optional_condition, optional_value
from rflow.schemas.project.loader.sections import Apart, Section, named, only_key, optional, required
from rflow.schemas.project.loader.triggers import TriggerKind, TriggerReader
from rflow.schemas.project.loader.values import Count, Duration
from rflow.schemas.project.loader.workflow_shapes import Condition, WatchingShape
from rflow.schemas.project.workflows import Workflow, expression_digest
from rflow.schemas.records import Event
from rflow.streams.operators.alarms import AlarmTrigger
from rflow.streams.operators.triggers import Explanation, Narrator, Operator, Tables, describe_events
from rflow.streams.triggers.window.operator import WindowOperator, WindowRules
from rflow.streams.triggers.window.totals import Aggregate, KeyWindow

OWN_NAMES = ("count", "key")


class ValueShape(Section):
    sum: Apart[str | int] = optional("The exact sum of this expression over the logs.")
    min: Apart[str | int] = optional("Its lowest value.")
    max: Apart[str | int] = optional("Its highest value.")
    first: Apart[Any] = optional("Its value for the oldest log.")
    last: Apart[Any] = optional("Its value for the newest log.")
    distinct: Apart[Any] = optional("How many different values it has.")


class WindowShape(WatchingShape):
    over: Duration | None = optional("The window's length in block time, such as 1h.")
    blocks: Count | None = optional("The window's length in blocks, in place of `over`.")
    values: Apart[dict[str, ValueShape]] = optional("What to compute over each key's logs, as window.NAME.")
    condition: Apart[Condition] = required("When a key's alarm is on: one whole ${{ }} over `window`.")


@dataclass(frozen=True)
class WindowTrigger(AlarmTrigger):
    key = "window"

    rules: WindowRules

    def operator(self, workflow: Workflow, tables: Tables, narrator: Narrator | None) -> Operator:
        return WindowOperator(workflow, self.rules, tables, narrator)

    def describe(self) -> str:
        span = f"{self.rules.span} {'blocks' if self.rules.in_blocks else 's'}"
        return f"window of {span} over {describe_events(self.subscriptions)}"

    def firing_terms(self) -> list[object]:
        rules = self.rules
        values = [[each.name, each.function, expression_digest(each.expression)] for each in rules.aggregates]
        return [rules.span, rules.in_blocks, expression_digest(self.key_of), values, expression_digest(rules.condition)]

    def longest_hold_seconds(self) -> float:
        return 0 if self.rules.in_blocks else self.rules.span

    def example_context(self, event: Event) -> dict[str, Any]:
        """A window that holds this log alone."""
        key, values = self.rules.measure(event)
        window = KeyWindow(key, self.rules.aggregates)
        window.add((values, event["network"], (0, 0, 0)))
        return {"window": window.values()}

    def explain_unused(self) -> Explanation:
        return Explanation("counted", "it entered its key's window, and did not turn the condition true")


def _read(node: Node, reader: TriggerReader) -> WindowTrigger:
    reader.roots = {"trigger": ANY, "window": ANY}
    shape = WindowShape.at(node)
    subscriptions, event, scope = reader.watched_event(node, WindowTrigger)
    key = optional_value(node["key"], scope)
    values = named(node["values"], "value")
    aggregates = {name: child.attempt(partial(_aggregate, name, child, scope)) for name, child in values.items()}
    own = {"count": NUMBER, "key": key.type if key else ANY if node["key"].given else NULL}
    window = Record({name: _type_of(each) for name, each in aggregates.items()} | own)
    reader.roots = {"trigger": Record({**needed(event.fields), "phase": TEXT}), "window": window}
    with_window = reader.about_watched(event, window=window)
    condition = optional_condition(node, "condition", with_window) if node["condition"].given else None
    in_blocks = only_key(node, "a window", ("over", "blocks")) == "blocks"
    if in_blocks and len(subscriptions or ()) > 1:
        node["blocks"].mistake("counts the blocks of one network; use `over` for several")
    if not node["blocks" if in_blocks else "over"].given:
        node.mistake("needs a length, as in `over: 1h`")
    span = math.ceil(needed(shape.blocks if in_blocks else shape.over))
    rules = WindowRules(span, in_blocks, key, tuple(map(needed, aggregates.values())), needed(condition))
    return WindowTrigger(needed(subscriptions), key, rules)


def _aggregate(name: str, node: Node, scope: Scope) -> Aggregate:
    ValueShape.at(node)
    if name in OWN_NAMES:
        node.mistake(f"`window.{name}` is always there; choose another name")
    function = only_key(node, "a value", tuple(ValueShape.keys))
    if not node[function].given:
        raise node[function].refuse("needs an expression, such as ${{ event.args.value }}")
    kinds = (ValueKind.NUMBER,) if function in ("sum", "min", "max") else ()
    expression: Expression = compiled(node[function], scope, *kinds)
    if expression.is_constant and expression.type.family is ValueKind.TEXT:
        node[function].warn("is the same for every log; an expression is written ${{ ... }}")
    return Aggregate(name, function, expression)


def _type_of(aggregate: Aggregate | None) -> Type:
    """All but `sum` and `distinct` are null in an empty window, which `on_recover` may see."""
    if aggregate is None:
        return ANY
    if aggregate.function in ("sum", "distinct"):
        return NUMBER
    return Nullable(NUMBER if aggregate.function in ("min", "max") else aggregate.expression.type)


KIND = TriggerKind(
    WindowTrigger.key,
    "Fires when a key's recent logs meet a condition.",
    WindowShape,
    trigger=WindowTrigger,
    read=_read,
)
