"""A runner's processes for users' functions. Each function has its own, so one that hangs holds up no other."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from rflow.clients.rpc.refusals import RpcError
from rflow.errors import RflowError
from rflow.runtime.tasks import acquired_within, within
from rflow.sinks.engine.action import Done, Sleep
from rflow.sinks.engine.effects import Effects
from rflow.sinks.steps.python.finding import UserFunction
from rflow.sinks.steps.python.process import FunctionProcess

MOST_PROCESSES = 8  # for one function
IDLE_SECONDS = 60.0
PATIENCE_SECONDS = 2.0  # then a run that waits for a process gives up its place in the runner for a while


@dataclass
class _Pool:
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_PROCESSES))
    threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(MOST_PROCESSES))
    idle: dict[FunctionProcess, asyncio.TimerHandle] = field(default_factory=dict)

    def take(self, function: UserFunction) -> FunctionProcess:
        while self.idle:
            process, timer = self.idle.popitem()
            timer.cancel()
            if process.is_current:
                return process
            self.threads.submit(process.close)
        return FunctionProcess(function)

    def give_back(self, process: FunctionProcess) -> None:
        self.idle[process] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, process)

    def _retire(self, process: FunctionProcess) -> None:
        del self.idle[process]
        self.threads.submit(process.close)


class FunctionPools:
    def __init__(self, effects: Effects) -> None:
        self._rpcs = effects.rpcs
        self._redactor = effects.project.redactor
        self._pools: dict[UserFunction, _Pool] = {}

    async def call(self, function: UserFunction, request: Mapping[str, Any], seconds: float) -> Done | Sleep:
        """The wait for a free process does not count toward `seconds`."""
        loop = asyncio.get_running_loop()
        pool = self._pools.get(function) or self._pools.setdefault(function, _Pool())

        def node(network: str, method: str, params: list[Any], seconds_left: float) -> dict[str, Any]:
            asking = within(seconds_left, self._ask(network, method, params))
            return asyncio.run_coroutine_threadsafe(asking, loop).result(seconds_left)

        if not await acquired_within(PATIENCE_SECONDS, pool.turns):
            return Sleep(PATIENCE_SECONDS)
        try:
            process = pool.take(function)
            try:
                return Done(await loop.run_in_executor(pool.threads, process.call, request, seconds, node))
            except asyncio.CancelledError:  # another runner may take the run, and must not call beside this one
                process.kill()
                raise
            finally:
                pool.give_back(process)
        finally:
            pool.turns.release()

    async def _ask(self, network: str, method: str, params: list[Any]) -> dict[str, Any]:
        try:
            return {"result": await self._rpcs[network].call(method, *params)}
        except RpcError as error:
            data = {} if error.data is None else {"data": error.data}
            return {"error": {"code": error.code or -32603, "message": self._redactor.text(error.message), **data}}
        except RflowError as error:
            return {"error": {"code": -32603, "message": self._redactor.text(str(error))}}
