"""One list of steps. Each step sees the outputs of those before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rflow.expr import ANY, NUMBER, TEXT, Expression, ListOf, Nullable, Record, Scope, Type, ValueKind
from rflow.expr.types import element_of
from rflow.schemas.project.loader import values
from rflow.schemas.project.loader import workflow_shapes as shapes
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import loosened, optional_condition, optional_value, without_secrets
from rflow.schemas.project.loader.sections import only_key, parsed, stored_id
from rflow.schemas.project.loader.step_kind import StepPlace
from rflow.schemas.project.steps import ITEM_ROOTS, MOST_ITEMS, Retry, Step
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.project.workflows import Handler

MAX_STEPS = 1000


@dataclass
class StepReader:
    workflow: str
    catalog: Catalog
    trigger_subscriptions: Sequence[Subscription] | None  # None: the trigger has a mistake
    earlier: Sequence[Step]  # of the workflow's other lists
    roots: Mapping[str, Type]
    visible: dict[str, Type]  # `steps`, which grows as they are read
    ids: set[str] = field(default_factory=set)

    def read(self, node: Node, handler: Handler) -> tuple[Step, ...]:
        if node.given and not isinstance(node.children, list):
            raise node.refuse(f"must be a list of steps, each starting with `- `, not {node.shown}")
        if len(node.each()) > MAX_STEPS:
            raise node.refuse(f"is over the limit of {MAX_STEPS:,} steps")
        items = enumerate(node.each())
        steps = [item.attempt(partial(self._step, item, handler, index)) for index, item in items]
        return tuple(step for step in steps if step)

    def _label(self, node: Node, step_id: str, handler: Handler) -> str:
        """An id may be used again in another list. The list's name is put before it where the two would clash.

        They clash in `on_failure`, which shares its run's journal, and in a wait, whose label names its cursor.
        """
        if step_id in self.ids:
            node["id"].mistake(f"another step of this list has the id {node['id'].shown}")
        self.ids.add(step_id)
        recurs = any(step.label == step_id for step in self.earlier)
        if recurs and (handler is Handler.ON_FAILURE or self._waits(node)):
            return f"{handler}/{step_id}"
        return step_id

    def _waits(self, node: Node) -> bool:
        return any(node[key].given and kind.action.waits for key, kind in self.catalog.kinds.steps.items())

    def _step(self, node: Node, handler: Handler, index: int) -> Step:
        shape = self.catalog.kinds.steps.model.at(node)
        label = self._label(node, stored_id(node["id"], shape.id), handler) if shape.id else f"{handler}[{index}]"
        hints = {**self.catalog.scope.hints, **dict.fromkeys(ITEM_ROOTS, "it is for a step that has `for_each`")}
        scope = replace(self.catalog.scope, roots={**self.roots, "steps": Record(dict(self.visible))}, hints=hints)
        items = _items(node, scope)
        if node["for_each"].given:
            scope = replace(
                scope, roots={**scope.roots, "item": element_of(items.type) if items else ANY, "index": NUMBER}
            )
        condition = optional_condition(node, "if", scope)
        retry = node.attempt(lambda: _retry(node["retry"])) if node["retry"].given else None
        place = StepPlace(self.workflow, handler, label, scope, self.catalog, self.trigger_subscriptions, shape.timeout)
        kind = node.attempt(lambda: self.catalog.kinds.steps.kind_at(node))
        action = node.attempt(lambda: needed(kind).action.load(node[needed(kind).key], place))
        if shape.id:
            output = action.output_type if action else ANY
            if node["for_each"].given:
                output = ListOf(Nullable(output) if shape.continue_on_error or node["if"].given else output)
            result = Record(
                {"output": Nullable(output) if shape.continue_on_error else output, "error": Nullable(TEXT)}
            )
            self.visible[shape.id] = loosened(result) if node["if"].given else result
        # A step that waits takes `timeout` as the length of its wait, so it has none for an attempt.
        timeout_seconds = None if needed(action).waits else shape.timeout
        return Step(
            label, needed(kind).key, needed(action), condition, retry, timeout_seconds, items, shape.continue_on_error
        )


def _items(step: Node, scope: Scope) -> Expression | None:
    node = step["for_each"]
    if "for_each" in step.entries() and not node.given:
        node.mistake("is empty; give a list, or remove the key")
    items = optional_value(node, without_secrets(scope), ValueKind.LIST)
    if items and items.is_constant and (count := len(items.evaluate({}))) > MOST_ITEMS:
        node.mistake(f"has {count:,} items, and the limit is {MOST_ITEMS:,}")
    return items


def _retry(node: Node) -> Retry:
    if node.item.value is False:
        return Retry(1)
    if not node.is_mapping:
        return Retry(1 + parsed(node, partial(values.integer, highest=1_000_000)))
    shape = shapes.RetryShape.at(node)
    only_key(node, "a retry", ("attempts", "max_attempts"))
    longest = max(shape.backoff, Retry.max_backoff_seconds) if shape.max_backoff is None else shape.max_backoff
    if longest < shape.backoff and node["backoff"].given:
        node["max_backoff"].mistake(f"{node['max_backoff'].shown} is shorter than backoff")
    return Retry(needed(shape.attempts or shape.max_attempts), min(shape.backoff, longest), longest)
