"""Requests for approval, and their answers.

- A request is answered once: by the first person, or by its timeout. The database's clock decides which came first.
- An answer takes the run from any runner that has it and makes it due, so it cannot be slept through.
- A run's later requests must be answered by their step's name, so a late answer to one cannot approve the next.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from shlex import quote
from typing import Any

import msgspec

from rflow.clients.postgres import Connection, Database, fetch_all, fetch_dicts, named_sql
from rflow.errors import UserError
from rflow.schemas.keys import digest
from rflow.schemas.masking.redaction import printable

SQL = named_sql(__file__)

LONGEST_MESSAGE = 4000


class Decision(StrEnum):
    APPROVED = "approved"
    REJECTED = "rejected"
    TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Asking:
    run_key: str
    step: str
    asked_at: datetime


@dataclass(frozen=True)
class Request:
    run_id: str
    step: str
    expires_at: datetime
    seconds_left: float
    announced: bool
    needs_step: bool
    times_asked: int  # at this step; it grows when a rejected run is retried
    decision: Decision | None
    decided_by: str | None
    decided_at: datetime | None
    reason: str | None

    @property
    def instruction(self) -> str:
        target = command_target(self.run_id, self.step, self.needs_step)
        return (
            f"Approval needed by {_when(self.expires_at)}: rflow runs approve {target} (or: rflow runs reject {target})"
        )

    @property
    def verdict(self) -> str:
        if self.decision is Decision.TIMED_OUT or self.decided_at is None:
            return f"rejected: nobody answered by {_when(self.expires_at)}"
        reason = f": {self.reason}" if self.reason else ""
        return f"{self.decision} by {self.decided_by} at {_when(self.decided_at)}{reason}"


def run_id(key: str) -> str:
    return digest(key)[:10]


def command_target(short_id: str, step: str, needs_step: bool) -> str:
    return f"{short_id} --step {quote(step)}" if needs_step else short_id


async def ask(database: Database, asking: Asking, message: str, seconds: float) -> Request:
    """Stores the request if it is new."""
    text = printable(message[:LONGEST_MESSAGE].replace("\n", " "))
    params = vars(asking) | {"run_id": run_id(asking.run_key), "message": text, "seconds": seconds}
    async with database.connection() as conn:
        await conn.execute(SQL["ask"], params)
        [row] = await fetch_dicts(conn, SQL["requests"] + SQL["this_one"], params)
    return msgspec.convert(row, Request)


async def standing(database: Database, asking: Asking) -> Request | None:
    """Times the request out if it is due, and returns it. None if it has not been made."""
    async with database.connection() as conn:
        await conn.execute(SQL["time_out"], vars(asking))
        rows = await fetch_dicts(conn, SQL["requests"] + SQL["this_one"], vars(asking))
    return msgspec.convert(rows[0], Request) if rows else None


async def was_asked(database: Database, run_key: str, step: str) -> bool:
    async with database.connection() as conn:
        return bool(await fetch_all(conn, SQL["was_asked"], [run_key, step]))


async def note_announced(database: Database, asking: Asking) -> None:
    async with database.connection() as conn:
        await conn.execute(SQL["announced"], vars(asking))


async def awaiting(conn: Connection, workflow: str | None, limit: int | None) -> list[dict[str, Any]]:
    """The requests that can be answered, the first to expire on top. Each has the `total` of them."""
    rows = await fetch_dicts(conn, SQL["awaiting"], {"workflow": workflow, "limit": limit})
    return [row | {"target": command_target(row["run_id"], row["step"], row.pop("needs_step"))} for row in rows]


async def key_for(conn: Connection, key_or_id: str) -> str:
    """Turns a short run id into its run's key, and leaves any other text as it is."""
    keys = [key for (key,) in await fetch_all(conn, SQL["by_id"], [key_or_id.strip().lower()])]
    if len(keys) > 1:
        raise UserError(f"several runs have the id {key_or_id}; give the whole key: {', '.join(keys)}")
    return keys[0] if keys else key_or_id


async def decide(conn: Connection, key: str, step: str | None, decision: Decision, by: str, reason: str | None) -> None:
    """Call it in a transaction. It raises, and changes nothing, unless this answer is the one that counts."""
    runs = await fetch_all(conn, SQL["lock_run"], [key])
    if not runs:
        raise UserError(f"there is no run with the key or id '{printable(key)}': see `rflow runs --awaiting-approval`")
    [(status, paused)] = runs
    if status == "orphaned":
        raise UserError("a reorg took the run's event off the chain, so it can no longer be approved or rejected")
    if paused and decision is Decision.APPROVED:
        raise UserError("a reorg has put the run's event in doubt. Try again when that has settled")
    requests = [msgspec.convert(row, Request) for row in await fetch_dicts(conn, SQL["requests"] + SQL["all"], [key])]
    open_now = await fetch_dicts(conn, SQL["open"], [key])
    if not open_now or (step is None and requests[-1].needs_step) or step not in (None, requests[-1].step):
        raise UserError(_why_not(requests, step, status, is_open=bool(open_now)))
    params = open_now[0] | {"decision": decision.value, "by": by, "reason": reason}
    if not (await conn.execute(SQL["decide"], params)).rowcount:
        raise UserError(f"it is too late: its step {requests[-1].step} has just timed out")
    await conn.execute(SQL["wake"], [key])


def _why_not(requests: list[Request], step: str | None, status: str, *, is_open: bool) -> str:
    meant = [request for request in requests[: -1 if is_open else None] if step in (None, request.step)]
    if meant and (meant[-1].decision or meant[-1].seconds_left <= 0):
        past = f"its step {meant[-1].step} was already {meant[-1].verdict}"
    else:
        past = (
            f"the run awaits no approval{f' at a step {printable(step)}' if step else ''}, and its status is {status}"
        )
    if not is_open:
        return past
    return f"{past}. It now asks at {requests[-1].step}: to answer that, give --step {quote(requests[-1].step)}"


def _when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
