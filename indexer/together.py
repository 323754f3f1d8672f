"""Runs several things at once."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

CLEAN_UP_SECONDS = 1.0


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """The results in order, or the first error as it is. Nothing is left running.

    `gather` would let an error raised while a task is cancelled stand in for the cancellation, which would be lost.
    """
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        return [task.result() for task in tasks if task.done()]
    finally:
        await _end(tasks)


async def _end(tasks: Sequence[asyncio.Future[T]]) -> None:
    for task in tasks:
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # only the first error is raised
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=CLEAN_UP_SECONDS)  # a library may swallow a cancellation
