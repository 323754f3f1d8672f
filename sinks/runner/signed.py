"""A step whose transaction is signed fails only when the chain says that it did not pay.

Any other error leaves the step waiting, since failing it would run `on_failure` while the money may still move.
"""

import logging

from rflow.clients.postgres import Database, fetch_all, named_sql
from rflow.errors import TransientError

log = logging.getLogger("rflow")

SQL = named_sql(__file__)


async def may_have_paid(database: Database, run_key: str, step: str) -> bool:
    """False only if the database says that the step has no signed transaction."""
    try:
        return await has_signed(database, run_key, step)
    except TransientError:
        return True
    except Exception:
        log.exception("cannot tell whether the step %s of %s has paid", step, run_key)
        return True


async def has_signed(database: Database, run_key: str, step: str) -> bool:
    return bool(await _signed(database, "has_signed", [run_key, step]))


async def signed_steps(database: Database, run_key: str) -> list[str]:
    """The run's steps that have a transaction which has paid or still may. Items that have ended are left out."""
    return await _signed(database, "signed_steps", [run_key])


async def _signed(database: Database, statement: str, params: list[str]) -> list[str]:
    async with database.transaction() as conn:
        await conn.execute(SQL["await_signing"], params[:1])
        return [step for (step,) in await fetch_all(conn, SQL[statement], params)]
