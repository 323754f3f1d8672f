"""Tokens' symbols and decimals: read once from the chain, and then from Postgres."""

from collections.abc import Collection
from typing import Any

from rflow.abi import Function, parse_abi
from rflow.clients.postgres import Connection, fetch_all, named_sql
from rflow.clients.rpc import Rpc, reads
from rflow.errors import PermanentError, TransientError
from rflow.expr.readable import text_in
from rflow.schemas.project.address_book import AddressBook, TokenFacts, TokenKey, clean_symbol

SQL = named_sql(__file__)

MOST_REMEMBERED = 50_000
_DECIMALS, _SYMBOL = parse_abi(
    ["function decimals() view returns (uint256)", "function symbol() view returns (string)"]
).functions
[_BYTES_SYMBOL] = parse_abi(["function symbol() view returns (bytes32)"]).functions  # as MKR has it


async def recall(conn: Connection, book: AddressBook, keys: Collection[TokenKey] | None = None) -> None:
    """Puts the stored facts of these tokens into the book, or with no keys those of the first tokens read."""
    if keys is None:
        rows = await fetch_all(conn, SQL["first"], [MOST_REMEMBERED])
    else:
        rows = await fetch_all(conn, SQL["named"], [[key[0] for key in keys], [key[1] for key in keys]])
    book.tokens.update(((chain_id, address), TokenFacts(*facts)) for chain_id, address, *facts in rows)


async def store(conn: Connection, key: TokenKey, facts: TokenFacts) -> None:
    await conn.execute(SQL["store"], [*key, facts.symbol, facts.decimals])


async def read_token(rpc: Rpc, address: str) -> TokenFacts | None:
    """None if it has no decimals, as an NFT has not. Raises `TransientError` if the node cannot say."""
    decimals = await _answer(rpc, address, _DECIMALS)
    if decimals is None or decimals > 255:
        return None
    symbol = await _answer(rpc, address, _SYMBOL)
    if symbol is None:
        symbol = text_in(await _answer(rpc, address, _BYTES_SYMBOL) or "0x")
    return TokenFacts(clean_symbol(symbol), decimals)


async def _answer(rpc: Rpc, address: str, function: Function) -> Any:
    try:
        return await reads.read(rpc, address, function, [])
    except TransientError:
        raise
    except PermanentError:
        return None
