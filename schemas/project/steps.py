"""A checked step: what it does, and when and how often it is tried.

The kinds are in `sinks/steps`. Queries, reads, payments and waits are described here because other parts use them too:
the polling triggers, the payment holds and the matching of awaited events.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from rflow.abi import Function
from rflow.expr import ANY, Expression, Type
from rflow.schemas.project.subscriptions import Subscription

if TYPE_CHECKING:
    from rflow.schemas.project.loader.nodes import Node
    from rflow.schemas.project.loader.step_kind import StepPlace

MOST_ITEMS = 10_000  # of a `for_each`
ITEM_ROOTS = ("item", "index")


@dataclass(frozen=True)
class Query:
    sql: str
    args: Expression | None = None  # a list
    as_rows: bool = False  # the output is the list of rows, even if there is one or none


@dataclass(frozen=True)
class Call:
    """A function of one of the project's contracts or, with no contract, one given by its signature."""

    contract: str
    function: Function
    args: Expression | None = None  # a list


@dataclass(frozen=True)
class Read:
    network: Expression
    call: Call
    address: Expression | None = None  # None: the contract's one address on that network
    at_trigger: bool = False  # in the trigger's block, and not at the head


@dataclass(frozen=True)
class ReadBalance:
    network: Expression
    address: Expression
    at_trigger: bool = False


@dataclass(frozen=True)
class SendTransaction:
    network: Expression
    signer: str
    call: Call | None = None
    to: Expression | None = None  # None: the contract's one address on that network
    value: Expression | None = None
    wait_for: Literal["submitted", "mined", "confirmed"] = "mined"
    max_age_seconds: float | None = None


@dataclass(frozen=True)
class WaitFor:
    subscriptions: tuple[Subscription, ...]  # one for each network
    where: Expression | None = None  # set in place of the subscriptions' filter when it reads the run
    timeout_seconds: float | None = None  # in block time


class ActionSpec(ABC):
    """What a step does, as far as the loader and the stream processors need to know.

    Each kind of step is a frozen dataclass that extends this through `sinks.engine.action.StepAction`.
    """

    pays: ClassVar[bool] = False  # it signs a transaction, which `payment` describes
    waits: ClassVar[bool] = False  # it parks for the event that `wait` describes, and that event is its output
    writes_state: ClassVar[bool] = False  # it runs under the lock on `state`
    guards: ClassVar[bool] = False  # it exists to keep later steps from running, so it counts among a payment's terms

    @classmethod
    @abstractmethod
    def load(cls, node: "Node", place: "StepPlace") -> "ActionSpec":
        """Checks the value under the kind's key, and reports each mistake on its node."""

    @property
    def output_type(self) -> Type:
        """The type that later steps' uses of `steps.ID.output` are checked against."""
        return ANY

    @property
    def payment(self) -> SendTransaction | None:
        return None

    @property
    def wait(self) -> WaitFor | None:
        return None

    @property
    def query(self) -> Query | None:
        """The SQL that it runs, so that the loader can check the tables' names."""
        return None

    def with_subscriptions(self, subscriptions: tuple[Subscription, ...]) -> Self:
        """A copy whose `wait` listens to these subscriptions. A replay uses it to narrow their blocks."""
        return self

    def expressions(self) -> Iterator[Expression]:
        """Every expression that it evaluates. A kind that keeps some inside another container overrides this."""
        for value in vars(self).values():
            if isinstance(value, Expression):
                yield value
            elif isinstance(value, Call) and value.args is not None:
                yield value.args


@dataclass(frozen=True)
class Retry:
    attempts: int  # the first one included
    backoff_seconds: float = 1.0  # doubles after each attempt
    max_backoff_seconds: float = 60.0


@dataclass(frozen=True)
class Step:
    label: str  # its `id`, `on_failure/<id>` or its place, such as `steps[0]`; unique in a run
    kind: str  # the key that names its kind in the project file and in the journal
    action: ActionSpec
    condition: Expression | None = None
    retry: Retry | None = None  # None: the action's own default
    timeout_seconds: float | None = None  # of one attempt
    for_each: Expression | None = None  # a list
    continue_on_error: bool = False
