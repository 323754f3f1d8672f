"""Reads a workflow's trigger and lists of steps, and warns of risky combinations of them."""

from collections.abc import Mapping
from functools import partial

from rflow.expr import Nullable, Type
from rflow.expr.errors import choices
from rflow.schemas import exact_json
from rflow.schemas.project import Project
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import ERROR, REORG, RUN_ROOTS, loosened
from rflow.schemas.project.loader.steps import StepReader
from rflow.schemas.project.loader.triggers import TriggerReader
from rflow.schemas.project.loader.tx_use import with_used_transactions
from rflow.schemas.project.loader.workflow_shapes import LimitShape, WorkflowShape
from rflow.schemas.project.sql_check import tables_read
from rflow.schemas.project.steps import Step
from rflow.schemas.project.subscriptions import Phase, Subscription
from rflow.schemas.project.workflows import Handler, RateLimit, Workflow
from rflow.schemas.tables import table_for

# For each list of steps, the other lists whose outputs it can read. A list comes after those that it reads.
_SEES = {
    Handler.STEPS: (),
    Handler.ON_TIMEOUT: (),
    Handler.ON_REORG: (Handler.STEPS,),
    Handler.ON_RETURN: (Handler.STEPS,),
    Handler.ON_RECOVER: (Handler.STEPS,),
    Handler.ON_FAILURE: (Handler.STEPS, Handler.ON_TIMEOUT, Handler.ON_RECOVER),
}


def read_workflow(name: str, node: Node, catalog: Catalog) -> Workflow:
    shape = WorkflowShape.at(node)
    reader = TriggerReader(name, catalog)
    trigger = node.attempt(lambda: reader.read(node["trigger"])) if node["trigger"].given else None
    subscriptions = Workflow(name, trigger).trigger_subscriptions if trigger else None
    handlers = _handlers(name, node, catalog, reader.roots, subscriptions)
    limit = node.attempt(lambda: _rate_limit(node["rate_limit"])) if node["rate_limit"].given else None
    if not any(node[handler].given for handler in Handler):
        node["steps"].mistake("is required. What a run does, in order.")
    # `enabled` is left out, so that switching a workflow off and on keeps its version.
    written = {key: child.item.plain for key, child in node.entries().items() if key != "enabled"}
    definition = exact_json.dumps(written).decode()
    limits = (reader.throttle, shape.reorg_grace, limit, shape.concurrency)
    workflow = Workflow(name, needed(trigger), handlers, *limits, definition, shape.enabled)
    _warn_of_idle_handlers(node, workflow)
    _warn_of_payments_at_head(node, workflow)
    _warn_of_racing_guards(node, workflow)
    _warn_of_depths(node, workflow, catalog)
    return with_used_transactions(workflow)


def _rate_limit(node: Node) -> RateLimit:
    shape = LimitShape.at(node)
    return RateLimit(shape.count, shape.window)


def _handlers(
    name: str, node: Node, catalog: Catalog, roots: Mapping[str, Type], subscriptions: tuple[Subscription, ...] | None
) -> dict[Handler, tuple[Step, ...]]:
    earlier: list[Step] = []
    outputs: dict[Handler, dict[str, Type]] = {}
    handlers = {}
    for handler in (handler for handler in _SEES if node[handler].given):
        seen = {key: loosened(type_) for other in _SEES[handler] for key, type_ in outputs.get(other, {}).items()}
        reader = StepReader(name, catalog, subscriptions, tuple(earlier), _roots(handler, roots), seen)
        if steps := node.attempt(partial(reader.read, node[handler], handler)):
            handlers[handler] = steps
            earlier += steps
        outputs[handler] = reader.visible
    return handlers


def _roots(handler: Handler, fired: Mapping[str, Type]) -> dict[str, Type]:
    roots = {**fired, **RUN_ROOTS}
    match handler:
        case Handler.ON_REORG | Handler.ON_RETURN:
            roots["reorg"] = Nullable(REORG) if handler is Handler.ON_RETURN else REORG
        case Handler.ON_TIMEOUT if "events" in fired:
            roots["events"] = loosened(fired["events"])
        case Handler.ON_FAILURE:  # a filter may have failed before these values were known
            roots |= {root: loosened(type_) for root, type_ in fired.items()} | {"error": ERROR}
    return roots


def _warn_of_idle_handlers(node: Node, workflow: Workflow) -> None:
    if Handler.ON_TIMEOUT in workflow.handlers and not workflow.trigger.times_out:
        node[Handler.ON_TIMEOUT].warn("never runs: only an `all` trigger expires; a step's timeout starts on_failure")
    if Handler.ON_RECOVER in workflow.handlers and not workflow.trigger.recovers:
        node[Handler.ON_RECOVER].warn(f"never runs: this `{workflow.trigger.key}` trigger has no alarm that ends")
    final = all(
        each.confirmations == "finalized" and Phase.UNCONFIRMED not in each.phases
        for each in workflow.trigger_subscriptions
    )
    for handler in (Handler.ON_REORG, Handler.ON_RETURN):
        if handler in workflow.handlers and final:
            reason = "the trigger has no event" if workflow.polls else "a finalized event is not orphaned"
            node[handler].warn(f"never runs: {reason}")


def _warn_of_payments_at_head(node: Node, workflow: Workflow) -> None:
    fired = (Handler.STEPS, Handler.ON_TIMEOUT, Handler.ON_RECOVER)
    for step in (step for handler in fired for step in workflow.handlers.get(handler, ())):
        unguarded = step.action.payment and step.action.payment.wait_for != "confirmed"
        if unguarded and any(_may_run_at_head(step, subscription) for subscription in workflow.trigger_subscriptions):
            node["trigger"].warn(
                f"fires at head, and {step.label} sends funds: a reorg can orphan the event after the transaction "
                "is sent. Set `confirmations`, or `wait_for: confirmed` on the step"
            )


def _warn_of_racing_guards(node: Node, workflow: Workflow) -> None:
    for handler, steps in workflow.handlers.items() if workflow.concurrency != 1 else ():
        for at, step in enumerate(steps):
            reads_state = step.condition and any(path[0] == "state" for path in step.condition.paths)
            if step.action.pays and reads_state and any(later.action.writes_state for later in steps[at:]):
                node[handler].warn(
                    f"the `if` of {step.label} reads state that is written only after it has paid. Runs overlap, so "
                    "several can pass it. Use `token_budgets`, test the output of an earlier `set_state` with `add`, "
                    "or set `concurrency: 1`"
                )


def _may_run_at_head(step: Step, subscription: Subscription) -> bool:
    if subscription.confirmations == 0 or Phase.CONFIRMED not in subscription.phases:
        return True
    guards = step.condition.guards if step.condition else ()
    only_confirmed = any(g.path == ("trigger", "phase") and Phase.UNCONFIRMED not in g.values for g in guards)
    return Phase.UNCONFIRMED in subscription.phases and not only_confirmed


def warn_of_unknown_tables(node: Node, project: Project) -> None:
    """A warning only, since a table that an earlier project file filled can still be read."""
    read = [(name, table) for name, workflow in project.workflows.items() for table in _tables_read(workflow)]
    subscriptions = project.subscriptions if read else ()
    sources = {source.id: source for subscription in subscriptions for source in subscription.sources}
    indexed = {table_for(source.contract, source.event).qualified_name for source in sources.values()}
    for name, table in read:
        if table.startswith("rflow_indexer") and table not in indexed:
            node[name].warn(f"reads {table}, which no trigger or `index_events` fills. {choices(table, indexed)}")


def _tables_read(workflow: Workflow) -> list[str]:
    queries = [step.action.query for step in workflow.every_step if step.action.query]
    tables = [*workflow.trigger.tables_read(), *(table for query in queries for table in tables_read(query.sql))]
    return list(dict.fromkeys(f"{schema}.{table}" for schema, table in tables))


def _warn_of_depths(node: Node, workflow: Workflow, catalog: Catalog) -> None:
    for subscription in workflow.subscriptions:
        network = catalog.networks[subscription.network]
        if (
            network
            and isinstance(subscription.confirmations, int)
            and subscription.confirmations > network.reorg_window
        ):
            node.warn(
                f"waits for {subscription.confirmations} confirmations, but a reorg deeper than {network.reorg_window} "
                f"blocks halts {network.name}; raise its reorg_window"
            )
