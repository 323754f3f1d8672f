"""Makes one attempt at a step or an item, and says what its journal entry becomes.

- An `if` is judged once: what has an entry has passed it.
- The entry is committed before the first attempt wherever a crash could otherwise change `now` or the `if`.
- A step that has a payment only follows it: its expressions are not evaluated again, and only the chain can fail it.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from rflow.clients.lists import refresh
from rflow.clients.postgres import Connection, DatabaseUnavailable
from rflow.errors import PermanentError, RflowError
from rflow.schemas.masking.sealing import seal
from rflow.schemas.project.address_book import TOKENS
from rflow.schemas.project.steps import Step
from rflow.schemas.project.workflows import Workflow
from rflow.sinks.engine.action import Attempt, Done, Effect, Offline, Park, Sleep, StateWrite, StepResult, action_of
from rflow.sinks.engine.details import as_stored
from rflow.sinks.engine.effects import Effects
from rflow.sinks.engine.inputs import Context, Inputs, check_not_lost, passes, paths_under
from rflow.sinks.engine.progress import JournalEntry, Run, StepStatus, context_of
from rflow.sinks.engine.retries import backoff_seconds
from rflow.sinks.payments.errors import Deferred, DidNotPay
from rflow.sinks.runner.signed import has_signed, may_have_paid
from rflow.sinks.runner.state import read_state
from rflow.sinks.runner.token_lookups import TokenLookups

log = logging.getLogger("rflow")

OUTAGE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class StepOutcome:
    entry: JournalEntry
    sleep_seconds: float | None = None
    awaits: str | None = None
    asleep: bool = False  # the step chose to wait, so this is not a retry
    state: Sequence[StateWrite] = ()


@dataclass
class _LiveAttempt(Attempt):
    effects: Effects

    async def make(self, context: Context) -> StepResult:
        action = action_of(self.step)
        if result := await action.prepare(self, self.effects):
            if self.entry.details is UNSET:
                with suppress(RflowError):  # it is rendered only to be described, so an error must not fail it
                    self._render(context)
            return result
        return await action.execute(self, self._render(context))

    def _render(self, context: Context) -> Inputs:
        """Evaluates the step's inputs, and notes in `entry` what the step does with them."""
        action = action_of(self.step)
        check_not_lost(action.computed_expressions(), context)
        inputs = action.render(self.project, context)
        details = as_stored(action.describe(self.project, context, inputs), self.project.redactor)
        self.entry = replace(self.entry, details=details or UNSET)
        return inputs

    async def perform(self, effect: Effect, offline: Offline | None = None) -> StepResult:
        return await effect(self.effects)

    def elapsed_seconds(self) -> float:
        return (datetime.now(UTC) - self.entry.started_at).total_seconds()


class Attempts:
    def __init__(self, run: Run, workflow: Workflow, effects: Effects) -> None:
        self._run = run
        self._workflow = workflow
        self._effects = effects
        self._redactor = effects.project.redactor

    async def context(self, step: Step, entry: JournalEntry, locked: Connection | None = None) -> Context:
        """`locked` is the transaction that holds the lock on `state`, for a step that writes it."""
        context = context_of(self._run, self._workflow, entry, {}, self._redactor)
        if locked:
            context["state"] = await read_state(locked, step, context, self._redactor)
        elif paths_under("state", step):
            async with self._effects.database.connection() as conn:
                context["state"] = await read_state(conn, step, context, self._redactor)
        if (lists := self._effects.project.lists) and (step.action.pays or paths_under("lists", step)):
            async with self._effects.database.connection() as conn:
                await refresh(conn, lists)
        if paths_under(TOKENS, step) and not locked:
            await self._effects.shared(TokenLookups).complete(step, context)
        return context

    async def make(self, step: Step, blank: JournalEntry, locked: Connection | None = None) -> StepOutcome:
        """`blank` is the entry to use if the journal has none with its id."""
        begun = self._run.entry(blank.id)
        entry = begun or blank
        context = await self.context(step, entry, locked)
        attempt = _LiveAttempt(self._effects.project, self._workflow, self._run, step, entry, self._effects)
        try:
            if not begun and not (await self._has_begun(attempt) or passes(step, entry, context)):
                return StepOutcome(replace(entry, status=StepStatus.SKIPPED, finished_at=entry.started_at))
            if not begun and _is_announced(step):
                return StepOutcome(entry)
            result = await attempt.make(context)
            return self._outcome(attempt.entry, result)
        except (DatabaseUnavailable, Deferred) as error:  # these use up none of the step's attempts
            return StepOutcome(replace(attempt.entry, error=self._redactor.text(str(error))), OUTAGE_SECONDS)
        except RflowError as error:
            return await self.after_error(step, attempt.entry, error)
        except Exception as bug:
            log.exception("the step %s of %s hit a bug", entry.id, self._run.key)
            return await self.after_error(step, attempt.entry, PermanentError(f"rflow hit a bug: {bug!r}"))

    async def after_error(self, step: Step, entry: JournalEntry, error: Exception) -> StepOutcome:
        """An error costs the step an attempt, unless its money may be on its way."""
        paying = step.action.pays and not isinstance(error, DidNotPay)
        message = self._redactor.text(str(error))
        entry = replace(entry, status=StepStatus.WAITING, output=None, sealed=UNSET, finished_at=None, error=message)
        if paying and await may_have_paid(self._effects.database, self._run.key, entry.id):
            return StepOutcome(entry, OUTAGE_SECONDS)
        entry = replace(entry, attempts=entry.attempts + 1)
        if (seconds := backoff_seconds(step, entry.attempts, error)) is not None:
            return StepOutcome(entry, seconds)
        return StepOutcome(replace(entry, status=StepStatus.FAILED, finished_at=datetime.now(UTC)))

    async def _has_begun(self, attempt: Attempt) -> bool:
        """A retried run has lost the entry of a payment or an approval, and its `if` must not skip that now."""
        if attempt.step.condition is None:
            return False
        if attempt.step.action.pays:
            return await has_signed(self._effects.database, self._run.key, attempt.label)
        return await action_of(attempt.step).has_begun(attempt, self._effects)

    def _outcome(self, entry: JournalEntry, result: StepResult) -> StepOutcome:
        match result:
            case Sleep(seconds, reason):
                return StepOutcome(replace(entry, error=reason and self._redactor.text(reason)), seconds, asleep=True)
            case Park(awaits):
                return StepOutcome(entry, awaits=awaits)
            case Done(output, state):
                masked, sealed = seal(self._redactor, output)
                ended = replace(_succeeded(entry, masked), sealed=UNSET if sealed is None else sealed)
                return StepOutcome(ended, state=state)


def _is_announced(step: Step) -> bool:
    """Whether its entry is committed before it reaches the outside."""
    if not action_of(step).has_effect:
        return False
    return step.action.pays or step.action.guards or bool(paths_under("now", step) or paths_under("state", step))


def _succeeded(entry: JournalEntry, output: Any) -> JournalEntry:
    ending = {"status": StepStatus.SUCCEEDED, "error": None, "finished_at": datetime.now(UTC)}
    return replace(entry, attempts=entry.attempts + 1, output=output, **ending)
