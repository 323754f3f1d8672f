"""The program that holds one of the user's functions and answers calls to it, one at a time.

Messages are JSON on a socket of their own, so the function may print freely. When that socket closes, this process and
all that it has started end, even in the middle of a call.
"""

import asyncio
import importlib
import inspect
import math
import os
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, is_dataclass
from decimal import Decimal
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from rflow.schemas import exact_json


class RunnerSocket:
    """The socket to the runner."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)
        self._received: SimpleQueue[bytes] = SimpleQueue()
        self._turn = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def receive(self) -> Any:
        return exact_json.loads(self._received.get())

    def exchange(self, message: bytes) -> Any:
        with self._turn:
            self._connection.send_bytes(message)
            return self.receive()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._received.put(self._connection.recv_bytes())
        os.killpg(os.getpid(), signal.SIGKILL)  # the runner made this process the leader of its group


@dataclass(frozen=True)
class Context:
    """What a function gets for a parameter named `context`."""

    idempotency_key: str
    run_key: str
    workflow: str
    _networks: list[str]
    _runner: RunnerSocket

    def web3(self, network: str | None = None) -> Any:
        """Its requests go through the runner, with the network's failover and limits. Optional with one network."""
        if not self._networks:
            raise LookupError("`rflow test` has no node; give this step a stand-in under `outputs`")
        if network is None and len(self._networks) == 1:
            [network] = self._networks
        if network not in self._networks:
            raise LookupError(f"there is no network {network!r}. The project has: {', '.join(self._networks)}")
        from rflow.sinks.steps.python.provider import web3_through

        return web3_through(lambda *call: self._runner.exchange(exact_json.dumps({"rpc": [network, *plain(call)]})))


def plain(value: Any) -> Any:
    """The value as JSON can hold it. Bytes become hex."""
    match value:
        case None | bool() | int() | str():
            return value
        case float() | Decimal():
            if not math.isfinite(value):
                raise ValueError(f"{value} is not a number that can be stored")
            return value
        case bytes() | bytearray():
            return "0x" + bytes(value).hex()
        case Mapping():
            return {plain(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    raise TypeError(f"a {type(value).__name__} cannot be stored: return numbers, text, bytes, lists and dicts")


def serve(runner: RunnerSocket, folder: Path, module: str, name: str) -> None:
    sys.path.insert(0, str(folder))
    request = runner.receive()
    with asyncio.Runner() as loop:  # one for all calls, so that a module can keep its sessions
        while True:
            try:
                function = getattr(importlib.import_module(module), name)
                args = request.pop("args")
                context = Context(_networks=request.pop("networks"), _runner=runner, **request)
                wants_context = "context" in inspect.signature(function).parameters
                result = function(*args, **{"context": context} if wants_context else {})
                reply = exact_json.dumps(
                    {"output": plain(loop.run(_awaited(result)) if inspect.isawaitable(result) else result)}
                )
            except Exception as error:
                reply = exact_json.dumps({"error": _described(error, folder)})
            request = runner.exchange(reply)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _described(error: Exception, folder: Path) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_relative_to(folder)]
    own = [frame for frame in own if "site-packages" not in frame.filename]
    place = f" ({Path(own[-1].filename).relative_to(folder)}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}{place}: {error}"


if __name__ == "__main__":
    serve(RunnerSocket(int(sys.argv[1])), Path(sys.argv[2]), *sys.argv[3:])
