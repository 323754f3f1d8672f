"""The `transaction` trigger: a run for each transaction, or each call within one, that passes the filter."""

from rflow.schemas.project.loader.mentions import read_transaction
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.triggers import TriggerKind, TriggerReader
from rflow.schemas.project.loader.workflow_shapes import ListedTransactionShape
from rflow.schemas.project.subscriptions import CallSource
from rflow.streams.operators.single import SingleShape, SingleTrigger, read_phases


class TransactionShape(SingleShape, ListedTransactionShape):
    pass


class TransactionTrigger(SingleTrigger):
    key = "transaction"

    def describe(self) -> str:
        source = self.subscriptions[0].sources[0]
        assert isinstance(source, CallSource)
        return f"{super().describe()}, status {source.status}{', with internal calls' if source.internal else ''}"


def _read(node: Node, reader: TriggerReader) -> TransactionTrigger:
    mentioned = read_transaction(node, reader.catalog, TransactionShape)
    assert isinstance(mentioned.shape, TransactionShape)
    return TransactionTrigger(reader.one(mentioned, TransactionTrigger, read_phases(node, mentioned.shape)))


KIND = TriggerKind(
    TransactionTrigger.key,
    "Fires on a transaction, or on a call within one.",
    TransactionShape,
    trigger=TransactionTrigger,
    read=_read,
)
