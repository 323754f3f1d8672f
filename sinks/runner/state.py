"""The project-wide values under `state`.

- A key that holds a secret is stored masked, followed by its digest, and is found by that digest. So two keys never
  share a row, and a key is found whether or not its text counts as a secret today.
- The first release stored such keys masked and nothing else. A key that has no row of its own reads that row.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from psycopg.types.json import Jsonb

from rflow.clients.postgres import Connection, fetch_all, fetch_value, named_sql
from rflow.errors import RflowError
from rflow.expr.errors import Fault
from rflow.expr.terms import Context, Term
from rflow.expr.values import key_text
from rflow.schemas import exact_json
from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.masking.sealing import seal, unseal
from rflow.schemas.project.steps import Step
from rflow.sinks.engine.action import StateWrite, action_of
from rflow.sinks.engine.inputs import expressions_of, paths_under

SQL = named_sql(__file__)

WHOLE = ("state",)


async def read_state(conn: Connection, step: Step, context: Context, redactor: Redactor) -> dict[str, Any]:
    """The entries that the step can read in this context."""
    if not (paths := paths_under("state", step)) and not action_of(step).writes_state:
        return {}
    computed = [key for expression in expressions_of(step) for key in _computed_keys(expression.term)]
    state = await _everything(conn, redactor) if None in computed else {}
    keys = [key_text(path[0]) for path in paths if path]
    for key in filter(None, computed):
        with suppress(Fault, ArithmeticError, RecursionError):  # the step meets it too, if it gets that far
            keys.append(key_text(key.run({**context, "state": state})))
    state |= await _named(conn, redactor, [key for key in keys if key not in state])
    own: list[str] = []
    with suppress(RflowError):  # the step meets this too
        own = action_of(step).state_keys({**context, "state": state})
    return state | await _named(conn, redactor, [key for key in own if key not in state])


async def lock_state(conn: Connection) -> None:
    await conn.execute(SQL["lock"])


async def write_state(conn: Connection, redactor: Redactor, change: StateWrite, run_key: str) -> None:
    key = change.key
    masked_key, sealed_key = seal(redactor, key)
    masked, sealed = seal(redactor, change.value)
    digest = _digest(key)
    row = {
        "key": Jsonb(key if sealed_key is None else f"{masked_key}#{digest[:32]}"),
        "digest": digest,
        "sealed_key": None if sealed_key is None else Jsonb(sealed_key),
        "value": Jsonb(masked),
        "sealed": None if sealed is None else Jsonb(sealed),
        "run_key": run_key,
        "ttl": change.ttl_seconds,
        "keeps_expiry": change.keeps_expiry,
    }
    if change.ttl_seconds:
        await conn.execute(SQL["delete_expired"])
    await conn.execute(SQL["write"], row)


async def recall_masked_words(conn: Connection, redactor: Redactor) -> None:
    """Gives the redactor the words that were masked before the upgrade, whatever the project file says since."""
    redactor.words = frozenset(await fetch_value(conn, SQL["masked_words"], [sorted(redactor.words)]) or ())


async def _everything(conn: Connection, redactor: Redactor) -> dict[str, Any]:
    rows = await fetch_all(conn, SQL["everything"])
    return {unseal(redactor, key, sealed_key): unseal(redactor, *value) for key, sealed_key, *value in rows}


async def _named(conn: Connection, redactor: Redactor, keys: list[str]) -> dict[str, Any]:
    wanted = [(key, stored) for key in keys for stored in (key, *redactor.as_first_released(key))]
    params = [[_digest(stored) for _, stored in wanted], [stored == key for key, stored in wanted]]
    rows = await fetch_all(conn, SQL["named"], params) if wanted else []
    # Backwards, so that a key's own row wins over one from the first release.
    return {wanted[place - 1][0]: unseal(redactor, *value) for place, *value in reversed(rows)}


def _digest(key: str) -> str:
    """Hashes the key as Postgres would store it, as the migration did for the first release's rows."""
    return hashlib.sha256(exact_json.loads(exact_json.dumps(key)).encode()).hexdigest()


def _computed_keys(term: Term) -> Iterator[Term | None]:
    """Yields the `key` of each `state[key]` and `key in state`, and None for each use that needs all of `state`."""
    if WHOLE not in term.paths:
        return
    match term.operator, term.operands:
        case ("[]", (base, key)) | ("in" | "not in", (key, base)) if base.path == WHOLE:
            yield key
            if any(path[0] == "state" for path in key.paths):
                yield None
        case _, ():
            yield None
        case _:
            for operand in term.operands:
                yield from _computed_keys(operand)
