"""Says what putting an edited project to work would do, by comparing it with the newest generation and its cursors."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.errors import UserError
from rflow.ops.reloading import generations
from rflow.ops.reloading.outline import Outline, SubscriptionOutline, WorkflowOutline, outline_of
from rflow.schemas.keys import purpose_in
from rflow.schemas.project import Project
from rflow.schemas.project.exports import Export, FinalTopic, event_identities
from rflow.schemas.project.subscriptions import Purpose

SQL = named_sql(__file__)


class EditEffect(StrEnum):
    STARTS = "starts"
    STOPS = "stops"
    CHANGES = "changes"
    CATCHES_UP = "catches up"
    REFIRES = "refires"
    HELD = "held"
    PAYS = "pays"
    REFUSED = "refused"


@dataclass(frozen=True)
class Consequence:
    subject: str  # such as `workflows.payout` or `channels.ops`
    effect: EditEffect
    detail: str


@dataclass(frozen=True)
class _Deployed:
    outline: Outline
    heads: dict[str, int]
    cursors: dict[tuple[str, str], tuple[list[str], int, int]]  # the sources, start and next block, by network and id
    unfinished: dict[str, int]  # the number of runs, by workflow


async def consequences(conn: Connection, project: Project) -> list[Consequence]:
    deployed = _Deployed(
        await generations.newest_outline(conn) or Outline({}, {}),
        dict(await fetch_all(conn, SQL["heads"])),
        {(network, key): tuple(cursor) for network, key, *cursor in await fetch_all(conn, SQL["cursors"])},
        dict(await fetch_all(conn, SQL["unfinished"])),
    )
    old = deployed.outline
    new = outline_of(project)
    found = [
        Consequence(f"workflows.{name}", effect, detail)
        for name in {**new.workflows, **old.workflows}
        for effect, detail in _of_workflow(name, new, deployed)
    ]
    for name in {**new.entries, **old.entries} if old.entries else ():
        if new.entries.get(name) != old.entries.get(name):
            how = "added" if name not in old.entries else "edited" if name in new.entries else "removed"
            found.append(Consequence(name, EditEffect.CHANGES, f"it is {how}"))
    for export in project.exports.values():
        if new.entries[name := f"exports.{export.name}"] != old.entries.get(name):
            found += [Consequence(name, effect, detail) for effect, detail in await _of_export(conn, export)]
    return found


async def _of_export(conn: Connection, export: Export) -> list[tuple[EditEffect, str]]:
    stored = await fetch_all(conn, SQL["exported"], {"destination": str(export.destination)})
    follows_renames = isinstance(export.destination, FinalTopic)
    effects = []
    for each in export.subscriptions:
        begun = {label: identity for network, label, identity in stored if network == each.network}
        events = event_identities(each)
        known = set(begun.values()) if follows_renames else set()
        added = sorted(label for label, identity in events.items() if label not in begun and identity not in known)
        if len(added) < len(events):
            detail = f"what it has written of {each.network} stays as it is, and the edit counts for later blocks"
            effects.append((EditEffect.CHANGES, detail))
        if added and (begun or each.start != "latest"):
            words: dict[object, str] = {"earliest": "the first block", "latest": "the block at which it began"}
            start = words.get(each.start, f"block {each.start}")
            effects.append((EditEffect.CATCHES_UP, f"it writes {', '.join(added)} of {each.network} from {start}"))
    return effects


async def refuse_past_payments(conn: Connection, project: Project) -> None:
    """Raises what the indexer would, before the edit has taken over from anything."""
    for each in await consequences(conn, project):
        if each.effect is EditEffect.REFUSED:
            raise UserError(f"{each.subject}: {each.detail}")


def _of_workflow(name: str, new: Outline, deployed: _Deployed) -> Iterator[tuple[EditEffect, str]]:
    before = deployed.outline.workflows.get(name)
    after = new.workflows.get(name)
    unfinished = deployed.unfinished.get(name, 0)
    runs = f"{unfinished:,} unfinished run{'s' * (unfinished != 1)}"
    if after == before:
        return
    if after is None:
        yield EditEffect.STOPS, "it fires no more" + (f", and its {runs} go on" if unfinished else "")
        if before and before.payments and unfinished:
            yield EditEffect.HELD, f"the unsigned payments of its {runs} wait for `rflow resume {name}`"
        return
    if before is None:
        yield EditEffect.STARTS, "it is new"
    elif before.version != after.version:
        yield EditEffect.CHANGES, "it is edited" + (f"; its {runs} keep their steps" if unfinished else "")
    else:
        yield EditEffect.CHANGES, "a contract, constant, list or variable that it reads is edited"
    triggers = [each for each in after.subscriptions if purpose_in(each.id) != Purpose.WAIT]
    behind = [(each, first) for each in triggers if (first := _reads_from(each, before, deployed)) is not None]
    for subscription, first in behind:
        yield EditEffect.CATCHES_UP, f"it reads {subscription.network} from {first}"
        if other := _fired_before(name, subscription, new, deployed):
            yield EditEffect.REFIRES, f"events that `{other}` has fired for on {subscription.network} fire again"
    if after.payments:
        yield from _of_payments(before, after, [subscription for subscription, _ in behind], deployed)


def _reads_from(subscription: SubscriptionOutline, before: WorkflowOutline | None, deployed: _Deployed) -> str | None:
    """Where the edit makes it read past blocks from. This follows `Cursors._adopt` in streams/matching/cursors.py."""
    start = subscription.start
    head = deployed.heads.get(subscription.network)
    in_the_past = start == "earliest" or (isinstance(start, int) and (head is None or start <= head))
    from_start = "its contract's first block" if start == "earliest" else f"block {start}"
    if (cursor := deployed.cursors.get((subscription.network, subscription.id))) is None:
        return from_start if in_the_past else None
    sources, first_block, next_block = cursor
    old = _namesake(subscription, before)
    earlier = start < first_block if isinstance(start, int) else old is not None and old.start != start
    if in_the_past and (earlier or sources != subscription.sources):
        return from_start
    resumes = old is None or old.end != subscription.end
    return f"block {next_block}, where it stopped" if resumes and head is not None and next_block <= head else None


def _namesake(subscription: SubscriptionOutline, workflow: WorkflowOutline | None) -> SubscriptionOutline | None:
    place = (subscription.network, subscription.id)
    return next(
        (each for each in (workflow.subscriptions if workflow else ()) if (each.network, each.id) == place), None
    )


def _fired_before(name: str, subscription: SubscriptionOutline, new: Outline, deployed: _Deployed) -> str | None:
    """Runs are known by their workflow's name and kind, so a change of either forgets what has fired."""
    for other, workflow in deployed.outline.workflows.items():
        renamed = other not in new.workflows and name not in deployed.outline.workflows
        if renamed or (other == name and workflow.kind != new.workflows[name].kind):
            alike = (each for each in workflow.subscriptions if each.network == subscription.network)
            if any(set(each.sources) & set(subscription.sources) for each in alike):
                return other
    return None


def _of_payments(
    before: WorkflowOutline | None, after: WorkflowOutline, behind: list[SubscriptionOutline], deployed: _Deployed
) -> Iterator[tuple[EditEffect, str]]:
    if before is None or (before.payments, before.subscriptions) != (after.payments, after.subscriptions):
        yield EditEffect.PAYS, "it pays as it is now written, for what happens from now on"
        yield EditEffect.HELD, "a payment for an earlier event is held, unless the workflow called for it at that time"
    for subscription in behind:
        old = _namesake(subscription, before)
        moved = old is not None and (old.sources, old.start) != (subscription.sources, subscription.start)
        is_new = (subscription.network, subscription.id) not in deployed.cursors
        if subscription.start != "latest" and subscription.network in deployed.heads and (moved or is_new):
            detail = (
                f"it sends funds and starts in the past on {subscription.network}, so it would pay for past events. "
                "Use `start_block: latest`, or pass --allow-past-payments"
            )
            yield EditEffect.REFUSED, detail
