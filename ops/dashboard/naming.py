"""Gives the page the labels, amounts and links that messages have."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rflow.clients import tokens
from rflow.clients.postgres import Connection
from rflow.expr.errors import Fault
from rflow.schemas import exact_json
from rflow.schemas.project.address_book import AddressBook
from rflow.schemas.records import is_call

MOST_ADDRESSES = 200  # named in one event
_ADDRESS = re.compile(r"\b0x[0-9a-f]{40}\b")
_TOKEN_MOVES = ("Transfer", "Approval", "transfer", "transferFrom", "approve")

Json = dict[str, Any]


class _Subject(NamedTuple):
    """An event, or a step that pays."""

    holder: Json  # gets `shown`
    values: Json  # the event itself, or the step's details
    network: str
    token: str | None  # the one that it moves, if that is known


async def add_names(conn: Connection, book: AddressBook, rows: Sequence[Json]) -> None:
    """Adds `shown` to each event and payment of these runs or correlations. Only stored tokens have their amounts."""
    subjects = [each for row in rows for each in _subjects(row) if each.network in book.networks]
    if len(book.tokens) > tokens.MOST_REMEMBERED:
        book.tokens.clear()
    moved = {(book.networks[each.network].chain_id, each.token) for each in subjects if each.token}
    await tokens.recall(conn, book, moved)
    for subject in subjects:
        subject.holder["shown"] = _shown(book, subject)


def _subjects(row: Json) -> Iterator[_Subject]:
    for event in filter(None, (row.get("trigger"), *(row.get("events") or {}).values())):
        if "tx_hash" in event:
            token = event.get("address") if event.get("name") in _TOKEN_MOVES else None
            yield _Subject(event, event, event.get("network", ""), token)
    for step in row.get("steps", ()):
        if "signer" in (details := step.get("details", {})):
            found = _ADDRESS.search(details.get("token", ""))
            yield _Subject(step, details, details.get("network", ""), found[0] if found else None)


def _shown(book: AddressBook, subject: _Subject) -> Json:
    _, values, network, token = subject
    tx_hash = values.get("tx_hash", values.get("transaction"))
    addresses = dict.fromkeys(_ADDRESS.findall(exact_json.dumps(values).decode()))
    return {
        "tx_url": book.url("tx", tx_hash, network) if tx_hash else None,
        "addresses": {
            address: {"label": book.name_of(address, network), "url": book.url("address", address, network)}
            for address in list(addresses)[:MOST_ADDRESSES]
        },
        "native": book.token_amount(values["value"], None, network) if is_call(values) else None,
        "amounts": _amounts(book, values, network, token),
    }


def _amounts(book: AddressBook, values: Json, network: str, token: str | None) -> dict[str, str]:
    """By the name of the argument or detail."""
    amounts = {}
    with suppress(Fault):  # a value is masked or cut
        if values.get("token") == "native currency":
            amounts["amount"] = book.token_amount(values["amount"], None, network)
        if token and (book.networks[network].chain_id, token) in book.tokens:
            fields = values["args"] if "tx_hash" in values else {"amount": values["amount"]}
            numbers = [name for name, value in fields.items() if isinstance(value, str) and value.isdecimal()]
            amounts |= {name: book.token_amount(fields[name], token, network) for name in numbers if len(numbers) == 1}
    return amounts
