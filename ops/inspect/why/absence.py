"""Why a workflow has no event from a transaction. No I/O."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from rflow.ops.inspect.why.evidence import Evidence
from rflow.ops.inspect.why.receipts import MinedTransaction, NoReceipt
from rflow.schemas.project.lists import ListedAddresses
from rflow.schemas.project.subscriptions import CallSource, Factory, Source, Subscription
from rflow.schemas.records import OTHER_LAYOUT_FLAW
from rflow.schemas.tables import table_for


class AbsenceCause(StrEnum):
    """The `cause` of a verdict. Where a workflow's events or networks give several, the first in this list is told."""

    UNDECODED = "undecoded"
    NOT_READ = "not read"
    NOT_STORED = "not stored"
    ORPHANED = "orphaned"
    OTHER_LAYOUT = "other layout"
    UNLISTED_ADDRESS = "unlisted address"
    OTHER_STATUS = "other status"
    OTHER_CALLS = "other calls"
    REVERTED = "reverted"
    OTHER_EVENTS = "other events"
    OTHER_NETWORK = "other network"
    PENDING = "pending"
    NO_ANSWER = "no answer"
    UNKNOWN_HASH = "unknown hash"


class Absence(NamedTuple):
    cause: AbsenceCause
    detail: str
    subscription: Subscription


def explain_absence(subscriptions: tuple[Subscription, ...], evidence: dict[str, Evidence]) -> Absence:
    """`evidence` is by network, and may cover networks that the subscriptions do not read."""
    found = [
        Absence(cause, detail, subscription)
        for subscription in subscriptions
        for cause, detail in _causes(subscription, evidence[subscription.network])
    ]
    watched = dict.fromkeys(subscription.network for subscription in subscriptions)
    for name, each in evidence.items():
        if name not in watched and each.block is not None:
            detail = f"it is on {name}, and this workflow watches {', '.join(watched)}"
            found.append(Absence(AbsenceCause.OTHER_NETWORK, detail, subscriptions[0]))
    best = min(found, key=lambda absence: list(AbsenceCause).index(absence.cause))
    if best.cause is AbsenceCause.UNKNOWN_HASH:
        return best._replace(detail=f"no transaction with this hash is known on {', '.join(watched)}")
    return best


def outside(subscription: Subscription, block: int, evidence: Evidence) -> str | None:
    """Why the subscription has not read this block, or None if it has."""
    if (cursor := evidence.cursors.get(subscription.id)) is None:
        return "the workflow has not started yet"
    if block < cursor["start"]:
        return f"block {block} is before the workflow's first, {cursor['start']}"
    if subscription.end is not None and block > subscription.end:
        return f"block {block} is after the workflow's end_block, {subscription.end}"
    if block > cursor["through"]:
        return f"it is in block {block}, and the workflow has reached {cursor['through']}"
    return None


def _causes(subscription: Subscription, evidence: Evidence) -> Iterator[tuple[AbsenceCause, str]]:
    match evidence.answer:
        case MinedTransaction() as mined if isinstance(subscription.sources[0], CallSource):
            calls = (source for source in subscription.sources if isinstance(source, CallSource))
            yield from (_from_transaction(subscription, source, mined, evidence) for source in calls)
        case MinedTransaction(block, reverted=True):
            yield AbsenceCause.REVERTED, f"it reverted in block {block}, so it emitted no logs"
        case MinedTransaction(block, _, logs) as mined:
            for source in subscription.sources:
                yield from _from_logs(subscription, source, mined, evidence)
            watched = " or ".join(dict.fromkeys(map(_name, subscription.sources)))
            what = f"none of its logs is {watched}" if logs else "it emitted no logs"
            yield AbsenceCause.OTHER_EVENTS, f"it succeeded in block {block}, but {what}"
        case NoReceipt.PENDING:
            yield AbsenceCause.PENDING, "it is pending: the node knows it, but it is in no block yet"
        case NoReceipt.UNANSWERED:
            detail = f"no event of it is stored, and the node of {subscription.network} gave no usable answer about it"
            yield AbsenceCause.NO_ANSWER, detail
        case NoReceipt.UNKNOWN:
            yield AbsenceCause.UNKNOWN_HASH, ""
    for source in subscription.sources:
        yield from _from_tables(source, evidence)


def _from_tables(source: Source, evidence: Evidence) -> Iterator[tuple[AbsenceCause, str]]:
    if flaw := evidence.undecoded.get((source.contract, source.event.signature)):
        cause = AbsenceCause.OTHER_LAYOUT if flaw == OTHER_LAYOUT_FLAW else AbsenceCause.UNDECODED
        what = "input" if isinstance(source, CallSource) else "log"
        yield cause, f"its {what} did not decode ({flaw}), and is in rflow.raw_logs"
    table = table_for(source.contract, source.event)
    if lost := evidence.orphaned.get((table.schema, table.name)):
        taken = f"its {_name(source)} was in block {lost['block_number']}"
        detail = f"{taken}, and a reorg above block {lost['fork_block']} took it back before it fired"
        if evidence.block is not None and evidence.block != lost["block_number"]:
            detail += f"; the transaction is now in block {evidence.block}, without that event"
        yield AbsenceCause.ORPHANED, detail


def _from_logs(
    subscription: Subscription, source: Source, mined: MinedTransaction, evidence: Evidence
) -> Iterator[tuple[AbsenceCause, str]]:
    event = source.event
    for log in (log for log in mined.logs if log.topics[:1] == (event.topic0,)):
        unread = outside(subscription, mined.block, evidence)
        if isinstance(source.emitters, frozenset) and log.address not in source.emitters:
            detail = f"its {event.name} came from {log.address}, which is not an address of {source.contract}"
            yield AbsenceCause.UNLISTED_ADDRESS, detail
        elif isinstance(source.emitters, ListedAddresses) and not source.emitters.has(log.address, mined.block):
            listed = f"was not on the list {source.emitters.list.name} at block {mined.block}"
            yield AbsenceCause.UNLISTED_ADDRESS, f"its {event.name} came from {log.address}, which {listed}"
        elif len(log.topics) not in event.topic_counts:
            detail = (
                f"its {event.name} from {log.address} has {len(log.topics) - 1} indexed arguments, "
                f"and the ABI of {source.contract} gives {' or '.join(str(n - 1) for n in sorted(event.topic_counts))}"
            )
            yield AbsenceCause.OTHER_LAYOUT, detail
        elif unread:
            yield AbsenceCause.NOT_READ, unread
        elif isinstance(source.emitters, Factory) and (source.emitters.id, log.address) not in evidence.children:
            detail = f"its {event.name} came from {log.address}, which the factory of {source.contract} did not create"
            yield AbsenceCause.UNLISTED_ADDRESS, detail
        else:
            detail = (
                f"the node shows {_name(source)} in block {mined.block}, which the workflow has passed, but it is not "
                "stored: it has been pruned, the project was edited since, or the node left it out of its logs"
            )
            yield AbsenceCause.NOT_STORED, detail


def _from_transaction(
    subscription: Subscription, source: CallSource, mined: MinedTransaction, evidence: Evidence
) -> tuple[AbsenceCause, str]:
    unread = outside(subscription, mined.block, evidence)
    if (tx := mined.tx) is None:
        return AbsenceCause.NO_ANSWER, f"the node of {subscription.network} gave its receipt, but not the transaction"
    status = "failed" if mined.reverted else "succeeded"
    if not any(evidence.includes(each, tx.sender, mined.block) for each in source.senders):
        mismatch = f"it is from {tx.sender}, which the trigger's `from` does not have"
    elif not evidence.includes(source.emitters, tx.to, mined.block):
        mismatch = f"it is to {tx.to}, which the trigger does not watch" if tx.to else "it creates a contract"
    elif source.event.of_function and tx.selector != source.event.prefix:
        mismatch = f"its selector is {tx.selector or 'empty'}, and that of {_name(source)} is {source.event.prefix}"
    elif source.status not in ("any", status):
        return AbsenceCause.OTHER_STATUS, f"it {status} in block {mined.block}, and `status` is {source.status}"
    elif unread:
        return AbsenceCause.NOT_READ, unread
    else:
        detail = (
            f"block {mined.block} has been read, but it is not stored: it has been pruned, or the project was edited"
        )
        return AbsenceCause.NOT_STORED, detail
    if not source.internal:
        return AbsenceCause.OTHER_CALLS, f"{mismatch}; calls within it count only with `internal: true`"
    return (
        (AbsenceCause.NOT_READ, unread)
        if unread
        else (AbsenceCause.OTHER_CALLS, f"{mismatch}, and no call within it fits")
    )


def _name(source: Source) -> str:
    return f"{source.contract}.{source.event.name}"
