"""How a step sends a message to one channel or several.

If an attempt reaches only some of them, each of those gets a journal entry of its own, `STEP to CHANNEL`. Later
attempts leave them out, also after a restart or `rflow runs retry`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from rflow.errors import PermanentError, TransientError
from rflow.expr import Expression, render
from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.project.channels import Message, MessagePart
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.step_kind import StepPlace
from rflow.sinks.channels.delivery.failures import MessageQueued, NotDelivered
from rflow.sinks.engine.action import Attempt, Done, Sleep
from rflow.sinks.engine.inputs import Context, may_be_sealed
from rflow.sinks.engine.progress import JournalEntry, StepStatus
from rflow.sinks.engine.retries import Busy, backoff_seconds

if TYPE_CHECKING:
    from rflow.sinks.engine.effects import Effects


def read_channels(node: Node, place: StepPlace) -> tuple[str, ...]:
    if node.given and not node.each():
        node.mistake("needs at least one channel, and is empty")
    names = [item.attempt(partial(item.choice, "channel", place.catalog.channels)) for item in node.each()]
    return tuple(dict.fromkeys(map(needed, names or [None])))


def parts_of(message: Expression, context: Context, redactor: Redactor) -> tuple[MessagePart, ...]:
    """People read a message, so a secret that came back in an output is masked.

    A value is trusted only if its text stands in the project file, as with `constants.teams[trigger.network]`.
    """

    def of_value(part: Expression) -> MessagePart:
        text = render(part.evaluate(context))
        if any(map(may_be_sealed, part.paths)):
            text = redactor.text(text)
        return MessagePart(text, trusted=part.is_constant or part.term.fixed)

    return tuple(MessagePart(part, trusted=True) if isinstance(part, str) else of_value(part) for part in message.parts)


async def send(attempt: Attempt, channels: Sequence[str], message: Message, effects: "Effects") -> Done | Sleep:
    """Makes one attempt. `Sleep` means that the message waits its turn behind others."""
    from rflow.sinks.channels.delivery.backlog import wake_backlog
    from rflow.sinks.channels.sending import Delivery

    reached = _reached(attempt, message)
    delivery = Delivery(
        message,
        age=attempt.run.sequence,
        first_tried_at=attempt.entry.started_at.timestamp(),
        reached=dict(reached),
        timeout_seconds=attempt.timeout_seconds,
        # Waiting for one channel would put off the record that the others have the message.
        patient=len(channels) == 1 or bool(reached) or attempt.elapsed_seconds() > 1,
        is_last_attempt=backoff_seconds(attempt.step, attempt.entry.attempts + 1, TransientError()) is None,
        wake=partial(wake_backlog, effects.database),
    )
    try:
        await effects.channels.deliver(channels, delivery)
    except (NotDelivered, PermanentError) as error:
        for name in sorted(delivery.reached.keys() - reached.keys()):
            _record_reached(attempt, f"{message.step} to {name}", delivery.reached[name])
        # A step with its own `retry` expects to fail after so many attempts, even if others probe the channel.
        if isinstance(error, MessageQueued) and not (error.cause and attempt.step.retry):
            return Sleep(error.seconds, error.cause)
        if delivery.is_last_attempt:
            effects.channels.give_up(delivery)
        if isinstance(error, NotDelivered):
            follows_own_backoff = isinstance(error, MessageQueued) and not error.paused
            raise Busy(str(error), 0 if follows_own_backoff else error.seconds) from None
        raise
    return Done()


def _reached(attempt: Attempt, message: Message) -> dict[str, bool]:
    prefix = f"{message.step} to "
    entries = (entry for entry in attempt.run.steps if entry.id.startswith(prefix))
    return {entry.id.removeprefix(prefix): entry.status is StepStatus.SUCCEEDED for entry in entries}


def _record_reached(attempt: Attempt, label: str, itself: bool) -> None:
    """The entry is saved together with the attempt's outcome. `skipped` means that a fallback took the message."""
    entry = JournalEntry(
        id=label,
        kind=attempt.entry.kind,
        status=StepStatus.SUCCEEDED if itself else StepStatus.SKIPPED,
        attempts=attempt.entry.attempts + 1,
        started_at=attempt.entry.started_at,
        finished_at=datetime.now(UTC),
    )
    attempt.run.record(entry)
