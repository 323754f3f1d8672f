"""A workflow's payment terms: which events it fires for, and which payments it then makes.

Terms are stored and compared across releases, so they name each thing that counts and hold nothing else. An edit to a
message, a retry or a depth leaves them as they are. They hold no secret.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from rflow.expr import Expression
from rflow.schemas import exact_json
from rflow.schemas.keys import digest
from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.project.lists import ListedAddresses
from rflow.schemas.project.steps import Step
from rflow.schemas.project.subscriptions import CallSource, Factory, Source, Subscription
from rflow.schemas.project.workflows import Handler, Workflow, expression_digest
from rflow.sinks.engine.inputs import expressions_of, paths_under


class Filter(Struct, frozen=True):
    """A `where` with the constants and lists that it read. One that holds a secret keeps only its digest."""

    digest: str
    source: str | bool | None = None
    known: dict[str, Any] = {}


class CallTerms(Struct, frozen=True):
    """What a trigger asks of a transaction, besides where it is sent."""

    senders: frozenset[str] | None  # those that are fixed; None: any address
    changing_senders: frozenset[str]  # the ids of factories, and of lists that change
    status: str
    internal: bool


class TriggerTerms(Struct, frozen=True, omit_defaults=True):
    """One event of one contract on one network, as a trigger asks for it."""

    slot: str | None
    network: str
    contract: str
    event: str
    declaration: str
    source: str
    addresses: frozenset[str] | None  # None: any address, or a factory's children
    factory: str | None  # the id of the factory, or of the list that changes
    phases: tuple[str, ...]
    start: int | None
    end: int | None
    where: Filter | None
    call: CallTerms | None = None

    @property
    def key(self) -> tuple[str | None, str, str, str]:
        return self.slot, self.network, self.contract, self.declaration


class Terms(Struct, frozen=True):
    """`Terms()` are those of a workflow that pays nothing, or that is not in the project."""

    payments: frozenset[str] = frozenset()
    firing: str = ""  # a digest of what decides on a firing besides the single events
    subscriptions: tuple[TriggerTerms, ...] = ()
    values: dict[str, str] = {}  # for each payment, a digest of the constants, lists and variables that decide on it

    @property
    def networks(self) -> set[str]:
        return {subscription.network for subscription in self.subscriptions}


def terms_of(workflow: Workflow, redactor: Redactor) -> Terms:
    if not workflow.pays:
        return Terms()
    subscriptions = (
        each for subscription in workflow.trigger_subscriptions for each in _subscriptions(subscription, redactor)
    )
    payments = payment_digests(workflow)
    values = {payments[deciding[0].label]: _values(deciding, redactor) for _, deciding in _payments(workflow)}
    return Terms(frozenset(values), _firing(workflow), tuple(subscriptions), values)


def payment_digests(workflow: Workflow) -> dict[str, str]:
    """By the step's label. A payment is its list, its own step, and the steps that decide on it, all as written."""
    definition = exact_json.loads(workflow.definition)
    digests = {}
    written = {
        step.label: _essence(step, item)
        for handler, steps in workflow.handlers.items()
        for step, item in zip(steps, definition[handler.value], strict=True)
    }
    copies: Counter[str] = Counter()
    for handler, deciding in _payments(workflow):
        payment = digest([handler.value, [written[one.label] for one in deciding]])
        copies[payment] += 1
        digests[deciding[0].label] = f"{payment}:{copies[payment]}"
    return digests


def _payments(workflow: Workflow) -> Iterator[tuple[Handler, list[Step]]]:
    """Each paying step, followed by the steps that decide on it."""
    for handler, steps in workflow.handlers.items():
        for at, step in enumerate(steps):
            if step.action.pays:
                yield handler, _deciding(workflow, step, steps[:at])


def _values(steps: Sequence[Step], redactor: Redactor) -> str:
    """Secrets are masked first, so that a new API key changes nothing."""
    waits = [subscription for step in steps if step.action.wait for subscription in step.action.wait.subscriptions]
    expressions = [*(each for step in steps for each in expressions_of(step)), *(one.where for one in waits)]
    read = [[each.source, each.known_values()] for each in expressions if each]
    return digest(redactor.value(exact_json.loads(exact_json.dumps(read))))


def _essence(step: Step, written: dict[str, Any]) -> dict[str, Any]:
    """A `wait_for`'s timeout decides which events count. Another step's only bounds an attempt."""
    ignored = ("id", "retry") if step.action.waits else ("id", "retry", "timeout")
    return {key: value for key, value in written.items() if key not in ignored}


def _deciding(workflow: Workflow, payment: Step, earlier: Sequence[Step]) -> list[Step]:
    """The payment, each wait or guard before it, and every step whose output one of these reads, directly or not."""
    found = [payment, *(step for step in earlier if step.action.waits or step.action.guards)]
    for step in found:  # it grows as it is read
        read = {path[0] for path in paths_under("steps", step) if path}
        found += [one for one in workflow.every_step if one.label.rpartition("/")[2] in read and one not in found]
    return found


def _firing(workflow: Workflow) -> str:
    trigger = workflow.trigger
    throttle = workflow.throttle
    parts: list[object] = [[] if workflow.polls else [trigger.key]]
    if throttle:
        parts += [throttle.count, throttle.window_seconds, throttle.cooldown_seconds, expression_digest(throttle.key)]
    return digest([*parts, *trigger.firing_terms()])


def _subscriptions(subscription: Subscription, redactor: Redactor) -> Iterator[TriggerTerms]:
    where = _filter(subscription.where, redactor) if subscription.where else None
    start = subscription.start if isinstance(subscription.start, int) else None
    phases = tuple(phase.value for phase in subscription.phases)
    for source in subscription.sources:
        event = (source.contract, source.event.name, source.event.declaration, source.plain_id)
        call = _call(source) if isinstance(source, CallSource) else None
        blocks = start, subscription.end
        yield TriggerTerms(
            subscription.slot, subscription.network, *event, *_emitters(source), phases, *blocks, where, call
        )


def _call(source: CallSource) -> CallTerms:
    fixed = frozenset[str]().union(*(each for each in source.senders if isinstance(each, frozenset)))
    changing = frozenset(each.id for each in source.senders if isinstance(each, Factory | ListedAddresses))
    return CallTerms(None if None in source.senders else fixed, changing, source.status, source.internal)


def _emitters(source: Source) -> tuple[frozenset[str] | None, str | None]:
    return (
        (None, source.emitters.id)
        if isinstance(source.emitters, Factory | ListedAddresses)
        else (source.emitters, None)
    )


def _filter(where: Expression, redactor: Redactor) -> Filter:
    written = exact_json.loads(exact_json.dumps([where.source, where.known_values()]))
    return Filter(digest(written), *written) if redactor.value(written) == written else Filter(digest(written))
