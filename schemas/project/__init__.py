"""A project file once it has been checked: names resolved, expressions compiled, defaults filled in."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rflow.abi import Abi
from rflow.schemas.masking.redaction import Redactor
from rflow.schemas.project.address_book import AddressBook
from rflow.schemas.project.channels import Channel
from rflow.schemas.project.exports import Export
from rflow.schemas.project.lists import ChangingList
from rflow.schemas.project.signers import KeySource, Recipients, TokenBudget
from rflow.schemas.project.subscriptions import Depth, Purpose, Source, Subscription
from rflow.schemas.project.waits import WaitStep, wait_steps
from rflow.schemas.project.workflows import Workflow

if TYPE_CHECKING:
    from rflow.schemas.project.loader.kinds import Kinds


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def context(self) -> ssl.SSLContext:
        """Raises `OSError` for a file that cannot be read."""
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file)
        return context


@dataclass(frozen=True)
class Sasl:
    mechanism: str
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class KafkaSettings:
    bootstrap: str | None = None  # None: embedded
    tls: Tls | None = None
    sasl: Sasl | None = None
    replication: int | None = None  # None: as many as there are brokers, up to three
    partitions: int = 4  # of the runs and matches topics; the others have one, to keep their order
    retention_seconds: int = 7 * 86400
    stack: Path | None = None  # another project's `.rflow/`, which has the login if `bootstrap` is its broker


@dataclass(frozen=True)
class Retention:
    """How long Postgres keeps things. None is for ever."""

    runs_seconds: int | None = 90 * 86400
    claims_seconds: int | None = 90 * 86400
    events_seconds: int | None = None


@dataclass(frozen=True)
class Stall:
    after_seconds: float
    channel: str


@dataclass(frozen=True)
class Health:
    """Who is told of a problem once it has lasted `after_seconds`, and what is pinged while there is none."""

    channels: tuple[str, ...] = ()
    after_seconds: float = 120.0
    heartbeat_url: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Network:
    name: str
    chain_id: int
    rpc: tuple[str, ...] = field(repr=False)
    ws: str | None = field(default=None, repr=False)
    poll_seconds: float = 1.0
    confirmations: Depth = "finalized"
    stall: Stall | None = None
    reorg_window: int = 256  # blocks of history in which a reorg can be taken back
    max_range: int | None = None  # blocks in one eth_getLogs
    max_logs: int | None = None  # where the node cuts its answer off without saying so
    requests_per_second: float | None = None
    fixed_poll: bool = False  # whether `poll_seconds` was given in the file, and so is kept to exactly
    explorer: str | None = None  # a URL with no slash at its end


@dataclass(frozen=True)
class Contract:
    name: str
    abi: Abi
    addresses: Mapping[str, tuple[str, ...]]  # by network; only fixed ones, so none for `any`, a factory or a list


@dataclass(frozen=True)
class Budget:
    """The most native currency, value and fees together, that a signer spends on one network."""

    amount_wei: int
    window_seconds: float | None = None  # None: ever


@dataclass(frozen=True)
class Signer:
    name: str
    key: KeySource = field(repr=False)
    allow: frozenset[str] | None = None  # lower-case addresses that it may send to; None: any
    max_fee_per_gas: int | None = None
    budget: Budget | None = None
    replace_after_seconds: float | None = None  # None: a few of the chain's blocks
    token_budgets: tuple[TokenBudget, ...] = ()
    recipients: Recipients | None = None  # None: any

    def token_budget(self, network: str, token: str) -> TokenBudget | None:
        return next((budget for budget in self.token_budgets if (network, token) in budget.tokens), None)


@dataclass(frozen=True)
class Project:
    name: str
    path: Path
    kafka: KafkaSettings
    database_url: str | None = field(repr=False)  # None: embedded
    retention: Retention
    networks: Mapping[str, Network]
    contracts: Mapping[str, Contract]
    channels: Mapping[str, Channel]
    signers: Mapping[str, Signer]
    workflows: Mapping[str, Workflow]
    indexes: tuple[Subscription, ...]
    redactor: Redactor
    disabled: Mapping[str, Workflow] = field(default_factory=dict)  # those with `enabled: false`; not in `workflows`
    files: tuple[Path, ...] = ()  # those it was read from: the project file, .env, included files and ABI files
    include: tuple[str, ...] = ()  # its patterns; `includes.matching_files` finds files that were added since
    lists: Mapping[str, ChangingList] = field(default_factory=dict)  # those that change while rflow runs
    written: Mapping[str, Any] = field(default_factory=dict, repr=False)  # its files' content, with no variable read
    exports: Mapping[str, Export] = field(default_factory=dict)
    address_book: AddressBook = field(default_factory=AddressBook, repr=False, compare=False)
    health: Health = Health()
    warnings: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    earlier: tuple[Workflow, ...] = ()  # definitions from before an edit that have unfinished runs, newest first
    settling: tuple[Subscription, ...] = ()  # their triggers, where a reorg has paused such a run
    kinds: "Kinds | None" = field(default=None, repr=False, compare=False)  # those that it was loaded with
    # From a name, a stored definition and the redactor to teach; see `restore_workflow`.
    compile_workflow: Callable[[str, str, Redactor], Workflow] | None = field(default=None, repr=False, compare=False)

    @property
    def state_folder(self) -> Path:
        return self.path.parent / ".rflow"

    @cached_property
    def waits(self) -> Mapping[str, WaitStep]:
        return wait_steps([*self.workflows.values(), *self.earlier])

    @cached_property
    def subscriptions(self) -> tuple[Subscription, ...]:
        triggers = (
            subscription for workflow in self.workflows.values() for subscription in workflow.trigger_subscriptions
        )
        waits = (subscription for step in self.waits.values() for subscription in step.subscriptions)
        exports = (subscription for export in self.exports.values() for subscription in export.subscriptions)
        return (*triggers, *waits, *self.settling, *self.indexes, *exports)

    def subscriptions_on(self, network: str) -> tuple[Subscription, ...]:
        return tuple(subscription for subscription in self.subscriptions if subscription.network == network)

    def sources_on(self, network: str) -> tuple[Source, ...]:
        return tuple(
            {
                source.id: source for subscription in self.subscriptions_on(network) for source in subscription.sources
            }.values()
        )

    @cached_property
    def subscribed_networks(self) -> tuple[str, ...]:
        return tuple(name for name in self.networks if self.subscriptions_on(name))

    @cached_property
    def bounded(self) -> bool:
        """Whether every trigger, index and export has an end, so that `rflow run` has one too."""
        ends = [subscription.end for subscription in self.subscriptions if subscription.purpose is not Purpose.WAIT]
        return bool(ends) and None not in ends and not any(workflow.polls for workflow in self.workflows.values())
