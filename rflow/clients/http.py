"""What rflow's HTTP clients share: the session's settings, and the reading of a reply."""

import asyncio
import time
from email.utils import parsedate_to_datetime
from urllib.request import getproxies

import aiohttp


def open_session() -> aiohttp.ClientSession:
    """It has no timeout and keeps no cookies."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # a shared limit would let one slow host hold up the others
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        headers={"User-Agent": "rflow"},
        trust_env=bool(getproxies()),  # costs a thread hop for each request
    )


def retry_after_seconds(reply: aiohttp.ClientResponse) -> float:
    """Zero if the header is missing or unreadable."""
    header = reply.headers.get("Retry-After", "")
    if header.replace(".", "", 1).isdecimal():
        return float(header)
    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


async def read_at_most(reply: aiohttp.ClientResponse, most_bytes: int) -> bytes:
    """Stops one byte past the limit."""
    try:
        return await reply.content.readexactly(most_bytes + 1)
    except asyncio.IncompleteReadError as short:
        return short.partial
