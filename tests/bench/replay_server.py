"""Serves a replayed chain over JSON-RPC and a newHeads websocket, with a provider's latency and limits.

It prints one line of JSON once it listens. Three methods control it, free of latency and limits: `replay_advance`
moves the head, `replay_calls` counts calls by method, and `replay_load` tells how many calls were refused and the most
requests that were in flight.
"""

import argparse
import asyncio
import math
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import uvloop
from aiohttp import web
from msgspec.json import decode, encode

from tests.bench.recordings import Json
from tests.bench.replay_chain import Refusal, ReplayChain

CHAIN_IDS = {"ethereum": 1, "polygon": 137, "base": 8453, "arbitrum": 42161}
SUBSCRIPTION = "0x1"


class Server:
    def __init__(self, options: argparse.Namespace) -> None:
        self.chain = chain = ReplayChain(options)
        self._rate = self._tokens = options.rate
        self._refilled_at = time.monotonic()
        self._latency = options.latency_ms / 1000
        self._calls: Counter[str] = Counter()
        self._load = {"refused": 0, "most_in_flight": 0}
        self._in_flight = 0
        self._subscribers: set[web.WebSocketResponse] = set()
        self._announcements: set[asyncio.Task] = set()
        self._methods = {
            "web3_clientVersion": lambda: "replay-node",  # rflow accepts an old head from a node of this name
            "net_version": lambda: str(options.chain_id),
            "eth_chainId": lambda: hex(options.chain_id),
            "eth_blockNumber": lambda: hex(chain.head.number),
            "eth_getBlockByNumber": chain.header,
            "eth_getBlockByHash": chain.header,
            "eth_getLogs": chain.logs,
            "eth_getBlockReceipts": chain.receipts,
            "eth_getTransactionByHash": partial(chain.of_transaction, "transactions"),
            "eth_getTransactionReceipt": partial(chain.of_transaction, "receipts"),
            "replay_advance": self.advance,
            "replay_calls": lambda: dict(self._calls),
            "replay_load": lambda: self._load,
        }
        if chain.has_traces:
            self._methods |= dict.fromkeys(("debug_traceBlockByHash", "debug_traceBlockByNumber"), chain.traces)
        if options.no_receipts:
            del self._methods["eth_getBlockReceipts"], self._methods["eth_getTransactionReceipt"]

    def advance(self, steps: int = 1) -> Json:
        before, head = self.chain.head.hash, self.chain.advance(steps)
        if head["hash"] != before and self._subscribers:
            task = asyncio.create_task(self._announce(self.chain.header("latest")))
            self._announcements.add(task)
            task.add_done_callback(self._announcements.discard)
        return head

    async def post(self, request: web.Request) -> web.Response:
        body = decode(await request.read())
        calls = body if isinstance(body, list) else [body]
        cost = sum(not call["method"].startswith("replay_") for call in calls)
        admitted = not cost or self._admit(cost)
        if cost:
            self._in_flight += 1
            self._load["most_in_flight"] = max(self._load["most_in_flight"], self._in_flight)
            await asyncio.sleep(self._latency)
            self._in_flight -= 1
        if admitted:
            reply = [self._answer(call) for call in calls] if calls is body else self._answer(body)
        else:
            reply = {"jsonrpc": "2.0", "id": None, "error": {"code": 429, "message": "too many requests"}}
        return web.Response(body=encode(reply), status=200 if admitted else 429, content_type="application/json")

    async def websocket(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        try:
            async for message in socket:
                call = decode(message.data)
                if call["method"] == "eth_subscribe" and call["params"] == ["newHeads"]:
                    self._calls["eth_subscribe"] += 1
                    await socket.send_json({"jsonrpc": "2.0", "id": call["id"], "result": SUBSCRIPTION})
                    self._subscribers.add(socket)
                else:
                    await asyncio.sleep(self._latency)
                    await socket.send_str(encode(self._answer(call)).decode())
        finally:
            self._subscribers.discard(socket)
        return socket

    async def _announce(self, header: Json) -> None:
        await asyncio.sleep(self._latency / 2)  # an announcement travels one way
        params = {"subscription": SUBSCRIPTION, "result": header}
        text = encode({"jsonrpc": "2.0", "method": "eth_subscription", "params": params}).decode()
        for socket in list(self._subscribers):
            with suppress(ConnectionError):
                await socket.send_str(text)

    def _admit(self, cost: int) -> bool:
        """A token bucket that holds a second's worth of calls. A batch may overdraw it."""
        if not self._rate:
            return True
        now = time.monotonic()
        self._tokens = min(self._rate, self._tokens + (now - self._refilled_at) * self._rate)
        self._refilled_at = now
        if self._tokens < 1:
            self._load["refused"] += cost
            return False
        self._tokens -= cost
        return True

    def _answer(self, call: Json) -> Json:
        name, reply = call["method"], {"jsonrpc": "2.0", "id": call.get("id")}
        self._calls[name] += 1
        try:
            if name not in self._methods:
                raise Refusal(-32601, f"the method {name} does not exist/is not available")
            return reply | {"result": self._methods[name](*call.get("params") or [])}
        except Refusal as refusal:
            return reply | {"error": {"code": refusal.args[0], "message": refusal.args[1]}}


async def serve(options: argparse.Namespace) -> None:
    server = Server(options)
    app = web.Application(client_max_size=2**25)
    app.add_routes([web.post("/{path:.*}", server.post), web.get("/{path:.*}", server.websocket)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    url, chain = f"http://127.0.0.1:{runner.addresses[0][1]}", server.chain
    print(
        encode({"url": url, "chain_id": options.chain_id, "first": chain.first, "last": chain.last}).decode(),
        flush=True,
    )
    due = time.monotonic()
    while options.block_time:
        due += options.block_time
        await asyncio.sleep(due - time.monotonic())
        server.advance()
    await asyncio.Event().wait()


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.bench.replay_server", description=__doc__)
    parser.add_argument("recording", help="a recording's name, or ethereum-generated")
    parser.add_argument("--chain-id", type=int)
    parser.add_argument("--laps", type=int, default=1, help="how many times the recording is repeated")
    parser.add_argument("--head", type=int, help="the block at which the head starts")
    parser.add_argument("--block-time", type=float, help="seconds after which the head moves by itself")
    parser.add_argument("--timeline", action="store_true", help="move the head as recorded, through reorgs")
    parser.add_argument("--finalized-depth", type=int, help="blocks from the head to the finalized one")
    parser.add_argument("--latency-ms", type=float, default=0, help="a request's round trip")
    parser.add_argument("--max-range", type=int, default=math.inf, help="blocks in one eth_getLogs")
    parser.add_argument("--max-logs", type=int, default=math.inf, help="logs in one eth_getLogs")
    parser.add_argument("--rate", type=float, help="calls a second, above which it answers 429 with no hint")
    parser.add_argument("--log-timestamps", action="store_true", help="give each log its blockTimestamp")
    parser.add_argument("--no-receipts", action="store_true", help="lack the methods that give receipts")
    options = parser.parse_args()
    options.chain_id = options.chain_id or CHAIN_IDS[options.recording.partition("-")[0]]
    if options.finalized_depth is None:
        options.finalized_depth = 20 if options.timeline else 0  # deeper than the recorded reorg
    return options


if __name__ == "__main__":
    uvloop.run(serve(_options()))
