"""Finds the tokens that a step's `token_amount` needs, before its expressions are evaluated.

A token that cannot be read delays a message by a few seconds at most. Its amount is then given in its smallest unit.
"""

import asyncio
import time
from contextlib import suppress

from rflow.clients import tokens
from rflow.errors import RflowError
from rflow.runtime.tasks import within
from rflow.schemas.project.address_book import TOKENS, TokenKey
from rflow.schemas.project.steps import Step
from rflow.sinks.engine.effects import Effects
from rflow.sinks.engine.inputs import Context, expressions_of

PATIENCE_SECONDS = 5.0
FORGET_SECONDS = 60.0  # after which a token that gave no answer is asked again
MOST_TOKENS = 100  # looked up for one step


class TokenLookups:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._book = effects.project.address_book
        self._rpcs = {rpc.network.chain_id: rpc for rpc in effects.rpcs.values()}
        self._lookups: dict[TokenKey, tuple[float, asyncio.Task[None]]] = {}  # oldest first; runs share them

    async def complete(self, step: Step, context: Context) -> None:
        if len(self._book.tokens) > tokens.MOST_REMEMBERED:
            self._book.tokens.clear()
            self._lookups.clear()
        while (
            self._lookups and self._lookups[oldest := next(iter(self._lookups))][0] < time.monotonic() - FORGET_SECONDS
        ):
            del self._lookups[oldest]
        if lookups := [self._lookup(key) for key in self._wanted(step, context)]:
            await asyncio.wait(lookups)

    def _wanted(self, step: Step, context: Context) -> list[TokenKey]:
        self._book.wanted = wanted = set[TokenKey]()
        try:
            for expression in expressions_of(step):
                with suppress(RflowError):  # the step meets it too
                    if (TOKENS,) in expression.paths:
                        expression.evaluate(context)
        finally:
            self._book.wanted = None
        return sorted(wanted)[:MOST_TOKENS]

    def _lookup(self, key: TokenKey) -> asyncio.Task[None]:
        if key not in self._lookups:
            self._lookups[key] = (time.monotonic(), asyncio.create_task(self._try(key)))
        return self._lookups[key][1]

    async def _try(self, key: TokenKey) -> None:
        with suppress(RflowError, TimeoutError):
            await within(PATIENCE_SECONDS, self._learn(key))

    async def _learn(self, key: TokenKey) -> None:
        async with self._effects.database.connection() as conn:
            await tokens.recall(conn, self._book, [key])
        if key not in self._book.tokens and (facts := await tokens.read_token(self._rpcs[key[0]], key[1])):
            self._book.tokens[key] = facts
            async with self._effects.database.connection() as conn:
                await tokens.store(conn, key, facts)
