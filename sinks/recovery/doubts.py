"""Payments that may have been made before a restore, though nothing says so for certain. A person decides each."""

from typing import Any

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, fetch_dicts, fetch_value, named_sql
from rflow.errors import UserError
from rflow.schemas.masking.redaction import printable
from rflow.sinks.payments import holds
from rflow.sinks.payments.orders import Order
from rflow.sinks.recovery.audit import CAUSE

SQL = named_sql(__file__)

PaidItem = tuple[int, str, bytes, int]  # its index, and the address, data and value of its payment

REASON = "it may have been paid before the database went back. Decide with `rflow recover --pay` or `--paid`"


async def hold_if_doubtful(conn: Connection, order: Order, chain_id: int, sender: str) -> None:
    params = {name: getattr(order, name) for name in ("run_key", "step", "network", "to", "value", "data")}
    params |= {"chain_id": chain_id, "sender": sender, "triggered_at": order.fired_at}
    for restore, evidence in await fetch_all(conn, SQL["reasons"], params):
        async with conn.transaction():
            await holds.place(conn, CAUSE, REASON, holds.HoldScope.RUN, [order.run_key])
            await conn.execute(SQL["add"], params | {"restore": restore, "evidence": evidence})


async def forgotten_steps(conn: Connection, run_key: str) -> set[str]:
    return {step for (step,) in await fetch_all(conn, SQL["forgotten_steps"], [run_key])}


async def next_forgotten_item(conn: Connection, run_key: str, step: str, index: int) -> PaidItem | None:
    """The first payment that was put back for this item or a later one."""
    rows = await fetch_all(conn, SQL["next_item"], [run_key, step, index])
    return next(((at, to, bytes(data), int(value)) for at, to, data, value in rows), None)


async def undecided(conn: Connection) -> list[dict[str, Any]]:
    return await fetch_dicts(conn, SQL["undecided"])


async def pay(conn: Connection, run_key: str) -> None:
    """The step did not pay, and may now. Call it in a transaction."""
    await _decide(conn, run_key, "pay")


async def mark_paid(conn: Connection, run_key: str) -> None:
    """The step did pay, so its run goes on without a transaction. Call it in a transaction."""
    step, sender = await _decide(conn, run_key, "paid")
    unknown = dict.fromkeys(("tx_hash", "nonce", "block_number", "block_hash", "gas_used"))
    params = {"run_key": run_key, "step": step, "output": Jsonb(unknown | {"from": sender, "status": 1})}
    if not await fetch_value(conn, SQL["end_step"], params):
        raise UserError(f"the run {run_key} no longer waits at its step {step}: `rflow runs show` has its state")


async def _decide(conn: Connection, run_key: str, decision: str) -> tuple[str, str]:
    for step, sender in await fetch_all(conn, SQL["decide"], {"run_key": run_key, "decision": decision}):
        await holds.lift(conn, CAUSE, holds.HoldScope.RUN, [run_key])
        return step, sender
    raise UserError(f"the run '{printable(run_key)}' has no doubtful payment: `rflow recover` lists them")
