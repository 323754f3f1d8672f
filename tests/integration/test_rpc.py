"""The RPC client against anvil, with a gateway in front where a provider's faults are needed."""

import asyncio
import json
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rflow.abi import parse_abi
from rflow.clients.rpc import Action, Rpc, RpcError, client, endpoint, heads
from rflow.clients.rpc.reads import balance, read
from rflow.clients.rpc.refusals import Misconfigured
from rflow.errors import PermanentError, TransientError
from rflow.runtime import metrics
from rflow.runtime.tasks import within
from rflow.schemas.project import Network

KEY = "s3cr3t-api-key"


def error(message, status=200, code=-32000, headers=None):
    return web.json_response({"id": None, "error": {"code": code, "message": message}}, status=status, headers=headers)


def connect(*urls, chain_id=31337, **options):
    return Rpc(Network("local", chain_id, urls, **options))


@pytest.fixture
async def gateway(chain):
    """`gateway(fault)` passes each request on to anvil, unless `fault(request)` gives a response."""
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(aiohttp.ClientSession())

        async def make(fault=lambda request: None):
            seen = []

            async def handle(http):
                seen.append(request := await http.json())
                if (response := fault(request)) is not None:
                    return response
                async with session.post(chain.url, json=request) as reply:
                    answer = await reply.json()
                return web.json_response(answer[::-1] if isinstance(answer, list) else answer)

            server = await stack.enter_async_context(RawTestServer(handle))
            return SimpleNamespace(url=str(server.make_url(f"/v2/{KEY}")), seen=seen)

        yield make


def on(method, respond):
    return lambda request: respond() if isinstance(request, dict) and request["method"] == method else None


async def heights(rpc, count):
    blocks = await rpc.batch("eth_getBlockByNumber", [(hex(number), False) for number in range(count)])
    return [block and int(block["number"], 16) for block in blocks]


async def test_a_batch_keeps_its_order_across_chunks_and_counts_each_call(chain, gateway):
    chain.mine(118)
    node, series = (
        await gateway(),
        ("rflow_rpc_calls_total", (("network", "local"), ("method", "eth_getBlockByNumber"))),
    )
    before = metrics.counters[series]
    async with connect(node.url) as rpc:
        assert await heights(rpc, 120) == [*range(119), None]
    assert [len(request) for request in node.seen if isinstance(request, list)] == [50, 50, 20]
    assert metrics.counters[series] - before == 120


@pytest.mark.parametrize(("most", "words"), [(3, "Batch of more than 3 requests is not allowed"), (0, "bad request")])
async def test_a_provider_that_refuses_batches_still_answers_and_is_not_pestered(chain, gateway, most, words):
    chain.mine(120)
    node = await gateway(lambda request: error(words, 400) if isinstance(request, list) and request[most:] else None)
    async with connect(node.url) as rpc:
        assert await heights(rpc, 120) == list(range(120))
        node.seen.clear()
        assert await heights(rpc, 20) == list(range(20))
    assert not [request for request in node.seen if isinstance(request, list) and request[most:]]


async def test_a_batch_that_fails_leaves_its_callers_timeouts_working(chain):
    async with connect(chain.url) as rpc:
        with pytest.raises(RpcError):
            await rpc.batch("eth_getBlockByNumber", [["no block", False]] * 2)
    assert not asyncio.current_task().cancelling()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await asyncio.sleep(60)


@pytest.mark.parametrize("fault", ["cut", "freeze"])
async def test_a_lost_endpoint_fails_over_and_serves_again_when_it_is_back(chain, proxy, monkeypatch, fault):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.5)
    first, second = proxy(chain.url), proxy(chain.url)
    async with connect(first.url, second.url) as rpc:
        for lost, other in [(first, second), (second, first)]:
            assert await rpc.call("eth_blockNumber") == "0x0"
            other.restore()
            getattr(lost, fault)()
            assert await rpc.call("eth_blockNumber") == "0x0"
    second.restore()


async def test_calls_stay_with_one_endpoint_until_it_is_rotated(gateway):
    nodes = [await gateway(on("eth_blockNumber", lambda n=n: web.json_response({"result": n}))) for n in (1, 2)]
    async with connect(*(node.url for node in nodes)) as rpc:
        assert [await rpc.call("eth_blockNumber") for _ in range(2)] == [1, 1]
        rpc.rotate()
        assert [await rpc.call("eth_blockNumber") for _ in range(2)] == [2, 2]


async def test_a_dead_network_is_named_by_host_and_port_alone(chain, proxy):
    line = proxy(chain.url)
    line.cut()
    async with connect(f"http://user:{KEY}@{line.address}/v2/{KEY}?key={KEY}") as rpc:
        with pytest.raises(TransientError) as raised:
            await rpc.call("eth_blockNumber")
    assert str(raised.value) == f"network local is unavailable: {line.address}: connection refused"


async def test_a_spare_endpoint_on_another_chain_is_refused_at_the_first_call(chain, anvil):
    other = anvil(5)
    async with connect(chain.url, other.url) as rpc:
        with pytest.raises(Misconfigured, match=f"chain_id 31337, but 127.0.0.1:{other.port} serves chain 5"):
            await rpc.call("eth_blockNumber")


@pytest.mark.parametrize(
    "respond", [lambda: error(f"invalid API key {KEY}"), lambda: web.Response(status=401, text=KEY)]
)
async def test_a_refused_key_fails_without_being_quoted_unless_another_endpoint_serves(chain, gateway, respond):
    node = await gateway(lambda request: respond())
    async with connect(node.url) as rpc:
        with pytest.raises(Misconfigured, match="Check the URL and its key") as raised:
            await rpc.call("eth_blockNumber")
    assert type(raised.value) is Misconfigured and KEY not in str(raised.value)
    async with connect(node.url, chain.url) as rpc:
        assert await rpc.call("eth_blockNumber") == "0x0"


async def test_replies_without_a_body_are_waited_out(gateway):
    statuses = [204, 204]
    node = await gateway(on("eth_blockNumber", lambda: web.Response(status=statuses.pop()) if statuses else None))
    async with connect(node.url) as rpc:
        assert (await rpc.call("eth_blockNumber"), statuses) == ("0x0", [])


async def test_passing_faults_are_waited_out(gateway):
    page = web.Response(status=503, text="<html>Forbidden range</html>")
    faults = [error("slow down", 429), page, web.Response(text="not json"), web.json_response({"result": None})]
    node = await gateway(on("eth_blockNumber", lambda: faults.pop(0) if faults else None))
    async with connect(node.url) as rpc:
        assert await rpc.call("eth_blockNumber", into=str) == "0x0"
    assert faults == []


async def test_an_endpoint_that_asks_for_a_long_pause_gets_it(gateway):
    node = await gateway(on("eth_blockNumber", lambda: error("Too Many Requests", 429, headers={"Retry-After": "300"})))
    async with connect(node.url) as rpc:
        for _ in range(2):
            with pytest.raises(TransientError, match="Too Many Requests"):
                await rpc.call("eth_blockNumber")
    assert [request["method"] for request in node.seen] == ["eth_chainId", "eth_blockNumber"]


async def test_the_request_budget_holds_calls_back(gateway):
    node = await gateway()
    async with connect(node.url, requests_per_second=0.01) as rpc:
        with pytest.raises(TimeoutError):
            await within(0.3, rpc.call("eth_blockNumber"))
    assert len(node.seen) <= 1


async def test_pruned_history_is_read_from_the_endpoint_that_has_it(chain, gateway):
    node = await gateway(on("eth_getLogs", lambda: error("pruned history unavailable")))
    async with connect(node.url, chain.url) as rpc:
        assert await rpc.call("eth_getLogs", {}) == []
    async with connect(node.url) as rpc:
        with pytest.raises(RpcError, match="pruned"):
            await rpc.call("eth_getLogs", {})


async def test_an_ambiguous_refusal_reaches_the_caller_after_a_few_tries(gateway):
    node = await gateway(on("eth_getLogs", lambda: error("limit exceeded")))
    async with connect(node.url) as rpc:
        with pytest.raises(RpcError) as raised:
            await rpc.call("eth_getLogs", {})
    assert (raised.value.refusal.action, len(node.seen)) == (Action.BACK_OFF_THEN_SHRINK_THEN_FAIL, 4)


async def test_logs_that_are_too_large_or_too_slow_shrink_the_range(chain, gateway, proxy, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_REPLY_BYTES", 1000)
    monkeypatch.setitem(client.SLOW_METHOD_SILENCE_SECONDS, "eth_getLogs", 0.3)
    large, slow = await gateway(on("eth_getLogs", lambda: web.json_response({"result": [0] * 999}))), proxy(chain.url)
    for url, fault in [(large.url, lambda: None), (slow.url, slow.freeze)]:
        async with connect(url) as rpc:
            await rpc.call("eth_blockNumber")
            fault()
            with pytest.raises(RpcError) as raised:
                await rpc.call("eth_getLogs", {})
        assert raised.value.refusal.action is Action.SHRINK_RANGE
    slow.restore()


async def test_the_proxy_of_the_environment_is_used(gateway, monkeypatch):
    node = await gateway()
    monkeypatch.setenv("http_proxy", node.url.partition("/v2")[0])
    monkeypatch.setenv("no_proxy", "")
    async with connect("http://node.invalid") as rpc:
        assert await rpc.call("eth_blockNumber") == "0x0"


async def test_reads_are_decoded_and_a_revert_gives_its_reason(chain):
    vault = chain.deploy("Vault")
    chain.send(vault, "pay", 7, value=2**70)
    abi = parse_abi(json.dumps(vault.abi))
    async with connect(chain.url) as rpc:
        assert await read(rpc, vault.address, abi.function("payments"), [7]) == 1
        assert await balance(rpc, vault.address) == 2**70
        with pytest.raises(PermanentError, match="reverts: always fails"):
            await read(rpc, vault.address, abi.function("fail"), [])
        with pytest.raises(PermanentError, match="returned no data"):
            await read(rpc, chain.accounts[2], abi.function("paused"), [])


async def test_heads_wake_the_poller_also_after_a_cut_and_after_silence(chain, proxy, monkeypatch):
    line, woken = proxy(chain.ws), asyncio.Event()
    listening = asyncio.create_task(heads.wake_on_heads(line.url, woken))

    async def wakes_after(action):
        woken.clear()
        action()
        await within(20, woken.wait())

    await wakes_after(lambda: None)
    await wakes_after(chain.mine)
    monkeypatch.setattr(heads, "SILENCE_SECONDS", 0.2)
    await wakes_after(lambda: (line.cut(), line.restore()))
    await wakes_after(lambda: None)  # only a new subscription can wake it on a quiet chain
    listening.cancel()
    await asyncio.gather(listening, return_exceptions=True)


def null():
    return web.json_response({"id": 1, "result": None})


@pytest.mark.parametrize(
    ("call", "respond"),
    [
        (("eth_getBalance", "0x" + "11" * 20, "latest"), lambda: error("Internal error", code=-32603)),
        (("eth_getBalance", "0x" + "11" * 20, "latest"), lambda: error("Monthly quota exceeded", 429)),
        (("eth_getBalance", "0x" + "11" * 20, "0x0"), lambda: error("Block with such an ID doesn't exist yet")),
        (("eth_getLogs", {}), lambda: error("Internal error", code=-32603)),
        (("eth_getBlockByNumber", "finalized", False), null),
        (("eth_getBlockByNumber", "finalized", False), lambda: error("unknown block")),
    ],
)
async def test_a_refusal_that_is_no_verdict_goes_to_the_next_endpoint_and_may_pass(chain, gateway, call, respond):
    node = await gateway(on(call[0], respond))
    async with connect(node.url, chain.url) as rpc:
        assert await rpc.call(*call) == chain.rpc(*call)
    async with connect(node.url) as rpc:
        with pytest.raises(TransientError):
            await rpc.call(*call)


async def test_one_unknown_error_of_the_only_endpoint_does_not_reach_the_caller(gateway):
    faults = [error("Internal error", code=-32603)]
    node = await gateway(on("eth_blockNumber", lambda: faults.pop() if faults else None))
    async with connect(node.url) as rpc:
        assert (await rpc.call("eth_blockNumber"), faults) == ("0x0", [])


async def test_a_revert_is_final_and_is_not_taken_to_another_endpoint(chain, gateway):
    vault, spare = chain.deploy("Vault"), await gateway()
    async with connect(chain.url, spare.url) as rpc:
        with pytest.raises(PermanentError, match="always fails") as raised:
            await read(rpc, vault.address, parse_abi(json.dumps(vault.abi)).function("fail"), [])
    assert not isinstance(raised.value, TransientError)
    assert [request["method"] for request in spare.seen] == ["eth_chainId"]
