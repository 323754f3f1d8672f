"""What is stored of a project, to tell one generation from another and to say what an edit does. It holds no secret.

Machines may differ in the addresses of servers and nodes, and in variables that only steps read, so those are left out.
"""

from typing import Any

from msgspec import Struct

from rflow.schemas.keys import digest
from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import Start, Subscription
from rflow.schemas.project.workflows import Workflow, expression_digest
from rflow.sinks.payments.past.terms import terms_of

_OF_THE_MACHINE = ("kafka", "database", "include")
_OF_THE_NODE = ("rpc", "ws")


class SubscriptionOutline(Struct, frozen=True):
    id: str
    network: str
    sources: list[str]
    start: Start
    end: int | None
    where: str | None


class WorkflowOutline(Struct, frozen=True):
    version: str
    kind: str
    subscriptions: list[SubscriptionOutline]
    payments: str | None  # a digest of what decides on its payments; None if it makes none


class Outline(Struct, frozen=True):
    workflows: dict[str, WorkflowOutline]
    entries: dict[str, str]  # a digest of each other entry of the file, by a name such as `channels.ops`

    @property
    def digest(self) -> str:
        return digest([sorted(self.workflows.items()), sorted(self.entries.items())])


def outline_of(project: Project) -> Outline:
    workflows = {name: _of_workflow(project, workflow) for name, workflow in project.workflows.items()}
    entries = {}
    for section, value in project.written.items():
        if section in (*_OF_THE_MACHINE, "workflows") or section.startswith("x-"):
            continue
        for name, entry in value.items() if isinstance(value, dict) else [(None, value)]:
            kept = _without(entry, _OF_THE_NODE) if section == "networks" else entry
            entries[section if name is None else f"{section}.{name}"] = digest(project.redactor.value(kept))
    for subscription in project.indexes:
        name = f"contracts.{subscription.owner}"
        entries[name] = digest([entries[name], subscription.fingerprint])
    for export in project.exports.values():
        name = f"exports.{export.name}"
        fingerprints = [[each.network, each.fingerprint, each.end] for each in export.subscriptions]
        entries[name] = digest([entries[name], fingerprints, expression_digest(export.where)])
    return Outline(workflows, entries)


def _of_workflow(project: Project, workflow: Workflow) -> WorkflowOutline:
    terms = terms_of(workflow, project.redactor)
    payments = digest([sorted(terms.values.items()), terms.firing]) if terms.payments else None
    return WorkflowOutline(
        workflow.version, workflow.trigger.key, list(map(_of_subscription, workflow.subscriptions)), payments
    )


def _of_subscription(subscription: Subscription) -> SubscriptionOutline:
    sources = sorted(source.plain_id for source in subscription.sources)
    blocks = (subscription.start, subscription.end)
    return SubscriptionOutline(
        subscription.id, subscription.network, sources, *blocks, expression_digest(subscription.where)
    )


def _without(entry: Any, keys: tuple[str, ...]) -> Any:
    return {key: value for key, value in entry.items() if key not in keys}
