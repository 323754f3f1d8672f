"""Takes an order from its checks to its receipt, in calls that any worker may make, repeat or abandon.

- A step that has a payment is never checked or signed again: it only follows that payment.
- Only `Rejected`, `MayPass` and `DidNotPay` are verdicts. Every other error leaves here as a `TransientError`.
- A revert fails its step only once its block is settled, since `on_failure` may refund what a reorg would then pay.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from rflow.clients.postgres import Database, DatabaseUnavailable
from rflow.clients.rpc import Rpc
from rflow.errors import PermanentError, TransientError
from rflow.runtime import crash_points, health
from rflow.runtime.tasks import together
from rflow.schemas.project import Project, Signer
from rflow.sinks.engine.retries import MayPass
from rflow.sinks.payments import pauses, token_budgets
from rflow.sinks.payments.canonicality import CanonicalityCheck
from rflow.sinks.payments.chain import PaymentNode
from rflow.sinks.payments.drafting import Draft, fresh, prepare
from rflow.sinks.payments.errors import Deferred, DidNotPay, Rejected, TooOld
from rflow.sinks.payments.holds import HELD_SLEEP_SECONDS
from rflow.sinks.payments.keys import Keys, SigningKey
from rflow.sinks.payments.limits import check_limits
from rflow.sinks.payments.monitor import TransactionMonitor
from rflow.sinks.payments.orders import Goal, Order, Pending
from rflow.sinks.payments.payment import Payment, PaymentOutcome, PaymentState
from rflow.sinks.payments.queue import QueueTimeout, SenderQueue
from rflow.sinks.payments.store import Overtaken, PaymentStore, RunHalted
from rflow.sinks.payments.tokens import spending_in
from rflow.sinks.payments.tracking import Tracker

if TYPE_CHECKING:
    from rflow.sinks.recovery.guard import RestoreGuard

log = logging.getLogger("rflow")

T = TypeVar("T")

AT_ONCE = Pending(0.05)


class Payments:
    def __init__(
        self, project: Project, database: Database, rpcs: Mapping[str, Rpc], guard: "RestoreGuard | None" = None
    ) -> None:
        self._guard = guard
        self._rpcs = rpcs
        self._signers = project.signers
        self._database = database
        self._store = PaymentStore(database)
        self._trackers = {name: Tracker(self._store, PaymentNode(rpc), guard) for name, rpc in rpcs.items()}
        self._canonicality = CanonicalityCheck(
            project, self._store, {name: each.chain for name, each in self._trackers.items()}
        )
        self._keys = Keys()
        self._queues: defaultdict[tuple[int, str], SenderQueue] = defaultdict(SenderQueue)

    async def advance(self, order: Order) -> dict[str, Any] | Pending:
        """The step's output, or when to ask again."""
        with _only_verdicts_final():
            return await self._advance(order)

    async def _advance(self, order: Order) -> dict[str, Any] | Pending:
        crash_points.reach("payment_claimed")
        if answer := await self.follow(order.run_key, order.step, order.wait_for):
            return answer
        if self._guard and not await self._admitted(self._guard, order):
            return Pending(1)
        if await self._store.park_if_held(order.run_key, order.signer):
            return Pending(HELD_SLEEP_SECONDS)
        if order.max_age_seconds is not None and await pauses.allows_late(self._database, order):
            order = replace(order, max_age_seconds=None)
        later = _later(_named(self._trackers, order.network, "network"))
        try:
            payment = await self._start(order)
            return await self._follow(payment, order.wait_for, just_sent=True) if payment else later
        except Overtaken:
            return AT_ONCE
        except (RunHalted, QueueTimeout):
            return later
        except TooOld:
            if await pauses.hold_if_delayed(self._database, order):
                return AT_ONCE  # the next attempt meets the hold, and parks the run
            raise

    async def follow(self, run_key: str, step: str, goal: Goal) -> dict[str, Any] | Pending | None:
        """As `advance`, but None if the step has no payment that can still pay."""
        try:
            with _only_verdicts_final():
                payment = await self._store.of_step(run_key, step)
                if payment and _spent_in_vain(payment):
                    await self._store.update(replace(payment, released=True))
                    return None
                return await self._follow(payment, goal) if payment else None
        except Overtaken:
            return AT_ONCE

    async def forgotten_steps(self, run_key: str) -> set[str]:
        """The steps at which the run paid before a restore. It waits until any restore has been noticed."""
        return await self._guard.forgotten_steps(run_key) if self._guard else set()

    async def monitor(self) -> None:
        """Follows every stored payment until it is settled, whatever became of its run. Cancel it to stop."""
        monitors = [TransactionMonitor(tracker, self._signers, self._keys) for tracker in self._trackers.values()]
        watches: dict[str, Callable[[], Awaitable[None]]] = {each.component: each.run for each in monitors}
        watches[token_budgets.COMPONENT] = partial(token_budgets.keep_watch, self._database, self._signers)
        await together((health.keep_running(*watch) for watch in watches.items()), clean_up_seconds=None)

    async def _admitted(self, guard: "RestoreGuard", order: Order) -> bool:
        key = await self._keys.of(_named(self._signers, order.signer, "signer"))
        return await guard.admit(order, _named(self._rpcs, order.network, "network"), key.address)

    async def _start(self, order: Order) -> Payment | None:
        """Checks, signs, stores and broadcasts the order's payment. None if it has to wait."""
        arrived_at = time.monotonic()
        signer = _named(self._signers, order.signer, "signer")
        tracker = _named(self._trackers, order.network, "network")
        key = await self._keys.of(signer)
        _check_terms(order, signer)
        if await self._canonicality.lacks_depth(order):
            return None
        await self._hold_if_over_budget(order, key, tracker.chain)
        queue = self._queues[tracker.chain.network.chain_id, key.address]
        async with queue.front(order.queue_seconds):
            if (draft := await self._prepare(order, key, tracker.chain, fresh(arrived_at))) is None:
                return None
            async with queue.turn(order.queue_seconds):
                if (payment := await self._sign_and_store(draft, queue)) is None:
                    return None
        with queue.broadcasting(), suppress(PermanentError, TransientError):  # it is stored, and will be sent again
            return (await tracker.send(payment))[0]
        return None

    async def _prepare(self, order: Order, key: SigningKey, chain: PaymentNode, since: float) -> Draft | None:
        if (event_blocks := await self._canonicality.blocks_of(order, since)) is None:
            return None
        if order.wait_for == "confirmed":
            await chain.shared.get(since, chain.confirmed_height)  # nothing is paid that the node could not confirm
        return await prepare(order, key, chain, event_blocks, since)

    async def _sign_and_store(self, draft: Draft, queue: SenderQueue) -> Payment | None:
        _check_terms(draft.order, draft.key.signer)  # `max_age` may have passed in the queue
        allowance = await self._hold_if_over_budget(draft.order, draft.key, draft.chain)
        if payment := await draft.sign(self._store, queue):
            crash_points.reach("payment_signed")
            await self._store.insert(payment, draft.key.signer.budget, draft.order.epoch, allowance)
            crash_points.reach("payment_stored")
        return payment

    async def _hold_if_over_budget(
        self, order: Order, key: SigningKey, chain: PaymentNode
    ) -> token_budgets.Allowance | None:
        """Returns the token budget that the order counts against, if it has one."""
        if (spending := spending_in(order.data)) and not spending.amount:
            return None  # revoking an approval must not wait, even once the budget has been cut below what is spent
        allowance = token_budgets.allowance_for(
            key.signer, order.network, order.to, chain.network.chain_id, key.address
        )
        if allowance and await token_budgets.hold_if_over(self._database, order, allowance):
            raise Overtaken  # the next attempt meets the hold, and parks the run
        return allowance

    async def _follow(self, payment: Payment, goal: Goal, *, just_sent: bool = False) -> dict[str, Any] | Pending:
        tracker = self._tracker_of(payment)
        try:
            if not just_sent and await _has_no_news(payment, goal, tracker.chain):
                return _later(tracker)
            confirmed = await tracker.chain.confirmed_height() if goal == "confirmed" else None
            payment = await tracker.observe(payment)
            if payment.state is PaymentState.SIGNED and not (payment.unwanted or payment.expired or payment.run_paused):
                payment, _ = await tracker.send(payment)
            if payment.inclusion and payment.inclusion.outcome.failed:
                payment = await tracker.settle_if_deep(payment)
        except DatabaseUnavailable:
            raise
        except (PermanentError, TransientError):  # the transaction monitor meets the same trouble, and reports it
            return _later(tracker)
        return await self._conclude(payment, goal, confirmed) or _later(tracker)

    async def _conclude(self, payment: Payment, goal: Goal, confirmed_height: int | None) -> dict[str, Any] | None:
        if (found := payment.inclusion) is None:
            submitted = payment.state is PaymentState.SENT and not payment.last.cancels
            return await self._deliver(payment) if submitted and goal == "submitted" else None
        if found.outcome.failed and payment.told != "reverted":
            what = "reverted" if found.outcome is PaymentOutcome.REVERTED else "did not pay: the token returned false"
            verdict = f"transaction {found.tx_hash} {what} in block {found.block_number}"
            if payment.state is PaymentState.SETTLED:
                raise DidNotPay(verdict)
            raise Deferred(f"{verdict}. A reorg could still make it pay, so the step fails once that block is settled")
        if confirmed_height is not None and found.block_number > confirmed_height:
            return None
        return await self._deliver(payment) if found.outcome is PaymentOutcome.PAID else None

    async def _deliver(self, payment: Payment) -> dict[str, Any]:
        if payment.told != "paid":
            await self._store.update(replace(payment, told="paid"))
        crash_points.reach("payment_recorded")
        found = payment.inclusion
        return {
            "tx_hash": found.tx_hash if found else payment.last.tx_hash,
            "nonce": payment.nonce,
            "from": payment.sender,
            "block_number": found and found.block_number,
            "block_hash": found and found.block_hash,
            "gas_used": found and found.gas_used,
            "status": found and 1,
        }

    def _tracker_of(self, payment: Payment) -> Tracker:
        """By chain id, since the order's network may be an expression whose value has changed."""
        by_chain = {tracker.chain.network.chain_id: tracker for tracker in self._trackers.values()}
        if payment.chain_id not in by_chain:
            raise TransientError(f"{payment} is on chain {payment.chain_id}, which the project no longer has")
        return by_chain[payment.chain_id]


@contextmanager
def _only_verdicts_final() -> Iterator[None]:
    try:
        yield
    except (Rejected, MayPass, DidNotPay, TransientError, Overtaken):
        raise
    except PermanentError as failure:
        raise TransientError(str(failure)) from None
    except Exception as bug:
        log.exception("a payment hit an unknown error, and is tried again")
        raise TransientError(f"an unknown error: {bug!r}") from None


async def _has_no_news(payment: Payment, goal: Goal, chain: PaymentNode) -> bool:
    """Whether the answers that all waiting payments share show that this one must go on waiting."""
    if payment.state is PaymentState.MINED and payment.inclusion and goal == "confirmed":
        return payment.inclusion.block_number > await chain.polled_confirmed_height()
    if payment.state is PaymentState.SENT and goal != "submitted":
        with suppress(PermanentError, TransientError):  # a node without the head's state may still have the receipt
            return (await chain.polled_nonce(payment.sender))[1] <= payment.nonce
    return False


def _later(tracker: Tracker) -> Pending:
    return Pending(tracker.chain.network.poll_seconds)


def _spent_in_vain(payment: Payment) -> bool:
    """Whether its nonce is used for good without paying. A revert counts only after the run has been retried."""
    if payment.state is not PaymentState.SETTLED or payment.inclusion is None:
        return False
    if payment.inclusion.outcome.failed:
        return payment.told == "reverted"
    return payment.inclusion.outcome is not PaymentOutcome.PAID


def _check_terms(order: Order, signer: Signer) -> None:
    if not 0 <= order.value < 2**256:
        raise Rejected(f"nothing was sent: the value {order.value} is not an amount of wei")
    check_limits(order, signer)
    age = time.time() - order.fired_at
    if order.max_age_seconds is not None and age > order.max_age_seconds:
        raise TooOld(f"nothing was paid: the trigger is {age:.0f} s old, and max_age is {order.max_age_seconds:g} s")


def _named(known: Mapping[str, T], name: str, noun: str) -> T:
    if name not in known:
        raise Rejected(f"the project has no {noun} {name!r}. It has: {', '.join(known) or 'none'}")
    return known[name]
