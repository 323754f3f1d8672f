"""The `send_transaction` step. It turns its keys into an order, and `sinks/payments` pays that order once."""

import re
from typing import TYPE_CHECKING, Any, Self

from msgspec import UNSET

from rflow.errors import PermanentError
from rflow.expr import ADDRESS, ANY, BYTES32, NUMBER, Nullable, Record, Type, render
from rflow.schemas.project import Project
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.step_kind import StepKind, StepPlace
from rflow.schemas.project.steps import SendTransaction
from rflow.schemas.project.workflows import Handler
from rflow.sinks.engine.action import Attempt, Done, Sleep, StepAction, StepResult
from rflow.sinks.engine.calls import render_call, render_network, render_target
from rflow.sinks.engine.details import unless_secret
from rflow.sinks.engine.inputs import Context, Inputs, quoted
from rflow.sinks.engine.progress import Run, awaited_events
from rflow.sinks.engine.retries import FOR_A_DAY
from rflow.sinks.payments.describing import describe_payment
from rflow.sinks.payments.errors import Deferred
from rflow.sinks.payments.orders import Order, Pending
from rflow.sinks.steps.send_transaction.checks import SendTransactionShape, read_send

if TYPE_CHECKING:
    from rflow.sinks.engine.effects import Effects
    from rflow.sinks.recovery.doubts import PaidItem

_MINED = {"block_number": NUMBER, "block_hash": BYTES32, "gas_used": NUMBER, "status": ANY}
RECEIPT = Record({"tx_hash": BYTES32, "nonce": NUMBER, "from": ADDRESS} | {k: Nullable(v) for k, v in _MINED.items()})


class SendTransactionStep(SendTransaction, StepAction):
    pays = True
    default_retry = FOR_A_DAY

    @classmethod
    def load(cls, node: Node, place: StepPlace) -> Self:
        return cls(**vars(read_send(node, place.catalog, place.scope)))

    @property
    def payment(self) -> SendTransaction:
        return self

    @property
    def output_type(self) -> Type:
        return RECEIPT

    async def prepare(self, attempt: Attempt, effects: "Effects") -> StepResult | None:
        """Follows the step's payment if it has one. Otherwise it applies the rule against paying for the past."""
        assert effects.payments, "a step's signer is one of the project's"
        if await _paid_for_forgotten_item(attempt, effects):
            return None  # so that `execute` can compare today's item with it
        if answer := await attempt.in_time(effects.payments.follow(attempt.run.key, attempt.label, self.wait_for)):
            return _result(answer)
        _check_names_its_block(attempt.run)
        seconds = await effects.past.check(effects.database, attempt.run, attempt.workflow, attempt.step)
        return Sleep(seconds) if seconds else None

    def render(self, project: Project, context: Context) -> Inputs:
        network = render_network(project, self.network, context)
        return {
            "network": network,
            "signer": self.signer,
            "to": render_target(project, network, self.call, self.to, context),
            **(render_call(self.call, context) if self.call else {"data": "0x"}),
            "value": _wei(self.value.evaluate(context)) if self.value else 0,
            "wait_for": self.wait_for,
        }

    def describe(self, project: Project, context: Context, inputs: Inputs) -> dict[str, Any]:
        data = bytes.fromhex(inputs["data"][2:])
        paid = describe_payment(project, inputs["network"], inputs["to"], data, inputs["value"])
        if self.call and "token" not in paid:
            paid |= {"function": inputs["function"], "args": inputs["args"] or None}
        paid["network"] = inputs["network"]
        return {"signer": self.signer} | {name: unless_secret(paid[name], *self.expressions()) for name in paid}

    async def execute(self, attempt: Attempt, inputs: Inputs) -> StepResult:
        async def pay(effects: "Effects") -> StepResult:
            assert effects.payments, "a step's signer is one of the project's"
            order = self._order(attempt, inputs, await effects.earliest_block(attempt.run, inputs["network"]))
            same = (attempt.entry.index, order.to, order.data, order.value)
            if await _paid_for_forgotten_item(attempt, effects) not in (None, same):
                raise Deferred(
                    "other payments were made for these items before the database went back, so the list has changed "
                    "and its items could be paid twice or not at all. See `rflow recover`, then cancel the run"
                )
            return _result(await attempt.in_time(effects.payments.advance(order)))

        return await attempt.perform(pay)

    def _order(self, attempt: Attempt, inputs: Inputs, earliest_block: int) -> Order:
        run = attempt.run
        return Order(
            run_key=run.key,
            step=attempt.label,
            network=inputs["network"],
            signer=self.signer,
            to=inputs["to"],
            data=bytes.fromhex(inputs["data"][2:]),
            value=inputs["value"],
            wait_for=self.wait_for,
            max_age_seconds=self.max_age_seconds,
            events=[] if run.handler is Handler.ON_REORG else run.events,  # orphaned ones never turn canonical
            triggered_at=run.created_at.timestamp(),
            abi=attempt.project.contracts[self.call.contract].abi if self.call and self.call.contract else None,
            untracked_events=_untracked_events(attempt.project, run),
            lost_events=_lost_events(run),
            queue_seconds=attempt.timeout_seconds / 3,
            earliest_block=earliest_block,
            epoch=run.epoch,
        )


async def _paid_for_forgotten_item(attempt: Attempt, effects: "Effects") -> "PaidItem | None":
    """An item is known by its place. After a restore, only a list that comes from the events is sure to be the same."""
    items = attempt.step.for_each
    if items is None or attempt.entry.index is UNSET or all(path[0] in ("trigger", "events") for path in items.paths):
        return None
    from rflow.sinks.recovery.doubts import next_forgotten_item

    async with effects.database.connection() as conn:
        return await next_forgotten_item(conn, attempt.run.key, attempt.step.label, attempt.entry.index)


def _result(answer: Any) -> StepResult:
    return Sleep(answer.seconds) if isinstance(answer, Pending) else Done(answer)


def _check_names_its_block(run: Run) -> None:
    """A match without a block hash would pass for a poll's result, which has no log to check and no past."""
    if "block_number" in run.trigger and "block_hash" not in run.trigger:
        raise PermanentError("nothing was sent: the run's event has no block hash, so rflow did not write its record")


def _untracked_events(project: Project, run: Run) -> list[dict[str, Any]]:
    """The events whose reorg would not pause the run, so that the payment must check them itself.

    A reorg finds a run through its claim. Awaited events have none, nor may those of `on_return` or a failed filter.
    """
    own = run.events if run.handler is Handler.ON_RETURN or run.error is not None else []
    failed = any(entry.stops_run for entry in run.steps)  # `on_failure` may be a refund
    return own if failed else [*own, *awaited_events(project, run)]


def _lost_events(run: Run) -> list[dict[str, Any]]:
    if run.handler is not Handler.ON_REORG:
        return []
    reorg = run.context["reorg"]
    return [
        event for event in run.events if (event["network"], event["tx_hash"]) == (reorg["network"], reorg["tx_hash"])
    ]


def _wei(value: Any) -> int:
    text = render(value)
    if not re.fullmatch("[0-9]{1,78}", text) or int(text) >= 2**256:
        raise PermanentError(f"`value` must be a whole number of wei, from 0 to 2**256 - 1, not {quoted(value)}")
    return int(text)


KIND = StepKind(
    "send_transaction", "Signs and sends a transaction, once.", SendTransactionShape, action=SendTransactionStep
)
