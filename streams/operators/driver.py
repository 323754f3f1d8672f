"""Joins a workflow's operator to the ledger, which knows what has been consumed and what is throttled."""

from collections.abc import Sequence

from msgspec.structs import replace

from rflow.schemas.project import Project
from rflow.schemas.project.subscriptions import Subscription
from rflow.schemas.project.workflows import Workflow
from rflow.schemas.records import Reorg
from rflow.streams.budget import UNLIMITED, WorkBudget
from rflow.streams.firings.ledger import Ledger
from rflow.streams.matching.outputs import Due, MatcherOutput, Reached, Seen, Watermark
from rflow.streams.operators.triggers import HAS_FIRED, Narrator, StatefulTrigger, Tables


def state_tables(project: Project) -> list[str]:
    """The names of the tables in which the project's operators keep their state."""
    triggers = (workflow.trigger for workflow in project.workflows.values())
    return sorted({name for trigger in triggers if isinstance(trigger, StatefulTrigger) for name in trigger.tables})


def operator_drivers(project: Project, tables: Tables, narrator: Narrator | None = None) -> dict[str, "OperatorDriver"]:
    """One for each workflow that has a stateful trigger, by the workflow's name."""
    stateful = (workflow for workflow in project.workflows.values() if workflow.trigger.stateful)
    return {workflow.name: OperatorDriver(workflow, tables, narrator) for workflow in stateful}


class OperatorDriver:
    def __init__(self, workflow: Workflow, tables: Tables, narrator: Narrator | None = None) -> None:
        assert isinstance(workflow.trigger, StatefulTrigger)
        self.workflow = workflow
        self._counts_every_log = workflow.trigger.counts_every_log
        self._operator = workflow.trigger.operator(workflow, tables, narrator)

    @property
    def unfinished(self) -> bool:
        """Whether `settle` may have more to decide without any new matcher output."""
        return self._operator.unfinished

    def subscriptions_on(self, network: str) -> dict[str, Subscription]:
        return {
            subscription.id: subscription
            for subscription in self.workflow.trigger_subscriptions
            if subscription.network == network
        }

    def resume(self, ledger: Ledger, budget: WorkBudget) -> None:
        self._apply(ledger, [], budget)

    def settle(
        self, ledger: Ledger, network: str, outputs: Sequence[MatcherOutput], budget: WorkBudget = UNLIMITED
    ) -> Sequence[MatcherOutput]:
        """Takes one network's next outputs. If the budget runs out before a reorg, returns the outputs from it on."""
        subscriptions = self.subscriptions_on(network)
        pending: list[Due | Watermark | Reorg] = []
        for place, output in enumerate(outputs):
            if isinstance(output, (Due, Seen)):  # far quicker than `match`, and true of nearly all
                subscription = subscriptions.get(output.subscription)
                is_new = subscription is not None and ledger.is_new(subscription, output)
                if is_new and isinstance(output, Due):
                    pending.append(output)
                elif self._counts_every_log and isinstance(output, Due):
                    pending.append(replace(output, event=output.event | {HAS_FIRED: True}))
                continue
            match output:
                case Watermark():
                    pending.append(output)
                case Reached():
                    ledger.end_grace(output, only=self.workflow.name)
                case Reorg():
                    self._apply(ledger, pending, budget)
                    if self.unfinished:
                        return outputs[place:]
                    ledger.take_back(output, only=self.workflow.name)
                    pending = [output]
        self._apply(ledger, pending, budget)
        return ()

    def _apply(self, ledger: Ledger, outputs: Sequence[Due | Watermark | Reorg], budget: WorkBudget) -> None:
        for firing in self._operator.apply(outputs, budget) if outputs or self.unfinished else ():
            ledger.decide(self.workflow, firing)
