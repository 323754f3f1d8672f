"""Runs several things at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but nothing is left running when one fails. Unlike a task group, it raises that error as it is."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        if running := [task for task in tasks if task.cancel()]:
            await asyncio.gather(*running, return_exceptions=True)
