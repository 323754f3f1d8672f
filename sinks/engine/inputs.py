"""What a step's expressions read, and the checks that every kind makes on them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import UNSET

from rflow.errors import PermanentError
from rflow.expr import Expression, render
from rflow.expr.errors import shorten
from rflow.schemas.masking.sealing import is_lost
from rflow.schemas.project.steps import ITEM_ROOTS, Step
from rflow.sinks.engine.progress import NO_SEALED_STEPS, JournalEntry

Context = Mapping[str, Any]
Inputs = dict[str, Any]

_POLL_OUTPUT = ("trigger", "args", "output")


@lru_cache(8192)
def paths_under(root: str, step: Step) -> tuple[tuple[str, ...], ...]:
    """What the step reads of a root."""
    return tuple(path[1:] for expression in expressions_of(step) for path in expression.paths if path[0] == root)


def expressions_of(step: Step) -> Iterator[Expression]:
    yield from step.action.expressions()
    if step.condition is not None:
        yield step.condition
    if step.for_each is not None:
        yield step.for_each


def is_output_read(step: Step, readers: Iterable[Step]) -> bool:
    wanted = (step.label.rpartition("/")[2], "output")
    return any(path[:2] == wanted[: len(path)] for reader in readers for path in paths_under("steps", reader))


def passes(step: Step, entry: JournalEntry, context: Context) -> bool:
    """An `if` that reads `item` or `index` is judged for each item, and any other for the whole step."""
    if step.condition is None:
        return True
    if any(path[0] in ITEM_ROOTS for path in step.condition.paths) == (entry.index is UNSET):
        return True
    check_not_lost([step.condition], context)
    return bool(step.condition.evaluate(context))


def check_not_lost(expressions: Iterable[Expression], context: Context) -> None:
    """Refuses to compute with a mask in place of the text that it stands for."""
    for expression in expressions:
        for path in filter(may_be_sealed, expression.paths):
            if not (path[0] == "steps" and context.get(NO_SEALED_STEPS)) and is_lost(context.get(path[0]), path[1:]):
                raise PermanentError(
                    f"`{'.'.join(map(str, path))}` held a secret that has since changed or left the project. "
                    "Put it back under `secrets`, with any name, reload and use `rflow runs retry`"
                )


def may_be_sealed(path: tuple[str, ...]) -> bool:
    """Whether it reads a step's output, an item, the state or a poll's output."""
    return path[0] in ("steps", "item", "state") or path[:3] == _POLL_OUTPUT[: len(path)]


def quoted(value: Any) -> str:
    """A value as an error message shows it."""
    return repr(shorten(render(value), 300))
