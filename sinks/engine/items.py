"""A step that has `for_each`: its items, and how their results make the step's. No I/O.

- The list is evaluated once, when the step begins. Its items are taken in order, one at a time.
- Each item has a journal entry of its own, `STEP#INDEX`, so its effect has its own idempotency key and payment.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from rflow.errors import PermanentError
from rflow.schemas.exact_json import check_storable
from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.masking.sealing import seal
from rflow.schemas.project.steps import MOST_ITEMS, Step
from rflow.sinks.engine.inputs import Context, check_not_lost, quoted
from rflow.sinks.engine.progress import JournalEntry, StepStatus, blank_entry, true_output


class StepItem(Struct, frozen=True):
    index: int
    item: Any  # with its secrets masked
    sealed_item: Any = None


def items_of(step: Step, context: Context, redactor: Redactor) -> list[StepItem]:
    assert step.for_each, "only a step with `for_each` has items"
    check_not_lost([step.for_each], context)
    values = step.for_each.evaluate(context)
    if not isinstance(values, list | tuple):
        raise PermanentError(f"`for_each` must be a list, not {quoted(values)}")
    if len(values) > MOST_ITEMS:
        raise PermanentError(f"`for_each` has {len(values):,} items, and the limit is {MOST_ITEMS:,}")
    check_storable(values)
    return [StepItem(index, *seal(redactor, value)) for index, value in enumerate(values)]


def item_entry(step: Step, item: StepItem, now: datetime) -> JournalEntry:
    sealed = UNSET if item.sealed_item is None else item.sealed_item
    label = f"{step.label}#{item.index}"
    return replace(blank_entry(step, now), id=label, index=item.index, item=item.item, sealed_item=sealed)


def concluded(step: JournalEntry, items: Sequence[JournalEntry], redactor: Redactor, now: datetime) -> JournalEntry:
    """The step's entry once its items have ended, or one has stopped it. Its output has theirs, in order."""
    output, sealed = seal(redactor, [true_output(item, redactor) for item in items if not item.stops_run])
    failed = [item for item in items if item.status is StepStatus.FAILED]
    error = f"item {failed[0].index}: {failed[0].error}" if failed else None
    return replace(
        step,
        status=StepStatus.FAILED if failed else StepStatus.SUCCEEDED,
        output=output,
        sealed=UNSET if sealed is None else sealed,
        error=f"{error} ({len(failed):,} items failed in all)" if len(failed) > 1 else error,
        finished_at=now,
    )
