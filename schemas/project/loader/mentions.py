"""Reads the `event` or the `transaction` that a trigger lists or a step waits for."""

from typing import NamedTuple

from rflow.schemas.project.loader import workflow_shapes as shapes
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.events import Mention, Watched
from rflow.schemas.project.loader.nodes import Node
from rflow.schemas.project.loader.sections import gathered
from rflow.schemas.project.loader.transactions import TransactionMention


class Mentioned(NamedTuple):
    node: Node
    shape: shapes.MatchShape
    mention: Watched


def read_listed(outer: Node, catalog: Catalog) -> Mentioned:
    beside = ("where", "confirmations", "start_block", "end_block")
    return _read(outer, catalog, beside, shapes.ListedEventShape, shapes.ListedTransactionShape)


def read_awaited(outer: Node, catalog: Catalog) -> Mentioned:
    return _read(outer, catalog, ("where", "confirmations"), shapes.AwaitedEventShape, shapes.AwaitedTransactionShape)


def read_transaction(node: Node, catalog: Catalog, model: type[shapes.AwaitedTransactionShape]) -> Mentioned:
    if not node.given:
        raise node.refuse("is empty; say which transactions, or write {} for all")
    shape = model.at(node)
    return Mentioned(node, shape, TransactionMention(node, catalog, shape))


def _read(
    outer: Node,
    catalog: Catalog,
    beside: tuple[str, ...],
    event: type[shapes.AwaitedEventShape],
    transaction: type[shapes.AwaitedTransactionShape],
) -> Mentioned:
    node = gathered(outer, beside)
    if "transaction" in outer.entries():
        return read_transaction(node, catalog, transaction)
    return Mentioned(node, event.at(node), Mention(node, catalog))
