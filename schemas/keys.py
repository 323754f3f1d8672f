"""The identities that make a run happen once. They are stored, so none of these formats may ever change."""

import hashlib
from collections.abc import Iterable

import msgspec

from rflow.schemas import exact_json

ZERO_HASH = "0x" + "0" * 64


def digest(value: object) -> str:
    """The same before and after a round trip through jsonb, which reorders keys and loses NULs."""
    ordered = msgspec.json.encode(exact_json.loads(exact_json.dumps(value)), order="sorted")
    return hashlib.sha256(ordered).hexdigest()[:32]


def event_id(chain_id: int, tx_hash: str, emitter: str, topic0: str, ordinal: int, block_number: int) -> str:
    """`ordinal` counts, from 0, the transaction's logs with this emitter and topic0."""
    if tx_hash == ZERO_HASH:
        return f"{chain_id}:{tx_hash}:{emitter}:{topic0}:{ordinal}:{block_number}"
    return f"{chain_id}:{tx_hash}:{emitter}:{topic0}:{ordinal}"


def event_key(workflow: str, event: str, phase: str) -> str:
    return f"event:{workflow}:{event}:{phase}"


def composite_key(workflow: str, events: Iterable[str]) -> str:
    return f"composite:{workflow}:{digest(sorted(events))}"


def failure_key(workflow: str, event: str) -> str:
    """Of the run that an `all` trigger makes when a listed event's filter raises."""
    return composite_key(workflow, [event, "failed"])


def consumed_key(workflow: str, event: str) -> str:
    """Not a run's key: the claim that keeps an event out of a second correlation."""
    return f"consumed:{workflow}:{event}"


def timeout_key(workflow: str, starter: str) -> str:
    return f"timeout:{workflow}:{starter}"


def poll_key(kind: str, workflow: str, instant: str) -> str:
    return f"{kind}:{workflow}:{instant}"


def reorg_key(run_key: str) -> str:
    return f"reorg:{run_key}"


def return_key(run_key: str) -> str:
    return f"return:{run_key}"
