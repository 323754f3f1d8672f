"""Prepares a project, which may have been edited, for the runs that began before the edit."""

from dataclasses import fields, replace

from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.errors import PermanentError
from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import Purpose, SettlingSubscription, Subscription
from rflow.sinks.runner.definitions import Definitions

SQL = named_sql(__file__)


async def with_earlier_definitions(conn: Connection, project: Project, known: Definitions | None = None) -> Project:
    """Returns the project with extra subscriptions for the events that its unfinished runs still need."""
    definitions = known or Definitions(project)
    current = {workflow.version for workflow in project.workflows.values()}
    rows = await fetch_all(conn, SQL["unfinished_definitions"])
    found = [await definitions.find(conn, name, version) for name, version in rows if version not in current]
    earlier = {workflow.version: workflow for workflow in found if not isinstance(workflow, PermanentError)}
    settling: dict[tuple[str, str], Subscription] = {}
    for version, network, slot, fork_block in await fetch_all(conn, SQL["in_doubt"]) if earlier else ():
        for subscription in earlier[version].trigger_subscriptions if version in earlier else ():
            if (subscription.network, subscription.slot) == (network, slot) and not _is_still_watched(
                subscription, project
            ):
                own = {field.name: getattr(subscription, field.name) for field in fields(Subscription)}
                settling.setdefault(
                    (network, subscription.id), replace(SettlingSubscription(**own), start=fork_block + 1)
                )
    return replace(project, earlier=tuple(earlier.values()), settling=tuple(settling.values()))


def _is_still_watched(subscription: Subscription, project: Project) -> bool:
    workflow = project.workflows.get(subscription.owner)
    alike = (each for each in (workflow.trigger_subscriptions if workflow else ()) if each.kind == subscription.kind)
    sources = {source.plain_id for each in alike if each.network == subscription.network for source in each.sources}
    return all(source.plain_id in sources for source in subscription.sources)


def same_subscriptions(one: Project, other: Project) -> bool:
    """Whether two results of `with_earlier_definitions` for one project file ask for the same events."""

    def wanted(project: Project) -> object:
        waits = {key: step.wanted for key, step in project.waits.items()}
        return waits, {
            (subscription.network, subscription.id, subscription.fingerprint) for subscription in project.settling
        }

    return wanted(one) == wanted(other)


async def start_new_waits(conn: Connection, project: Project) -> None:
    """Sets the first block of a `wait_for` step that an edit has added or moved.

    Its trigger resumes from its cursor, so the step would miss events if it began at the head.
    """
    for subscription in project.subscriptions:
        if (
            subscription.purpose is Purpose.WAIT
            and subscription.start == "latest"
            and subscription.owner in project.workflows
        ):
            triggers = [trigger.id for trigger in project.workflows[subscription.owner].trigger_subscriptions]
            step = {"network": subscription.network, "watch": subscription.id, "fingerprint": subscription.fingerprint}
            await conn.execute(SQL["start_new_wait"], step | {"workflow": subscription.owner, "triggers": triggers})
