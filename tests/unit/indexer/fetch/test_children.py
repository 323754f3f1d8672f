"""Where a factory's event has its child."""

from types import SimpleNamespace

import pytest

from rflow.indexer.fetch.children import _children
from rflow.runtime import health
from tests.harness.fake_chain import Emit, FakeChain, FakeIndexer, FakeNode, word
from tests.harness.indexing import CREATED, FACTORY, on, project_of
from tests.harness.project_files import USDC, load, workflow

CHILD = "0x" + "c1" * 20


@pytest.mark.parametrize("type_", ["address", "bytes32", "uint160", "uint256"])
def test_a_child_is_found_in_any_word_that_can_hold_an_address(type_):
    contracts = f"{{F: {{abi: ['event Made({type_} what)'], address: {USDC}}}, "
    contracts += "C: {abi: erc20, factory: {contract: F, event: Made, child: what}}}"
    [source] = load(workflow(trigger="event: {contract: C, name: Transfer}"), contracts=contracts).sources_on("eth")
    [creation] = source.emitters.creations

    def children(word):
        return list(_children(SimpleNamespace(topics=[creation.event.topic0], data=word), creation))

    assert children(f"0x{CHILD[2:]:0>64}") == [CHILD]
    assert type_ in ("address", "uint160") or children("0x" + "ff" * 32) == []


@pytest.mark.parametrize("later", [0, 200], ids=["at the head", "in a search of history"])
async def test_a_factory_whose_event_does_not_fit_its_abi_is_a_problem(later):
    chain = FakeChain()
    chain.mine(Emit(FACTORY, (CREATED, word(CHILD)), "0x"))  # the ABI does not have the child indexed
    chain.mine_empty(later)
    await FakeIndexer(project_of({"w": on("Pool", start_block=later)}), "main", FakeNode(chain)).settle()
    assert f"{FACTORY} emits PoolCreated in block 1" in health.problems["abi/main/PoolCreated"]
