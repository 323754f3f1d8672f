"""The keys of a workflow. Their descriptions go into the JSON Schema for editors."""

from typing import Any, Literal

from rflow.schemas.project.loader.sections import Apart, Section, optional, required
from rflow.schemas.project.loader.values import Confirmations, Count, Duration, Flag, Name, Pause, Text, Whole
from rflow.schemas.project.steps import Retry
from rflow.schemas.project.workflows import Workflow

Names = str | list[str]
Amount = str | int
Block = str | int | dict[str, str | int]
Condition = str | bool
Arguments = list[Any] | str


class LimitShape(Section):
    count: Count = required("The most runs in one window.")
    window: Duration = required("The length of the window.")


class ThrottleShape(Section):
    threshold: Apart[LimitShape] = required("How many runs may fire in how much block time.")
    cooldown: Pause | None = optional("How long matches are then suppressed. Default: until the window ends.")
    key: Apart[str] = optional("An expression; each of its values is throttled apart.")


class MatchShape(Section):
    """The keys that an event and a transaction share."""

    network: Apart[Names] = optional("A name under `networks`, or a list of them. Optional with one network.")
    where: Apart[Condition] = optional("A filter: one whole ${{ }}.")
    confirmations: Confirmations = optional("How deep its block must be: 0 (default), N, safe or finalized.", 0)
    start_block: Apart[Block] = optional("earliest, latest (default), a block number, or a map by network.")


class EndingShape(MatchShape):
    end_block: Apart[Block] = optional("live (default), a block number, or a map by network.")


class AwaitedEventShape(MatchShape):
    contract: Apart[Names] = required("A name under `contracts`, or a list of them.")
    name: Apart[Names] = required("An event's name or signature, or a list of them.")


class ListedEventShape(AwaitedEventShape, EndingShape):
    pass


class AwaitedTransactionShape(MatchShape):
    sender: Apart[Names] = optional("Addresses, contracts' names or ${{ lists.NAME }}. Default: any.", alias="from")
    to: Apart[Names] = optional("Addresses, contracts' names or ${{ lists.NAME }}. Default: any.")
    contract: Apart[Names] = optional("The contract that is called: a name under `contracts`, or a list of them.")
    function: Apart[Names] = optional("A function's name or signature, or a list of them.")
    status: Literal["succeeded", "failed", "any"] = optional("succeeded (default), failed or any.", "succeeded")
    internal: Flag = optional("true also matches the calls that contracts make. It needs a node with traces.", False)


class ListedTransactionShape(AwaitedTransactionShape, EndingShape):
    pass


class ListingShape(Section):
    id: Name = required("The event's name in expressions, as events.ID.")
    event: Apart[ListedEventShape] = optional("The event to match.")
    transaction: Apart[ListedTransactionShape] = optional("The transaction to match, in place of an event.")
    where: Apart[Condition] = optional("The same as inside `event`.")
    confirmations: Apart[str | int] = optional("The same as inside `event`.")
    start_block: Apart[Block] = optional("The same as inside `event`.")
    end_block: Apart[Block] = optional("The same as inside `event`.")


class WatchingShape(Section):
    """A trigger that watches one event, for each key apart."""

    event: Apart[ListedEventShape] = optional("The event to watch.")
    transaction: Apart[ListedTransactionShape] = optional("The transaction to watch, in place of an event.")
    key: Apart[Any] = optional("An expression over `event`; each of its values has an alarm of its own.")
    where: Apart[Condition] = optional("The same as inside `event`.")
    confirmations: Apart[str | int] = optional("The same as inside `event`.")
    start_block: Apart[Block] = optional("The same as inside `event`.")
    end_block: Apart[Block] = optional("The same as inside `event`.")


class QueryShape(Section):
    sql: Text = required("One read-only statement.")
    args: Apart[Arguments] = optional("The values of $1, $2 and so on.")
    form: Literal["auto", "rows"] = optional(
        "`rows` makes the output a list of rows, however many.", "auto", alias="as"
    )


class ReadShape(Section):
    contract: Apart[str] = optional("A name under `contracts`.")
    function: Text | None = optional("The function's name or signature.")
    args: Apart[Arguments] = optional("The function's arguments.")
    address: Apart[str] = optional("Which address to call, for a contract that has several.")
    balance: Apart[str] = optional("An address whose native balance is read, in place of a call.")
    network: Apart[str] = optional("A name under `networks`, or an expression. Optional with one network.")


class TriggerShape(Section):
    """Triggers have no key in common: each key is a registered kind."""


class RetryShape(Section):
    attempts: Count | None = optional("How many tries, the first included.")
    max_attempts: Count | None = optional("Another name for attempts.")
    backoff: Pause = optional("The first pause, which then doubles. Default: 1s.", Retry.backoff_seconds)
    max_backoff: Pause | None = optional("The longest pause. Default: 1m.")


class StepShape(Section):
    id: Name | None = optional("The step's name in expressions, as steps.ID.output.")
    condition: Apart[Condition] = optional("The step is skipped unless this holds.", alias="if")
    retry: Apart[int | str | bool | RetryShape] = optional("How many further tries, or attempts and backoff.")
    timeout: Duration | None = optional("The time allowed for one attempt.")
    for_each: Apart[Arguments] = optional("A list. The step runs once for each `item`, and its output is a list.")
    continue_on_error: Flag = optional("true lets the run go on if the step fails. See steps.ID.error.", False)


class WorkflowShape(Section):
    description: Text | None = optional("A note for people.")
    enabled: Flag = optional("false keeps the workflow checked, but starts no runs. Default: true.", True)
    trigger: Apart[TriggerShape] = required("What starts a run.")
    steps: Apart[list[StepShape]] = optional("What a run does, in order.")
    on_failure: Apart[list[StepShape]] = optional("Runs when a step or a filter fails.")
    on_reorg: Apart[list[StepShape]] = optional("Runs when a reorg orphans a run's event.")
    on_return: Apart[list[StepShape]] = optional("Runs when an orphaned event comes back.")
    on_timeout: Apart[list[StepShape]] = optional("Runs when an `all` correlation expires incomplete.")
    on_recover: Apart[list[StepShape]] = optional("Runs when the alarm that a run raised is over.")
    reorg_grace: Whole = optional("Blocks in which an orphaned event may return. Default: 3.", Workflow.reorg_grace)
    rate_limit: Apart[LimitShape] = optional("Delays runs beyond this rate.")
    concurrency: Count | None = optional("The most runs at once.")
