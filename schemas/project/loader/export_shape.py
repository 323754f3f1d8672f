"""The keys of an export. Their descriptions go into the JSON Schema for editors."""

from typing import Any, Literal

from rflow.schemas.project.loader.sections import Apart, Section, optional
from rflow.schemas.project.loader.values import Confirmations, Count, Duration, Flag
from rflow.schemas.project.loader.workflow_shapes import AwaitedTransactionShape, Block, Condition, Names


def _as_in_a_trigger(key: str) -> Any:
    field = AwaitedTransactionShape.keys[key]
    return optional(field.description or "", field.default, field.alias)


class ExportedTransactionsShape(Section):
    sender: Apart[Names] = _as_in_a_trigger("from")
    to: Apart[Names] = _as_in_a_trigger("to")
    contract: Apart[Names] = _as_in_a_trigger("contract")
    function: Apart[Names] = _as_in_a_trigger("function")
    status: Literal["succeeded", "failed", "any"] = _as_in_a_trigger("status")
    internal: Flag = _as_in_a_trigger("internal")


class ExportShape(Section):
    events: Apart[Names] = optional("The events to export, each as CONTRACT.EVENT.")
    transactions: Apart[ExportedTransactionsShape | list[ExportedTransactionsShape]] = optional(
        "The transactions to export, chosen as in a `transaction` trigger."
    )
    topic: Apart[str] = optional("The Kafka topic that gets one flat record for each log.")
    parquet: Apart[str] = optional("The folder, or s3://BUCKET/PREFIX, that gets Parquet files.")
    confirmations: Confirmations | None = optional("How deep a log must be. Default: the network's confirmations.")
    network: Apart[Names] = optional("A name under `networks`, or a list of them. Optional with one network.")
    where: Apart[Condition] = optional("A filter over `event`: one whole ${{ }}.")
    start_block: Apart[Block] = optional("earliest, latest, a block number, or a map by network.")
    end_block: Apart[Block] = optional("live (default), a block number, or a map by network.")
    key: Apart[str] = optional("For a topic: a field of the record, or an expression over `event`. Default: id.")
    partitions: Count | None = optional("For a topic: how many partitions it is created with. Default: 1.")
    every: Duration | None = optional("For Parquet: how often new rows are written. Default: 10s, and 1m on S3.")
