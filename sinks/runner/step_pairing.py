"""Finds, for the steps of an earlier definition, the steps that they have become. It is pure.

A step without an id is known in the journal by its place, such as `steps[1]`, which an edit may change. Steps are
paired by id, then by being written alike, and then if each is the only one of its kind that is left on its side. A
pairing that is less sure than that is not made, and a run that depends on it is refused.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rflow.errors import UserError
from rflow.schemas import exact_json
from rflow.schemas.project.workflows import Handler, Workflow

REMOVED = " (removed)"  # follows the label of a finished step that today's definition lacks


@dataclass(frozen=True, eq=False)
class WrittenStep:
    handler: Handler
    labels: tuple[str, ...]  # the loader may have put the list's name before an id, so an earlier step has two
    id: str | None
    kind: str
    body: dict[str, Any]  # without the keys that do not change what it does


@dataclass(frozen=True)
class Pairing:
    """For the runs of one list of steps, together with `on_failure`."""

    pairs: Sequence[tuple[WrittenStep, WrittenStep]]
    gone: Sequence[WrittenStep]
    added: Sequence[WrittenStep]

    def relabel(self, finished: Mapping[str, str], fixed: Mapping[str, str]) -> dict[str, str]:
        """Returns today's label for each finished step. `finished` has their kinds, by label.

        `fixed` has the labels that must not change, since something outside the journal has them. It says what each
        of those steps has done.
        """
        today = {label: new.labels[0] for old, new in self.pairs for label in old.labels}
        for label, deed in sorted(fixed.items()):
            if today.get(label) != label:
                raise UserError(f"its step {label} has {deed}, and has since been moved, renamed or removed")
        for label in finished:  # the record of a channel that has the message, `STEP to CHANNEL`, follows its step
            step, space, rest = label.partition(" ")
            if step in today and not label.endswith(REMOVED):
                today[label] = today[step] + space + rest
        # An item that has ended may still be in the journal, and so may the record of the channels that it has reached.
        today |= {label: label for label in finished if label.partition("#")[0] in fixed}
        for label, kind in finished.items():
            if label not in today and any(step.kind == kind for step in self.added):
                raise UserError(
                    f"its step {label} has finished, and more than one edit hides which of today's {kind} steps that "
                    "is. Leave that step as it was"
                )
        return {label: today.get(label, label.removesuffix(REMOVED) + REMOVED) for label in finished}

    def step_names(self, earlier: Mapping[str, str], version: str) -> dict[str, str]:
        """What each step's idempotency key is made from. A moved step keeps its key, and a new one shares none."""
        names = {step.labels[0]: f"{step.labels[0]}@{version}" for step in self.added}
        for old, new in self.pairs:
            label = new.labels[0] if new.labels[0] in old.labels else old.labels[0]
            names[new.labels[0]] = earlier.get(label, label)
        return names


def pair_steps(earlier_definition: str, workflow: Workflow, handler: Handler, kinds: Collection[str]) -> Pairing:
    """The earlier definition is read as it was written, since it may no longer fit the project."""
    if handler not in workflow.handlers:
        raise UserError(f"{workflow.name} no longer has `{handler}`")
    gone = _written(earlier_definition, handler, kinds)
    lists = dict.fromkeys((handler, Handler.ON_FAILURE))
    labels = [step.label for each in lists for step in workflow.handlers.get(each, ())]
    added = [
        WrittenStep(step.handler, (label,), step.id, step.kind, step.body)
        for step, label in zip(_written(workflow.definition, handler, kinds), labels, strict=True)
    ]
    pairs: list[tuple[WrittenStep, WrittenStep]] = []

    def pair(is_same: Callable[[WrittenStep, WrittenStep], bool]) -> None:
        for old in list(gone):
            if new := next((step for step in _of_same_kind(old, added) if is_same(old, step)), None):
                pairs.append((old, new))
                gone.remove(old)
                added.remove(new)

    pair(lambda old, new: old.id is not None and old.id == new.id)
    pair(lambda old, new: old.body == new.body)
    pair(lambda old, new: len(_of_same_kind(old, gone)) == len(_of_same_kind(new, added)) == 1)
    return Pairing(pairs, gone, added)


def _of_same_kind(step: WrittenStep, others: Sequence[WrittenStep]) -> list[WrittenStep]:
    """A step that has gained or lost `for_each` is another step, since its payments would have other labels."""
    alike = (other for other in others if (other.handler, other.kind) == (step.handler, step.kind))
    return [other for other in alike if (other.body.get("for_each") is None) == (step.body.get("for_each") is None)]


def _written(definition: str, handler: Handler, kinds: Collection[str]) -> list[WrittenStep]:
    document = exact_json.loads(definition)
    steps: list[WrittenStep] = []
    for each in dict.fromkeys((handler, Handler.ON_FAILURE)):
        for index, item in enumerate(document.get(each.value) or ()):
            step_id = None if item.get("id") is None else str(item["id"])
            labels: tuple[str, ...] = (f"{each}[{index}]",)
            if step_id is not None:
                is_taken = any(step.id == step_id for step in steps)
                labels = (f"{each}/{step_id}",) if is_taken else (step_id, f"{each}/{step_id}")
            kind = next((key for key in item if key in kinds and item[key] is not None), "")
            body = {
                key: value for key, value in item.items() if key not in ("id", "retry", "timeout", "continue_on_error")
            }
            steps.append(WrittenStep(each, labels, step_id, kind, body))
    return steps
