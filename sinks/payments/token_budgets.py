"""Keeps a signer's token payments within its `token_budgets`.

- What is spent is summed from `rflow.payments`, so storing a payment is what reserves its amount. That happens under
  the sender's lock, and so holds across runners.
- A payment over the budget is held. It is released, to be checked again, once the budget has room for it.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NoReturn

from rflow.clients.postgres import Connection, Database, fetch_all, fetch_value, named_sql
from rflow.runtime import health
from rflow.schemas.project import Signer
from rflow.schemas.project.signers import TokenBudget
from rflow.sinks.payments import holds
from rflow.sinks.payments.holds import HoldScope
from rflow.sinks.payments.orders import Order
from rflow.sinks.payments.tokens import spending_in

SQL = named_sql(__file__)

CAUSE = "token budget"
COMPONENT = "runner.budgets"
WATCH_SECONDS = 1.0


@dataclass(frozen=True)
class Allowance:
    """One token budget, as it applies to one sender on one network."""

    budget: TokenBudget
    network: str
    chain_id: int
    sender: str

    async def left(self, conn: Connection) -> int:
        params = {
            "chain_id": self.chain_id,
            "sender": self.sender,
            "tokens": [address for network, address in self.budget.tokens if network == self.network],
            "window_seconds": self.budget.window_seconds,
        }
        return self.budget.amount - int(await fetch_value(conn, SQL["spent"], params))


def allowance_for(signer: Signer, network: str, token: str, chain_id: int, sender: str) -> Allowance | None:
    budget = signer.token_budget(network, token.lower())
    return Allowance(budget, network, chain_id, sender) if budget else None


async def hold_if_over(database: Database, order: Order, allowance: Allowance) -> bool:
    spending = spending_in(order.data)
    assert spending, "any other call to a budgeted token has been refused"
    budget = allowance.budget
    async with database.transaction() as conn:
        if spending.amount <= await allowance.left(conn):
            return False
        reason = f"they would pass the {budget.name} budget of signer {order.signer}. " + (
            "They are paid as it has room. To pay sooner, raise it"
            if budget.window_seconds and spending.amount <= budget.amount
            else "To pay, raise it"
        )
        await holds.place(
            conn, CAUSE, f"{reason}. To drop one, use `rflow runs cancel`", HoldScope.RUN, [order.run_key]
        )
        place = [order.signer, order.network, allowance.chain_id, allowance.sender, order.to.lower()]
        await conn.execute(SQL["wait"], [order.run_key, *place, spending.amount])
    return True


async def keep_watch(database: Database, signers: Mapping[str, Signer]) -> NoReturn:
    while True:
        async with database.connection() as conn:
            await _release(conn, signers)
        health.healthy(COMPONENT)
        await asyncio.sleep(WATCH_SECONDS)


async def _release(conn: Connection, signers: Mapping[str, Signer]) -> None:
    """Releases the oldest payments that fit, and those whose budget has left the project or whose run has ended."""
    released = []
    for (name, network, token, chain_id, sender), waits in groupby(
        await fetch_all(conn, SQL["waits"]), lambda row: row[:5]
    ):
        allowance = allowance_for(signers[name], network, token, chain_id, sender) if name in signers else None
        left = await allowance.left(conn) if allowance else 0
        for *_, key, amount, has_ended in waits:
            if has_ended or not allowance:
                released.append(key)
            elif int(amount) <= left:
                left -= int(amount)
                released.append(key)
    if released:
        async with conn.transaction():
            forgotten = await fetch_all(conn, SQL["forget"], [released])  # first, so no hold is left without its row
            await holds.lift(conn, CAUSE, HoldScope.RUN, [key for (key,) in forgotten])
