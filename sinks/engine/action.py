"""The interface of a kind of step.

- `render` and `execute` do no I/O themselves. Whatever reaches the outside is an effect, handed to `Attempt.perform`.
  A real run calls the effect and a rehearsal does not, and all other code is the same in both.
- An attempt may be repeated after a crash, so an effect must be safe to repeat. `Attempt.idempotency_key` helps.
- An attempt fails by raising: `TransientError` if another attempt may succeed, else `PermanentError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from rflow.errors import TransientError
from rflow.expr import Expression
from rflow.runtime.tasks import within
from rflow.schemas.keys import idempotency_key
from rflow.schemas.project import Project
from rflow.schemas.project.steps import ActionSpec, Retry, Step
from rflow.schemas.project.workflows import Workflow
from rflow.sinks.engine.inputs import Context, Inputs
from rflow.sinks.engine.progress import JournalEntry, Run

if TYPE_CHECKING:
    from rflow.sinks.engine.effects import Effects

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class StateWrite:
    key: str
    value: Any
    ttl_seconds: float | None = None
    keeps_expiry: bool = False  # a key that already expires keeps its time


@dataclass(frozen=True, slots=True)
class Done:
    output: Any = None
    state: Sequence[StateWrite] = ()  # stored with the journal entry; needs `writes_state`


@dataclass(frozen=True, slots=True)
class Sleep:
    """The step is executed again after this long. It uses up no attempt."""

    seconds: float
    reason: str | None = None  # a failure that it is waiting out, which is shown as the step's error


@dataclass(frozen=True, slots=True)
class Park:
    """The run waits, with no timer, until whoever serves `awaits` ends the step's journal entry."""

    awaits: str


StepResult = Done | Sleep | Park
Effect = Callable[["Effects"], Awaitable[StepResult]]
Offline = Callable[[], StepResult]


class StepAction(ActionSpec):
    """A step's checked keys, and what it does with them."""

    default_retry: ClassVar[Retry] = Retry(attempts=70, max_backoff_seconds=10)  # about ten minutes
    default_timeout_seconds: ClassVar[float] = 30.0
    has_effect: ClassVar[bool] = True  # False: it never calls `Attempt.perform`
    has_output: ClassVar[bool] = True  # False: a rehearsal needs no stand-in for it

    @abstractmethod
    def render(self, project: Project, context: Context) -> Inputs:
        """Evaluates its expressions and checks the values. `test` and `replay` show the result."""

    @abstractmethod
    async def execute(self, attempt: "Attempt", inputs: Inputs) -> StepResult:
        """Makes one attempt with what `render` returned."""

    async def prepare(self, attempt: "Attempt", effects: "Effects") -> StepResult | None:
        """Called before `render`, in real runs only. A result ends the attempt with no expression evaluated."""
        return None

    async def has_begun(self, attempt: "Attempt", effects: "Effects") -> bool:
        """Whether the step had passed its `if` before a retry or a restore took its entry. It is then not skipped."""
        return False

    def state_keys(self, context: Context) -> list[str]:
        """The keys of `state` that `render` reads, besides those that its expressions name."""
        return []

    def computed_expressions(self) -> Iterable[Expression]:
        """The expressions that must not be evaluated with a mask in place of a secret."""
        return self.expressions()

    def describe(self, project: Project, context: Context, inputs: Inputs) -> dict[str, Any]:
        """What the step does or awaits, as a few named values. The journal keeps them, and a run's page shows them.

        A value that may have been computed from a secret must go through `details.unless_secret`.
        """
        return {}

    def messages(self, inputs: Inputs) -> list[str]:
        """What it says to people, which a fixture can expect under `messages`."""
        return []


def action_of(step: Step) -> StepAction:
    return cast(StepAction, step.action)


@dataclass
class Attempt(ABC):
    """One attempt at one journal entry. The runner and the rehearsal each have their own subclass."""

    project: Project
    workflow: Workflow
    run: Run
    step: Step
    entry: JournalEntry

    @abstractmethod
    async def perform(self, effect: Effect, offline: Offline | None = None) -> StepResult:
        """Calls the effect. A rehearsal returns the step's stand-in instead, or in `rflow test` calls `offline`."""

    @abstractmethod
    def elapsed_seconds(self) -> float:
        """The time since the step's first attempt began. It is infinite in a rehearsal, which never sleeps."""

    @property
    def label(self) -> str:
        """The journal entry's id, which is unique in the run. Effects are keyed by it."""
        return self.entry.id

    @property
    def lasting_label(self) -> str:
        """As `label`, but a retry with today's definition neither changes it nor gives it to another step."""
        name = (self.run.step_names or {}).get(self.step.label, self.step.label)
        return name + self.label.removeprefix(self.step.label)

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this entry."""
        return idempotency_key(self.project.name, self.run.key, self.lasting_label)

    @property
    def timeout_seconds(self) -> float:
        return self.step.timeout_seconds or action_of(self.step).default_timeout_seconds

    async def in_time(self, work: Awaitable[T]) -> T:
        """Applies the step's timeout to part of an effect."""
        try:
            return await within(self.timeout_seconds, work)
        except TimeoutError:
            raise TransientError(f"the attempt did not finish within {self.timeout_seconds:g}s") from None
