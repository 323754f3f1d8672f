"""Gathers what is stored about one transaction on one network."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from psycopg.sql import SQL as Statement
from psycopg.sql import Identifier

from rflow.clients.postgres import Connection, fetch_all, fetch_dicts, fetch_value, named_sql
from rflow.ops.inspect.why.receipts import MinedTransaction, NodeAnswer
from rflow.schemas import keys
from rflow.schemas.exact_json import numbers_as_text
from rflow.schemas.project import Network, Project
from rflow.schemas.project.lists import ListedAddresses
from rflow.schemas.project.subscriptions import CallSource, Emitters, Factory, Source
from rflow.schemas.records import BEFORE_LOGS, CALL_FIELDS, Event, as_event, is_call, tx_fields
from rflow.schemas.tables import table_for
from rflow.streams.operators.driver import state_tables
from rflow.streams.operators.triggers import Row

SQL = named_sql(__file__)


@dataclass(frozen=True)
class Evidence:
    answer: NodeAnswer
    events: dict[str, list[Event]]  # by source id, from the event tables
    claims: list[dict[str, Any]]
    failed: set[str]  # keys of the runs that were started because a stateful trigger's filter raised
    held: set[tuple[str, str]]  # subscription id and event id
    operator_rows: dict[tuple[str, str], Row]  # by workflow and event id: the row that holds the event
    cursors: dict[str, dict[str, Any]]
    floors: dict[str, int]
    undecoded: dict[tuple[str, str], str]  # by contract and signature: the flaw
    orphaned: dict[tuple[str, str], dict[str, Any]]  # by the schema and name of the table that lost its logs
    children: set[tuple[str, str]]  # factory id and address, of the children among the addresses in it

    def includes(self, emitters: Emitters, address: str | None, block: int) -> bool:
        if isinstance(emitters, Factory):
            return (emitters.id, address) in self.children
        if isinstance(emitters, ListedAddresses):
            return emitters.has(address or "", block)
        return emitters is None or address in emitters

    def events_of(self, source: Source) -> list[Event]:
        """A table of transactions holds what any source wants, so each picks out its own."""
        if not isinstance(source, CallSource):
            return self.events[source.id]
        return [
            event
            for event in self.events[source.id]
            if source.may_yield(event)
            and self.includes(source.emitters, event["to"], event["block_number"])
            and any(self.includes(each, event["from"], event["block_number"]) for each in source.senders)
        ]

    @property
    def block(self) -> int | None:
        """Where the node says that the transaction is."""
        return self.answer.block if isinstance(self.answer, MinedTransaction) else None


async def gather(conn: Connection, project: Project, network: Network, tx_hash: str, answer: NodeAnswer) -> Evidence:
    # The event tables have no index on the hash, so knowing the block saves reading them through.
    block, logs = (answer.block, answer.logs) if isinstance(answer, MinedTransaction) else (None, ())
    names = {subscription.owner for subscription in project.subscriptions_on(network.name)}
    prefixes = [prefix for name in names for prefix in keys.claim_key_prefixes(name, network.chain_id, tx_hash)]
    asked = {"network": network.name, "tx_hash": tx_hash, "block": block, "prefixes": prefixes}
    sources = project.sources_on(network.name)
    events = {source.id: await _stored_events(conn, network, source, asked) for source in sources}
    stored = [event for found in events.values() for event in found]
    calls = list(filter(is_call, stored))
    if isinstance(answer, MinedTransaction) and answer.tx:
        calls.append(tx := tx_fields(answer.tx))
        for event in stored:
            event["tx"] = tx
    failures = [keys.failure_key(name, event["id"]) for name in names for event in stored]
    operator_rows = await fetch_all(conn, SQL["operator_rows"], asked | {"tables": state_tables(project)})
    factories = [each.id for source in sources for each in source.parties if isinstance(each, Factory)]
    parties = {call[side] for call in calls for side in ("from", "to") if call[side]}
    emitters = {"factories": factories, "addresses": list({log.address for log in logs} | parties)}
    return Evidence(
        answer,
        events,
        await fetch_dicts(conn, SQL["claims"], asked),
        {key for (key,) in await fetch_all(conn, SQL["failed"], {"keys": failures})},
        set(await fetch_all(conn, SQL["held"], asked)),
        {(name, event): row for name, event, row in operator_rows},
        {row["watch"]: row for row in await fetch_dicts(conn, SQL["cursors"], asked)},
        dict(await fetch_all(conn, SQL["floors"], asked)),
        {(contract, event): flaw for contract, event, flaw in await fetch_all(conn, SQL["undecoded"], asked)},
        {(row["schema_name"], row["table_name"]): row for row in await fetch_dicts(conn, SQL["orphaned"], asked)},
        set(await fetch_all(conn, SQL["children"], asked | emitters)),
    )


async def _stored_events(conn: Connection, network: Network, source: Source, asked: dict[str, Any]) -> list[Event]:
    table = table_for(source.contract, source.event)
    name = Identifier(table.schema, table.name)
    if not await fetch_value(conn, SQL["exists"], {"table": name.as_string()}):
        return []
    query = Statement(SQL["rows"]).format(table=name, position=Identifier(table.position)).as_string()
    events = []
    ordinals = Counter[str]()
    for row, timestamp in await fetch_all(conn, query, asked):
        wire = {
            column.argument.name: numbers_as_text(row.get(column.name)) for column in table.columns if column.argument
        }
        if None in wire.values():  # stored before the ABI had this argument
            continue
        address = row["contract_address"]
        parts = (network.chain_id, row["tx_hash"], address, source.event.topic0, ordinals[address], row["block_number"])
        ordinals[address] += 1
        event = as_event(
            {
                "id": row["id"] if table.of_calls else keys.event_id(*parts),
                "contract": source.contract,
                "name": source.event.name,
                "address": address,
                "chain_id": network.chain_id,
                "block_timestamp": timestamp,
                "network": row["network"],
                "tx_hash": row["tx_hash"],
                "log_index": BEFORE_LOGS + row["call_index"] if table.of_calls else row["log_index"],
                "block_number": row["block_number"],
                "block_hash": row["block_hash"],
                "args": source.event.typed(wire),
            }
        )
        events.append(event | {name: row[name] for name in CALL_FIELDS if table.of_calls})
    return events
