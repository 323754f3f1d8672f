"""Builds and parses the keys and ids that make a run happen once. They are stored, so no format may ever change.

A claim's key is `KIND:WORKFLOW:EVENT_ID`, followed by `:PHASE` if its kind is `event`. A subscription's id is
`PURPOSE:OWNER`, followed by `:SLOT` if it has one. The name of a workflow never holds a colon.

A few SQL statements must take these keys apart row by row. tests/unit/test_source_rules.py lists their files.
"""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec

from rflow.schemas import exact_json

ZERO_HASH = "0x" + "0" * 64
ZERO_ADDRESS = "0x" + "0" * 40
WITH_TX = "+tx"  # ends the id of a source whose logs come with their transactions


def digest(value: object) -> str:
    """Hashes a value. A round trip through jsonb, which reorders keys and loses NULs, does not change the hash."""
    ordered = msgspec.json.encode(exact_json.loads(exact_json.dumps(value)), order="sorted")
    return hashlib.sha256(ordered).hexdigest()[:32]


def event_id(chain_id: int, tx_hash: str, emitter: str, topic0: str, ordinal: int, block_number: int) -> str:
    """`ordinal` is the log's position, from 0, among the transaction's logs with the same emitter and topic0.

    Some chains give system transactions the zero hash in every block, so the id of such a log includes the block.
    """
    if tx_hash == ZERO_HASH:
        return f"{chain_id}:{tx_hash}:{emitter}:{topic0}:{ordinal}:{block_number}"
    return f"{chain_id}:{tx_hash}:{emitter}:{topic0}:{ordinal}"


def call_id(chain_id: int, tx_hash: str, inner: Sequence[object], block_number: int, tx_index: int) -> str:
    """The id of a transaction or, with `inner`, of a call within it.

    `inner` is the call's sender, address, selector and status, and its position among the calls that share these.
    As with logs, the id of a system transaction that has the zero hash includes its place.
    """
    place = (block_number, tx_index) if tx_hash == ZERO_HASH else ()
    return ":".join(map(str, (chain_id, tx_hash, "call", *inner, *place)))


def event_key(workflow: str, event: str, phase: str) -> str:
    return f"event:{workflow}:{event}:{phase}"


def composite_key(workflow: str, events: Iterable[str]) -> str:
    return f"composite:{workflow}:{digest(sorted(events))}"


def failure_key(workflow: str, event: str) -> str:
    """The key of the run that an `all` trigger makes when a listed event's filter raises."""
    return composite_key(workflow, [event, "failed"])


def idempotency_key(project: str, run_key: str, step: str) -> str:
    """Lets a receiver drop an effect that a crash has repeated."""
    return digest([project, run_key, step])


def consumed_key(workflow: str, event: str) -> str:
    """The key of the claim that keeps an event out of a second correlation. No run has this key."""
    return f"consumed:{workflow}:{event}"


def timeout_key(workflow: str, starter: str) -> str:
    return f"timeout:{workflow}:{starter}"


def poll_key(kind: str, workflow: str, instant: str, key_id: str = "") -> str:
    """`key_id` tells apart the runs of a poll that has several keys."""
    return f"{kind}:{workflow}:{instant}" + (f":{key_id}" if key_id else "")


def window_key(workflow: str, event: str, *, entered: bool) -> str:
    """The key of the run that a log fires by entering a window, or by leaving it."""
    return f"window:{workflow}:{event}" + ("" if entered else ":left")


def silence_key(workflow: str, key: str, since: int) -> str:
    return f"silence:{workflow}:{digest(key)[:16]}:{since}"


def reorg_key(run_key: str) -> str:
    return f"reorg:{run_key}"


def return_key(run_key: str) -> str:
    return f"return:{run_key}"


def recovery_key(run_key: str) -> str:
    return f"recover:{run_key}"


def alarm_id(workflow: str, key: object) -> str:
    """Names one key of a trigger that can recover. It is a digest, so the key may be long or hold a secret."""
    return digest([workflow, key])


def stall_key(network: str, instant: str) -> str:
    return f"stall:{network}:{instant}"


def health_key(problem: str, instant: str) -> str:
    return f"health:{problem}:{instant}"


def outage_key(network: str, instant: str) -> str:
    return f"outage:{network}:{instant}"


def payment_record_key(chain_id: int, sender: str) -> str:
    """The Kafka key of a record on the payments topic."""
    return f"{chain_id}:{sender}"


def event_id_in(claim_key: str) -> str:
    kind, _, rest = claim_key.split(":", 2)
    return rest.rpartition(":")[0] if kind == "event" else rest


def workflow_in(run_key: str) -> str:
    kind, _, rest = run_key.partition(":")
    return workflow_in(rest) if kind in ("reorg", "return", "recover") else rest.partition(":")[0]


def tx_hash_in(claim_key: str) -> str:
    return claim_key.split(":")[3]


def claim_key_prefixes(workflow: str, chain_id: int, tx_hash: str) -> list[str]:
    """Every claim that the workflow has on a log of this transaction has a key that starts with one of these."""
    return [f"{kind}:{transaction_prefix(workflow, chain_id, tx_hash)}:" for kind in ("event", "consumed")]


def transaction_prefix(workflow: str, chain_id: int, tx_hash: str) -> str:
    """What follows the kind in the keys of those claims. `tx_hash` may be only the start of a hash."""
    return f"{workflow}:{chain_id}:{tx_hash}"


def plain_source_id(source: str) -> str:
    return source.removesuffix(WITH_TX)


def subscription_id(purpose: str, owner: str, slot: str | None) -> str:
    return ":".join(part for part in (purpose, owner, slot) if part)


def settling_subscription_id(purpose: str, owner: str, slot: str | None) -> str:
    """The id under which a removed trigger is still followed, until its events are no longer in doubt."""
    return f"{purpose}:{owner}:{slot or ''}:settling"


def purpose_in(subscription: str) -> str:
    return subscription.partition(":")[0]


def owner_in(subscription: str) -> str:
    return subscription.split(":")[1]


def throttle_key(workflow: str, phase: str, key: str | None) -> str:
    """The key of a row in the throttles table. `key` is the value of the throttle's own `key`, if it has one."""
    return f"{workflow}:{phase}" if key is None else f"{workflow}:{phase}:{key}"


def correlator_row_prefix(workflow: str, kind: str) -> str:
    """The start of the keys of one workflow's rows of one kind in the correlator's tables."""
    return f"{workflow}:{kind}:"


def watermark_name(network: str, slot: str | None) -> str:
    """What follows `correlator_row_prefix` in the key of a listed event's watermark."""
    return f"{network}:{slot}"


def join_key(shape: str, values: object) -> str:
    """The key by which `wait_for` pairs runs with events. `shape` identifies the equalities in its `where`."""
    return f"{shape}:{digest(values)}"


def join_key_range(key: str) -> tuple[str, str]:
    """Returns the bounds between which all join keys of the same shape sort."""
    shape = key.partition(":")[0]
    return f"{shape}:", f"{shape};"
