"""Gives the page the labels, amounts and links that messages have."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from rflow.clients import tokens
from rflow.clients.postgres import Connection
from rflow.expr.errors import Fault
from rflow.schemas import exact_json
from rflow.schemas.project.address_book import AddressBook

MOST_ADDRESSES = 200  # named in one event
_ADDRESS = re.compile(r"\b0x[0-9a-f]{40}\b")
_TOKEN_MOVES = ("Transfer", "Approval", "transfer", "transferFrom", "approve")

Json = dict[str, Any]


async def add_names(conn: Connection, book: AddressBook, rows: Sequence[Json]) -> None:
    """Adds `shown` to each event and payment of these runs or correlations. Only stored tokens have their amounts."""
    found = [each for row in rows for each in _subjects(row) if each[2] in book.networks]
    if len(book.tokens) > tokens.MOST_REMEMBERED:
        book.tokens.clear()
    await tokens.recall(conn, book, {(book.networks[network].chain_id, token) for *_, network, token in found if token})
    for holder, values, network, token in found:
        addresses = dict.fromkeys(_ADDRESS.findall(exact_json.dumps(values).decode()))
        holder["shown"] = {
            "tx_url": book.url("tx", tx_hash, network)
            if (tx_hash := values.get("tx_hash", values.get("transaction")))
            else None,
            "addresses": {
                address: {"label": book.name_of(address, network), "url": book.url("address", address, network)}
                for address in list(addresses)[:MOST_ADDRESSES]
            },
            "native": book.token_amount(values["value"], None, network) if "call_index" in values else None,
            "amounts": _amounts(book, values, network, token),
        }


def _subjects(row: Json) -> Iterator[tuple[Json, Json, Any, str | None]]:
    """Each event or paying step, with its values, its network, and the token that it moves if it is known to."""
    for event in filter(None, (row.get("trigger"), *(row.get("events") or {}).values())):
        if "tx_hash" in event:
            yield (
                event,
                event,
                event.get("network"),
                event.get("address") if event.get("name") in _TOKEN_MOVES else None,
            )
    for step in row.get("steps", ()):
        if "signer" in (details := step.get("details", {})):
            yield step, details, details.get("network"), next(iter(_ADDRESS.findall(details.get("token", ""))), None)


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
