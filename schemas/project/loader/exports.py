"""Reads the `exports` section."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from typing import cast

from rflow.errors import UserError
from rflow.expr import Expression, Scope
from rflow.expr.errors import choices
from rflow.schemas.export_records import record_fields
from rflow.schemas.project.exports import S3_SCHEME, Export, FinalTopic, Lake, S3Access, event_label, split_event_name
from rflow.schemas.project.loader.catalog import Catalog
from rflow.schemas.project.loader.contracts import Declared, start_on
from rflow.schemas.project.loader.document import Item
from rflow.schemas.project.loader.events import Mention
from rflow.schemas.project.loader.export_shape import ExportedTransactionsShape, ExportShape
from rflow.schemas.project.loader.nodes import Node, needed
from rflow.schemas.project.loader.scopes import (
    HINTS,
    about_event,
    compiled,
    event_type,
    is_expression,
    optional_condition,
)
from rflow.schemas.project.loader.sections import named, only_key
from rflow.schemas.project.loader.transactions import TransactionMention
from rflow.schemas.project.loader.tx_use import with_tx
from rflow.schemas.project.loader.workflow_shapes import AwaitedTransactionShape
from rflow.schemas.project.subscriptions import Purpose, Start, Subscription

SLOT = "export"  # keeps the id of an export's subscription apart from that of a contract with the same name
MOST_PARTITIONS = 1000
S3_EVERY_SECONDS = 60.0
NEEDS_PYARROW = "writing Parquet needs pyarrow: pip install 'rflow[parquet]'"

_TOPIC = re.compile(r"(?!\.{1,2}$|__)[A-Za-z0-9._-]{1,249}")
_OWN_TOPIC = re.compile(r"rflow\..+\.((logs|catchup)\..+|runs|matches|payments|heartbeats)")
_S3 = re.compile(r"s3://([a-z0-9][a-z0-9._-]+(?:/[^/?#]+)*)/*", re.IGNORECASE)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]*:/")
_ONLY_FOR = {"key": "topic", "partitions": "topic", "every": "parquet"}


def read_exports(node: Node, catalog: Catalog, environ: Mapping[str, str]) -> dict[str, Export]:
    """An export that has a mistake is left out, since the report then keeps the project from loading."""
    nodes = named(node, "export")
    found = (each.attempt(partial(_export, name, each, catalog, environ)) for name, each in nodes.items())
    exports = {export.name: export for export in found if export}
    for first, second in combinations(exports.values(), 2):
        if _places(first) & _places(second):
            nodes[second.name].mistake(f"writes to {second.destination} as `{first.name}` does; give each its own")
    return exports


def lake_at(text: str, folder: Path, environ: Mapping[str, str]) -> Lake:
    """A relative path starts at `folder`."""
    if bucket := _S3.fullmatch(text := text.strip()):
        return Lake(S3_SCHEME + bucket[1], S3_SCHEME + bucket[1], S3_EVERY_SECONDS, S3Access.of(environ))
    if not text or "\0" in text or _URL.match(text):
        raise UserError("must be a folder, or s3://BUCKET/PREFIX with no login or parameters")
    return Lake(os.path.abspath(folder / os.path.expanduser(text)), os.path.normpath(text))


def _export(name: str, node: Node, catalog: Catalog, environ: Mapping[str, str]) -> Export:
    shape = ExportShape.at(node)
    like = Subscription(Purpose.INDEX, name, "", (), SLOT)
    mentioned = [
        item.attempt(partial(read, node, item, catalog, like))
        for key, read in (("events", _of_event), ("transactions", _of_transactions))
        for item in node[key].each()
    ]
    if not mentioned:
        node.mistake("needs at least one of `events`, such as [USDC.Transfer], or `transactions`")
    each_event = [subscription for found in mentioned for subscription in found or ()]
    events = [source.event for each in each_event for source in each.sources] if mentioned and all(mentioned) else None
    scope = about_event(catalog.scope, "event", event=event_type(events))
    scope = replace(scope, hints={**HINTS, "trigger": "here the log is `event`"})
    where = optional_condition(node, "where", scope)
    kind = only_key(node, "an export", ("topic", "parquet"))
    for key in (key for key, owner in _ONLY_FOR.items() if owner != kind and node[key].given):
        node[key].mistake(f"is only for an export with `{_ONLY_FOR[key]}`")
    destination: Lake | FinalTopic = node[kind].require(
        lambda: _topic(node, shape, scope, each_event) if kind == "topic" else _lake(node, shape, environ)
    )
    needed(events)
    networks = dict.fromkeys(each.network for each in each_event)
    merged = (_merged(node, [each for each in each_event if each.network == network]) for network in networks)
    depth = shape.confirmations
    subscriptions = tuple(
        replace(each, confirmations=needed(catalog.networks[each.network]).confirmations if depth is None else depth)
        for each in merged
    )
    for expression in (where, destination.key if isinstance(destination, FinalTopic) else None):
        if isinstance(expression, Expression):
            subscriptions = tuple(_with_tx_for(expression, each) for each in subscriptions)
    return Export(name, destination, subscriptions, where)


def _of_event(node: Node, item: Node, catalog: Catalog, like: Subscription) -> tuple[Subscription, ...]:
    """Reads one CONTRACT.EVENT as if the export were that contract's entry, with the event as its `index_events`."""

    def part(text: str) -> Node:
        return replace(item, item=Item(text, item.item.line, text, file=item.item.file), expanded=None)

    contract_name, event = split_event_name(item.text)
    contract = catalog.contract(part(contract_name))
    entry = replace(node, children=node.entries() | {"index_events": part(event)})
    return Mention(entry, catalog, contract).subscriptions(like, partial(_default_start, contract, catalog))


def _of_transactions(node: Node, item: Node, catalog: Catalog, like: Subscription) -> tuple[Subscription, ...]:
    """Reads one entry of `transactions` as a trigger that has the export's `network` and blocks."""
    if not item.given:  # taking it for any would export the whole chain
        raise UserError("is empty; say which transactions, or write {} for all")
    shape = cast(AwaitedTransactionShape, ExportedTransactionsShape.at(item))
    shared = {key: node[key] for key in ("network", "start_block", "end_block")}
    return TransactionMention(replace(item, children=item.entries() | shared), catalog, shape).subscriptions(like)


def _with_tx_for(expression: Expression, subscription: Subscription) -> Subscription:
    """Has the indexer fetch the logs' transactions if the expression reads `event.tx`."""
    return replace(subscription, sources=with_tx(replace(subscription, where=expression), is_read=False).sources)


def _default_start(contract: Declared, catalog: Catalog, network: str) -> Start:
    """Where the contract's `index_events` start, so that the export has what the tables have."""
    if not contract.node["index_events"].each():
        return "latest"
    return start_on(contract.node["start_block"], network, catalog.networks, "latest")


def _merged(node: Node, subscriptions: list[Subscription]) -> Subscription:
    """One subscription for all the events of one network. One contract's early start is not imposed on the others."""
    sources = {source.id: source for each in subscriptions for source in each.sources}
    if len(starts := dict.fromkeys(str(each.start) for each in subscriptions)) > 1:
        raise node["start_block"].refuse(
            f"is required on {subscriptions[0].network}, where its events would start at {' and at '.join(starts)}"
        )
    return replace(subscriptions[0], sources=tuple(sources.values()))


def _topic(node: Node, shape: ExportShape, scope: Scope, subscriptions: list[Subscription]) -> FinalTopic:
    key = node["key"].attempt(lambda: _key(node["key"], scope, subscriptions)) if node["key"].given else None
    if (shape.partitions or 0) > MOST_PARTITIONS:
        node["partitions"].mistake(f"is over the limit of {MOST_PARTITIONS:,}")
    if not _TOPIC.fullmatch(name := node["topic"].text.strip()):
        raise UserError("must be up to 249 letters, digits, `_`, `-` and `.`, and not start with `__`")
    if _OWN_TOPIC.fullmatch(name):
        raise UserError(f"{node['topic'].shown} is named like one of rflow's own topics; choose another name")
    return FinalTopic(name, key or FinalTopic.key, shape.partitions)


def _key(node: Node, scope: Scope, subscriptions: list[Subscription]) -> Expression | str:
    if is_expression(node):
        return compiled(node, scope)
    each_has = [record_fields(source) for each in subscriptions for source in each.sources]
    fields = [name for name in each_has[0] if all(name in own for own in each_has)] if each_has else []
    if (name := node.text.strip()) not in fields and each_has:
        raise UserError(f"must be a ${{{{ }}}} or a field of every record. {choices(name[:100], fields)}")
    return name


def _lake(node: Node, shape: ExportShape, environ: Mapping[str, str]) -> Lake:
    if is_expression(node["parquet"]):  # it would be taken for the name of a folder
        raise UserError("cannot hold an expression; a variable is written ${NAME}")
    lake = lake_at(node["parquet"].text, node.report.file.absolute().parent, environ)
    if lake.s3:
        node.report.secrets.update(lake.s3.secrets)
    if not find_spec("pyarrow"):
        node["parquet"].warn(NEEDS_PYARROW)
    return replace(lake, every_seconds=shape.every or lake.every_seconds)


def _places(export: Export) -> set[tuple[str, ...]]:
    """What no other export may write: a network's records in a topic, or an event's files in a lake."""
    place = export.destination
    if isinstance(place, FinalTopic):
        return {(place.name, each.network) for each in export.subscriptions}
    return {(place.location, each.network, event_label(one)) for each in export.subscriptions for one in each.sources}
