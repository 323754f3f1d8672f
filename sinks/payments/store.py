"""Payments in Postgres.

- A nonce and its signed bytes are one row, committed before any node sees them.
- Every change is a compare-and-set on the row's version, so any number of workers may tend one payment.
- Whatever raises a sender's costs holds its lock, so its budget holds across workers. No transaction waits for a node.
"""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, Database, fetch_all, fetch_dicts, fetch_value, named_sql
from rflow.runtime import crash_points
from rflow.schemas.project import Budget
from rflow.sinks.engine.retries import MayPass
from rflow.sinks.payments import holds, pauses
from rflow.sinks.payments.payment import Payment
from rflow.sinks.payments.token_budgets import Allowance

SQL = named_sql(__file__)


class Overtaken(Exception):
    """Another worker changed the payment or took the nonce first. Read again."""


class RunHalted(Exception):
    """The run is paused, has ended, or has passed to another runner."""


@dataclass(frozen=True)
class Outlook:
    """A sender's stored payments that the chain does not hold yet."""

    next_nonce: int
    cost: int  # the most wei that they can take
    most_gas: int  # the highest gas limit among them


class PaymentStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_step(self, run_key: str, step: str) -> Payment | None:
        return next(iter(await self._select("of_step", run_key=run_key, step=step)), None)

    async def at_nonce(self, chain_id: int, sender: str, nonce: int) -> Payment | None:
        return next(iter(await self._select("at_nonce", chain_id=chain_id, sender=sender, nonce=nonce)), None)

    async def unsettled(self, chain_id: int) -> list[Payment]:
        return await self._select("unsettled", chain_id=chain_id)

    async def outlook(self, chain_id: int, sender: str, chain_nonce: int) -> Outlook:
        async with self._database.connection() as conn:
            rows = await fetch_all(conn, SQL["outlook"], {"chain_id": chain_id, "sender": sender, "nonce": chain_nonce})
        [(next_nonce, cost, most_gas)] = rows
        return Outlook(max(next_nonce, chain_nonce), int(cost), int(most_gas))

    async def run_waits(self, run_key: str, chain_id: int, sender: str, chain_nonce: int, height: int) -> bool:
        """Whether the run has a transaction that the chain, at this height and nonce, does not hold yet."""
        params = {"run_key": run_key, "chain_id": chain_id, "sender": sender, "nonce": chain_nonce, "height": height}
        async with self._database.connection() as conn:
            return bool(await fetch_value(conn, SQL["run_waits"], params))

    async def is_child(self, network: str, factory: str, address: str) -> bool:
        async with self._database.connection() as conn:
            return bool(await fetch_value(conn, SQL["is_child"], [network, factory, address]))

    async def park_if_held(self, run_key: str, signer: str) -> bool:
        return await holds.park(self._database, run_key, signer)

    async def insert(
        self, payment: Payment, budget: Budget | None, epoch: int | None = None, allowance: Allowance | None = None
    ) -> None:
        row = _row(payment) | {"epoch": epoch}
        async with self._database.transaction() as conn:
            if payment.run_key and not await fetch_value(conn, SQL["run_may_pay"], row):
                raise RunHalted
            if payment.run_key and await holds.covers(conn, payment.run_key, payment.signer):
                raise Overtaken  # the next attempt meets the hold before it signs, and parks the run
            if not payment.run_key and await pauses.stops_bids(conn, payment.signer):
                raise Overtaken  # filling a gap in the nonces would let the payments behind it through
            await conn.execute(SQL["lock_sender"], row)
            if not await fetch_value(conn, SQL["insert"], row):
                raise Overtaken
            await _check_budget(conn, payment, budget)
            if allowance and await allowance.left(conn) < 0:
                raise Overtaken  # the next attempt finds the budget spent before it signs, and is held
            crash_points.reach("payment_storing")

    async def update(self, payment: Payment, *, wait_anew: bool = False) -> Payment:
        async with self._database.connection() as conn:
            return await _update(conn, payment, wait_anew)

    async def add_attempt(self, payment: Payment, budget: Budget | None) -> Payment:
        async with self._database.transaction() as conn:
            if not payment.last.cancels and await pauses.stops_bids(conn, payment.signer):
                raise Overtaken  # the bid is dropped unsent, and is made again after the pause
            await conn.execute(SQL["lock_sender"], _row(payment))
            await _check_budget(conn, payment, budget)
            return await _update(conn, payment, wait_anew=True)

    async def _select(self, condition: str, **params: object) -> list[Payment]:
        async with self._database.connection() as conn:
            rows = await fetch_dicts(conn, SQL["select"] + SQL[condition], params)
        return [msgspec.convert(row | {"value": int(row["value"]), "cost": int(row["cost"])}, Payment) for row in rows]


async def _update(conn: Connection, payment: Payment, wait_anew: bool) -> Payment:
    if not await fetch_value(conn, SQL["update"], _row(payment) | {"wait_anew": wait_anew}):
        raise Overtaken
    return replace(payment, version=payment.version + 1, waited_seconds=0 if wait_anew else payment.waited_seconds)


async def _check_budget(conn: Connection, payment: Payment, budget: Budget | None) -> None:
    if budget is None:
        return
    params = _row(payment) | {"window_seconds": budget.window_seconds}
    spent = int(await fetch_value(conn, SQL["spent_by_others"], params))
    if spent + payment.cost > budget.amount_wei:
        raise MayPass(
            f"signer {payment.signer} would pass its budget of {budget.amount_wei} wei: {spent} is spent or "
            f"in flight, and this transaction may cost {payment.cost} with its fees"
        )


def _row(payment: Payment) -> dict[str, Any]:
    attempts, inclusion = msgspec.to_builtins((list(payment.attempts), payment.inclusion))
    return vars(payment) | {"attempts": Jsonb(attempts), "inclusion": inclusion and Jsonb(inclusion)}
