"""The keys of the project file outside its workflows. Their descriptions go into the JSON Schema for editors."""

from typing import Any, Literal

from rflow.schemas.project import Health, KafkaSettings, Retention
from rflow.schemas.project.channels import Channel
from rflow.schemas.project.loader.export_shape import ExportShape
from rflow.schemas.project.loader.sections import Apart, Section, optional, required
from rflow.schemas.project.loader.values import ChainId, Confirmations, Count, Duration, Lifetime, Name, Rate, Text
from rflow.schemas.project.loader.workflow_shapes import Amount, Block, Names, WorkflowShape


class TlsShape(Section):
    ca_file: Apart[str] = optional("The certificates to trust, in PEM.")
    cert_file: Apart[str] = optional("The client's certificate, in PEM.")
    key_file: Apart[str] = optional("The client's private key, in PEM.")


class SaslShape(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = optional("How to log in.", "PLAIN")
    username: Text = required("The account on the brokers.")
    password: Text = required("The account's password.")


class KafkaShape(Section):
    bootstrap: Apart[Names] = optional("Brokers as host:port. Default: RFLOW_KAFKA, else an embedded broker.")
    tls: Apart[bool | str | TlsShape] = optional("true, or the certificate files.")
    sasl: Apart[SaslShape] = optional("Credentials for the brokers.")
    replication: Count | None = optional("Copies of each topic. Default: one for each broker, up to three.")
    partitions: Count = optional("Partitions of the runs and matches topics.", KafkaSettings.partitions)
    retention: Duration = optional("How long topics keep records. Default: 7d.", KafkaSettings.retention_seconds)


class RetentionShape(Section):
    runs: Lifetime = optional("How long ended runs are kept. Default: 90d.", Retention.runs_seconds)
    claims: Lifetime = optional("How long run keys are kept. Default: 90d.", Retention.claims_seconds)
    events: Lifetime = optional("How long rows stay in event tables. Default: forever.", Retention.events_seconds)


class StallShape(Section):
    after: Duration = required("How long without progress counts as a stall.")
    notify: Apart[str] = required("The channel that hears of a stall and of the recovery.")


class HealthShape(Section):
    notify: Apart[Names] = optional("The channel, or channels, told of each problem and of its recovery.")
    after: Duration = optional("How long a problem must last before it is sent. Default: 2m.", Health.after_seconds)
    heartbeat: Apart[str] = optional("A URL that gets a GET each minute while there is no problem.")


class NetworkShape(Section):
    chain_id: ChainId = required("The chain's id, which is checked against every endpoint.")
    rpc: Apart[Names] = required("One HTTP URL, or several for failover.")
    ws: Apart[str] = optional("A WebSocket URL that announces new blocks, in place of most polls.")
    poll_interval: Duration | None = optional("How often to ask for the head. Default: when a block is due.")
    confirmations: Confirmations | None = optional("What `wait_for: confirmed` means: a depth, safe or finalized.")
    stall: Apart[StallShape] = optional("Sends a message when the network stops advancing.")
    reorg_window: Count | None = optional("The deepest reorg that can be taken back, in blocks.")
    max_range: Count | None = optional("The most blocks in one eth_getLogs.")
    max_logs: Count | None = optional("The number of logs at which the node cuts an answer off without saying so.")
    requests_per_second: Rate | None = optional("The most requests to send in a second.")
    explorer: Apart[str] = optional(
        "The block explorer for links, such as https://etherscan.io. Known chains have one."
    )


class FactoryShape(Section):
    contract: Apart[str] = required("The contract that creates the children.")
    event: Apart[Names] = required("The event that announces a child, or a list of them.")
    child: Apart[Names] = optional("Where the event has the child's address, such as pool or params.oracle.")
    start_block: Apart[Block] = optional("Where the search starts. Default: that contract's start_block, or earliest.")


class ContractShape(Section):
    abi: Apart[str | list[Any]] = optional("A built-in such as erc20, a path, a signature, or a list of these.")
    address: Apart[Names | int | dict[str, Names | int]] = optional(
        "Addresses, ${{ lists.NAME }}, a map by network, or any."
    )
    factory: Apart[FactoryShape | list[FactoryShape]] = optional("Finds the addresses in another contract's events.")
    index_events: Apart[Names] = optional("Events to store and publish even with no trigger on them.")
    network: Apart[Names] = optional("Where index_events are read, and the default of its triggers and steps.")
    start_block: Apart[Block] = optional("Where index_events, and the search for a factory's children, start.")
    end_block: Apart[Block] = optional("Where index_events end: live or a block number.")


class ChannelShape(Section):
    fallback: Apart[str] = optional("The channel that takes the messages while this one fails.")
    fallback_after: Duration = optional(
        "How long this one must fail first. Default: 1m.", Channel.fallback_after_seconds
    )


class BudgetShape(Section):
    amount: Apart[Amount] = required("The most to spend on one network, value and fees together.")
    window: Duration | None = optional("The period that the amount is for. Default: all time.")


class TokenBudgetShape(Section):
    amount: Apart[Amount] = required("The most on one network, in the token's smallest unit: ${{ wei(50_000, 6) }}.")
    window: Duration | None = optional("The period that the amount is for. Default: all time.")


class SignerShape(Section):
    allow: Apart[Names] = optional("The only addresses and contracts that it may send to.")
    max_fee_per_gas: Apart[Amount] = optional("The highest fee that it offers, such as `50 gwei`.")
    budget: Apart[Amount | BudgetShape] = optional("The most that it spends, such as `1 ether`.")
    token_budgets: Apart[dict[str, Amount | TokenBudgetShape]] = optional(
        "The most that it transfers or approves of each token, by the name of its contract."
    )
    recipients: Apart[Names] = optional("The only addresses that may receive its tokens or ether: ${{ lists.NAME }}.")
    replace_after: Duration | None = optional("How long a transaction may be stuck before its fee is raised.")


class ListShape(Section):
    file: Apart[str] = optional("A path. The file is plain lines, CSV or JSON.")
    url: Apart[str] = optional("A URL that gives such a file.")
    sql: Apart[str] = optional("A query that gives the entries.")
    managed: bool = optional("true for a list that `rflow lists` and `update_list` steps change.", False)
    every: Duration | None = optional("How often to read it. Default: 250ms for a file, 1h for a URL, 1m for SQL.")
    column: Text | None = optional("The column or key that holds the entries, by name or by number from 1.")


class ProjectShape(Section):
    """An rflow project."""

    name: Name = required("The project's name, with which its topics and consumer groups start.")
    include: Apart[Names] = optional("More files of the project, as paths or patterns such as workflows/*.yaml.")
    kafka: Apart[Names | KafkaShape] = optional("The Kafka cluster.")
    database: Apart[str] = optional("A Postgres URL. Default: RFLOW_DATABASE_URL, else an embedded server.")
    retention: Apart[RetentionShape] = optional("How long Postgres keeps things: a duration or forever.")
    networks: Apart[dict[str, NetworkShape]] = optional("The chains, by name.")
    contracts: Apart[dict[str, ContractShape]] = optional("The contracts, by name.")
    constants: Apart[dict[str, Any]] = optional("Values for expressions, as constants.NAME.")
    secrets: Apart[dict[str, str | bool]] = optional("Values that are kept out of logs, topics and tables.")
    lists: Apart[dict[str, list[Any] | ListShape | None]] = optional("Lists for `in lists.NAME`, or where to get them.")
    channels: Apart[dict[str, ChannelShape]] = optional("Where `notify` sends messages, by name.")
    health: Apart[HealthShape] = optional("Says when anything is stuck or being dropped, and when that is over.")
    labels: Apart[dict[Any, str | int]] = optional("Names for addresses and roles, for `label` and the dashboard.")
    signers: Apart[dict[str, SignerShape]] = optional("The keys that `send_transaction` signs with, by name.")
    workflows: Apart[dict[str, WorkflowShape]] = optional("The workflows, by name.")
    exports: Apart[dict[str, ExportShape]] = optional("Final topics and Parquet lakes, by name.")
