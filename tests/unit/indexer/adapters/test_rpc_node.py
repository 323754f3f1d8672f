"""What the indexer makes of a node's JSON-RPC answers and errors."""

from types import SimpleNamespace

import msgspec
import pytest

from rflow.clients.rpc import RpcError
from rflow.clients.rpc.refusals import Misconfigured, classify
from rflow.errors import PermanentError
from rflow.indexer.adapters.endpoint import RpcEndpoint
from rflow.indexer.adapters.node import RpcNode
from rflow.indexer.chain import Block, Span
from rflow.indexer.fetch.headers import read_block
from rflow.indexer.fetch.queries import LogQuery
from rflow.indexer.ports import TooManyAddresses, TooWide, Unsettled


class Scripted:
    """Answers with `script(first parameter)`, where text is an error's message."""

    network = SimpleNamespace(name="main")

    def __init__(self, script):
        self.script = script

    async def call(self, method, *params, into):
        if isinstance(answer := self.script(params[0]), str):
            raise RpcError(answer, method, -32000, answer, None, classify(200, -32000, answer, None, method, params))
        return msgspec.convert(answer, into)

    async def vetted(self, vet, method, *params, into):
        return await self.call(method, *params, into=into)

    async def batch(self, method, params_list, into):
        return [await self.call(method, *params, into=into) for params in params_list]


def header(number, parent):
    return {"number": hex(number), "hash": f"0x{number}", "parentHash": f"0x{parent}", "timestamp": hex(number * 30)}


@pytest.mark.parametrize("answer", [None, "requested epoch was a null round", header(4, 3)])
async def test_a_height_is_skipped_only_if_its_neighbours_are_linked(answer):
    answers = {"0x4": header(4, 3), "0x5": answer, "0x6": header(6, 4), "latest": header(6, 4)}
    node = RpcNode(Scripted(answers.get))
    assert await read_block(node, "main", 5) == Block(5, "0x4", 120, "0x4")
    answers["0x6"] = header(6, 5)
    with pytest.raises(Unsettled, match="does not have block 5"):
        await read_block(node, "main", 5)


@pytest.mark.parametrize("answer", [None, "finalized block not found", "invalid argument 0: hex string without 0x"])
async def test_a_tag_is_missing_however_the_node_says_so(answer):
    assert await RpcNode(Scripted(lambda _: answer)).tagged("finalized") is None


@pytest.mark.parametrize("answer", ["Internal error", "monthly quota exceeded"])
async def test_an_error_that_says_nothing_about_a_tag_does_not_make_it_missing(answer):
    with pytest.raises(Unsettled):
        await RpcNode(Scripted(lambda _: answer)).tagged("finalized")


@pytest.mark.parametrize(
    ("answer", "meaning"),
    [
        ("query returned more than 10000 results", TooWide),
        ("something nobody has seen before", TooWide),
        ("too many addresses", TooManyAddresses),
        ("unknown block", Unsettled),
        ("Block with such an ID doesn't exist yet", Unsettled),
        ("monthly quota exceeded", Unsettled),
        (None, Unsettled),
        ("history has been pruned", PermanentError),
    ],
)
async def test_a_refusal_of_logs_is_never_an_empty_answer(answer, meaning):
    with pytest.raises(meaning) as raised:
        await RpcNode(Scripted(lambda _: answer)).logs(LogQuery(("0x1",)), Span(1, 9))
    assert raised.type is meaning


class ForbidsBlockReceipts(Scripted):
    """As a gateway that answers HTTP 403 to a method outside its plan."""

    endpoint = SimpleNamespace(host="node")

    async def call(self, method, *params, into):
        if method == "eth_getBlockReceipts":
            raise Misconfigured("HTTP 403. Check the URL and its key")
        if method == "eth_getLogs":
            params = ["logs"]
        return await super().call(method, *params, into=into)


async def test_a_node_that_forbids_block_receipts_is_like_one_that_lacks_them():
    block, hashes = Block(4, "0x4", 120), ["0xa", "0xb", "0xc"]
    answers = {each: {"transactionHash": each} for each in hashes} | {"logs": "specify an address"}
    rpc = ForbidsBlockReceipts(answers.get)
    assert list(await RpcNode(rpc).tx_receipts(block, hashes)) == hashes
    assert await RpcNode(rpc).receipt_logs(block) is None
    assert await RpcEndpoint(rpc).keeps_logs(4) is None
