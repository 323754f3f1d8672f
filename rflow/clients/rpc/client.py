"""A network's endpoints, used as one node.

- No endpoint's answer is used before it has given the right chain id, which it is asked again after an outage.
- Calls stay with the endpoint that answered last, so that they see one view of the chain for as long as possible.
- A call tries every endpoint that is not resting before it gives up.
- Background calls wait for a turn, and may be spread over all endpoints. Other calls never queue behind them.
- Only a verdict, such as a revert, is raised as final. Every other error is also a `TransientError`.
"""

import asyncio
import copy
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeVar, overload

import aiohttp
import msgspec

from rflow.clients.rpc.attempts import CallAttempts
from rflow.clients.rpc.endpoint import (
    BATCH_CALLS,
    Endpoint,
    Envelope,
    Outage,
    Overwhelmed,
    Reply,
    asked_seconds,
    nesting_for,
)
from rflow.clients.rpc.refusals import FINALITY_TAGS, LOG_METHODS, TRACE_METHODS, Action, Misconfigured, RpcError
from rflow.clients.rpc.turns import FRONT, Turns
from rflow.runtime import metrics
from rflow.runtime.tasks import together
from rflow.schemas.project import Network

T = TypeVar("T")

SILENCE_SECONDS = 5.0
SLOW_METHOD_SILENCE_SECONDS = {"eth_getLogs": 20.0, "eth_getBlockReceipts": 20.0, "eth_call": 10.0}
SLOW_METHOD_SILENCE_SECONDS |= dict.fromkeys(TRACE_METHODS, 120.0)
CONCURRENT_CALLS = 8
CONCURRENT_BATCHES = 16  # in the background
TRIES_IN_TURN = 6  # after these, a background call is retried as any other is
_NULL = msgspec.Raw(b"null")


class _Postponed(Exception):
    """A background call has to wait for another turn."""


@dataclass
class _Budget:
    """Spaces a network's calls to fit its `requests_per_second`."""

    rate: float | None
    next_slot: float = 0.0

    async def spend(self, calls: int) -> None:
        if self.rate:
            now = time.monotonic()
            slot = max(self.next_slot, now)
            self.next_slot = slot + calls / self.rate
            await asyncio.sleep(slot - now)


class Rpc:
    """Use it as `async with Rpc(network) as rpc`."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._endpoints = [Endpoint(network.name, url) for url in network.rpc]
        self._surveyed = False
        self._surveying = asyncio.Lock()
        self._singles = asyncio.Semaphore(CONCURRENT_CALLS)
        self._budget = _Budget(network.requests_per_second)
        self._turns = Turns(network.requests_per_second)
        self._background = False
        self._spread = False

    async def __aenter__(self) -> Self:
        # A limit on connections would make the head wait behind background calls, which have limits of their own.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), read_bufsize=2**20)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @property
    def endpoint(self) -> Endpoint:
        """The one that the next call tries first."""
        return self._endpoints[0]

    def rotate(self) -> None:
        """Moves on to the next endpoint, as when this one lags."""
        self._endpoints.append(self._endpoints.pop(0))

    def in_background(self, *, spread: bool) -> Self:
        """A client for bulk work, which shares this one's endpoints and connections. It takes any number of calls at
        once, and sends them as fast as the provider allows. With `spread`, spare endpoints take what does not fit."""
        background = copy.copy(self)
        background._background = True
        background._spread = spread
        return background

    @overload
    async def call(self, method: str, *params: object, into: type[T]) -> T: ...
    @overload
    async def call(self, method: str, *params: object, into: object = ...) -> Any: ...
    async def call(self, method: str, *params: object, into: object = Any) -> Any:
        """The result, decoded as `into`. Where the node may answer null, `into` must allow None."""
        return await self.vetted(None, method, *params, into=into)

    async def vetted(
        self, vet: Callable[[Self, Any], Awaitable[None]] | None, method: str, *params: object, into: object
    ) -> Any:
        """As `call`. `vet` gets a client for the endpoint that answered, and the result, and may raise a refusal."""
        await self._survey()
        attempts = CallAttempts()
        place = attempts.began if method in LOG_METHODS else FRONT
        for _ in range(TRIES_IN_TURN if self._background else 0):
            with suppress(_Postponed):
                if answer := await self._try_in_turn(vet, method, params, into, attempts, place):
                    return answer[0]
                break
        while True:
            endpoint = await self._choose(attempts)
            attempts.tried.add(endpoint)
            try:
                async with self._turn_at(endpoint, place):
                    await self._admit(endpoint)
                    result = await self._ask(endpoint, method, params, into)
                if vet:
                    await vet(self._only(endpoint), result)
            except Outage:
                continue
            except RpcError as error:
                attempts.absorb(error, params, endpoint)
                continue
            if len(attempts.tried) > 1 or self._endpoints[0].resting:
                self._endpoints.sort(key=lambda other: other is not endpoint)
            return result

    async def _try_in_turn(
        self,
        vet: Callable[[Self, Any], Awaitable[None]] | None,
        method: str,
        params: Sequence[object],
        into: object,
        attempts: CallAttempts,
        place: float,
    ) -> tuple[Any] | None:
        """A background call on whichever endpoint has room first. None if the one in use fails, so that it fails over.

        A spare endpoint only helps out. Its errors are never raised, since its limits may be lower than the others'.
        """
        candidates = self._all_healthy if self._spread else self._in_use
        try:
            async with self._turns.turn(candidates, place=place) as endpoint:
                attempts.began = time.monotonic()
                spare = endpoint is not self.endpoint
                if endpoint.resting:
                    return None
                await self._admit(endpoint)
                result = await self._ask(endpoint, method, params, into)
                endpoint.pacing.answered(time.monotonic() - attempts.began)
            if vet:
                await vet(self._only(endpoint), result)
        except (Outage, RpcError, Misconfigured) as error:
            if isinstance(error, RpcError) and error.refusal.action is Action.BACK_OFF and not endpoint.resting:
                raise _Postponed from None
            if spare:
                endpoint.pacing.bench(time.monotonic())
                raise _Postponed from None
            if isinstance(error, Misconfigured):
                raise
            attempts.tried.add(endpoint)
            if isinstance(error, RpcError):
                attempts.absorb(error, params, endpoint)
            return None
        return (result,)

    def _in_use(self) -> list[Endpoint]:
        return self._endpoints[:1]

    def _all_healthy(self) -> list[Endpoint]:
        now = time.monotonic()
        spares = (one for one in self._endpoints[1:] if max(one.rests_until, one.pacing.benched_until) <= now)
        return [self.endpoint, *spares]

    def _turn_at(self, endpoint: Endpoint, place: float, calls: int = 1) -> AbstractAsyncContextManager[object]:
        return self._turns.turn(lambda: [endpoint], calls, place=place) if self._background else nullcontext()

    def try_batches_of(self, calls: int) -> None:
        for endpoint in self._endpoints:
            endpoint.batch_calls = calls

    async def batch(
        self, method: str, params_list: Sequence[Sequence[object]], into: object = Any, *, with_reverts: bool = False
    ) -> list[Any]:
        """The results in order. What a batch leaves unanswered is asked for singly, and raises as `call` does.

        `with_reverts` puts the `RpcError` of a call that reverts in the place of its result.
        """
        await self._survey()
        with suppress(Outage, RpcError):  # the single calls will meet it again
            if not self.endpoint.resting:
                await self._verify(self.endpoint)
        results: dict[int, Any] = {}
        places = iter(range(len(params_list)))

        async def work() -> None:
            while part := list(islice(places, self._batch_calls())):
                answers = await self._ask_part(method, [params_list[place] for place in part], into, with_reverts)
                results.update(zip(part, answers, strict=True))

        workers = min(math.ceil(len(params_list) / self._batch_calls()), CONCURRENT_BATCHES) if self._background else 1
        await (work() if workers == 1 else together(work() for _ in range(workers)))
        return [results[place] for place in range(len(params_list))]

    def _batch_calls(self) -> int:
        """How many calls are taken at a time. An endpoint that refuses batches gets them as single calls."""
        if self.endpoint.batch_calls < 2:
            return BATCH_CALLS
        return self._turns.batch_calls(self.endpoint) if self._background else self.endpoint.batch_calls

    async def _ask_part(
        self, method: str, part: Sequence[Sequence[object]], into: object, with_reverts: bool
    ) -> list[Any]:
        endpoint = self.endpoint
        found = {}
        if min(len(part), endpoint.batch_calls) > 1 and endpoint.verified and not endpoint.resting:
            async with self._turn_at(endpoint, FRONT, len(part)):
                found = await self._ask_together(endpoint, method, part, into)
        missing = [place for place in range(len(part)) if place not in found]
        singly = await together(self._ask_singly(method, part[place], into, with_reverts) for place in missing)
        found.update(zip(missing, singly, strict=True))
        return [found[place] for place in range(len(part))]

    async def _ask_singly(self, method: str, params: Sequence[object], into: object, with_reverts: bool) -> Any:
        try:
            async with nullcontext() if self._background else self._singles:
                return await self.call(method, *params, into=into)
        except RpcError as error:
            if with_reverts and error.refusal.action is Action.VERDICT:
                return error
            raise

    async def _ask_together(
        self, endpoint: Endpoint, method: str, chunk: Sequence[Sequence[object]], into: object
    ) -> dict[int, Any]:
        found: dict[int, Any] = {}
        try:
            reply = await self._post(endpoint, method, [_request(method, *item) for item in enumerate(chunk)])
        except Outage:
            endpoint.batch_calls = max(endpoint.batch_calls // 2, 1)
            return found
        for envelope in reply.body if isinstance(reply.body, list) else [reply.body]:
            if envelope.error:
                whole = envelope is reply.body
                error = self._refused(endpoint, reply, envelope, method, (), len(chunk) if whole else 1)
                if error.refusal.action in (Action.UNBATCH, Action.BACK_OFF) or whole:
                    endpoint.batch_calls = max(min(error.refusal.limit or len(chunk) // 2, len(chunk) - 1), 1)
            elif isinstance(envelope.id, int):
                with suppress(msgspec.DecodeError):
                    found[envelope.id] = msgspec.json.decode(envelope.result, type=into)
        return found

    async def _choose(self, attempts: CallAttempts) -> Endpoint:
        now = time.monotonic()
        endpoint = attempts.choose(self.network.name, self._endpoints, now)
        await asyncio.sleep(max(endpoint.rests_until - now, 0))
        return endpoint

    async def _survey(self) -> None:
        """Shows a spare endpoint on the wrong chain at the start, and not in the outage for which it is kept."""
        if self._surveyed or len(self._endpoints) == 1:
            return
        async with self._surveying:
            if not self._surveyed:
                await together(map(self._verify_if_it_answers, self._endpoints))
                self._endpoints.sort(key=lambda endpoint: not endpoint.verified)
                self._surveyed = True

    async def _verify_if_it_answers(self, endpoint: Endpoint) -> None:
        with suppress(Outage, RpcError):
            await self._verify(endpoint)

    async def _admit(self, endpoint: Endpoint) -> None:
        """Raises `Outage` or `RpcError` if the endpoint's answer must not be used."""
        await self._verify(endpoint)

    async def _verify(self, endpoint: Endpoint) -> None:
        if endpoint.verified:
            return
        try:
            chain_id = int(str(await self._ask(endpoint, "eth_chainId", (), str | int)), 0)
        except ValueError:
            endpoint.rest("its chain id is not a number")
            raise Outage from None
        if chain_id != self.network.chain_id:
            raise Misconfigured(
                f"network {self.network.name} has chain_id {self.network.chain_id}, but {endpoint.host} "
                f"serves chain {chain_id}: correct its `chain_id` or its `rpc`"
            )
        endpoint.verified = True

    async def _ask(self, endpoint: Endpoint, method: str, params: Sequence[object], into: object) -> Any:
        try:
            reply = await self._post(endpoint, method, _request(method, 1, params))
        except Overwhelmed as cause:
            if method in LOG_METHODS:  # if the endpoint hangs, the next call finds out when it asks for the chain id
                raise endpoint.overwhelmed(method, cause) from None
            raise
        envelope = reply.body if isinstance(reply.body, Envelope) else Envelope()
        if envelope.error:
            raise self._refused(endpoint, reply, envelope, method, params)
        no_block = method == "eth_getBlockByNumber" and envelope.result == _NULL
        if no_block and params[0] in FINALITY_TAGS:
            raise endpoint.lacks_block(method, params[0])
        try:
            with nesting_for(method):
                result = msgspec.json.decode(envelope.result, type=into)
        except (msgspec.DecodeError, RecursionError) as error:
            if no_block:
                raise endpoint.lacks_block(method, params[0]) from None
            self._count("errors", method)
            endpoint.rest(endpoint.redacted(f"its answer to {method} is malformed: {error}"))
            raise Outage from None
        endpoint.answered()
        return result

    async def _post(self, endpoint: Endpoint, method: str, request: object) -> Reply:
        calls = len(request) if isinstance(request, list) else 1
        await self._budget.spend(calls)
        if not self._background:  # a background call was booked with its turn
            endpoint.pacing.book(calls, time.monotonic())
        self._count("calls", method, calls)
        try:
            return await endpoint.post(self._session, request, SLOW_METHOD_SILENCE_SECONDS.get(method, SILENCE_SECONDS))
        except Outage as outage:
            self._count("errors", method)
            endpoint.verified = False
            endpoint.pacing.failed()
            endpoint.rest(str(outage))
            raise

    def _refused(
        self,
        endpoint: Endpoint,
        reply: Reply,
        envelope: Envelope,
        method: str,
        params: Sequence[object],
        calls: int = 1,
    ) -> RpcError:
        self._count("errors", method)
        error = endpoint.error(reply.status, envelope.error, method, params)
        if error.refusal.action.startswith(Action.BACK_OFF):
            self._back_off(endpoint, reply, error, calls)
        return error

    def _back_off(self, endpoint: Endpoint, reply: Reply, error: RpcError, calls: int) -> None:
        """A background call that was merely too frequent slows the background, and the head goes on."""
        seconds = asked_seconds(reply, error.message)
        endpoint.rate_limited = reply.status < 500
        if endpoint.rate_limited:
            endpoint.pacing.too_frequent(calls, reply.sent_at, time.monotonic())
        else:
            endpoint.pacing.failed()
        if self._background and endpoint.rate_limited and error.refusal.action is Action.BACK_OFF and not seconds:
            endpoint.trouble = error.message
        else:
            endpoint.rest(error.message, seconds)

    def _only(self, endpoint: Endpoint) -> Self:
        """A client for one of the endpoints, which shares this one's connections and budget."""
        pinned = copy.copy(self)
        pinned._endpoints = [endpoint]
        pinned._background = False  # many answers may be waiting for these calls
        return pinned

    def _count(self, what: str, method: str, amount: int = 1) -> None:
        metrics.count(f"rflow_rpc_{what}_total", amount, network=self.network.name, method=method)


def _request(method: str, number: int, params: Sequence[object]) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
