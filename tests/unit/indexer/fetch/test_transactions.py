"""Which calls are published, what they cost, and nodes that leave something out."""

import pytest

from rflow.indexer.calls import Body, NodeTrace, NodeTransaction
from rflow.indexer.follow.expected_calls import calls_a_day
from rflow.schemas.keys import ZERO_ADDRESS
from rflow.schemas.records import Log, Transaction, Undecoded
from tests.harness.fake_chain import Emit, FakeChain, FakeIndexer, FakeNode, Send, address, frame, transfer, word
from tests.harness.indexing import NOTIFY, OTHER_TOKEN, TOKEN, created, on, project_of
from tests.harness.stream import segments, surviving

ALICE, BOB, POOL = address(1), address(2), address(0xB1)
PAY_BOB = f"0xa9059cbb{word(BOB)[2:]}{word(5)[2:]}"
READS = ("body", "tx receipts", "traces")


def sent(**keys):
    return {"trigger": {"transaction": {"start_block": 0, **keys}}, "steps": NOTIFY}


@pytest.fixture
def chain():
    return FakeChain()


@pytest.fixture(params=[(0, 31337), (200, 31337), (6, 42161)], ids=["at the head", "in a backfill", "on a fast chain"])
def indexer_of(request, chain):
    def make(*workflows):
        chain.mine_empty(request.param[0])
        project = project_of({f"w{at}": each for at, each in enumerate(workflows)}, chain_id=request.param[1])
        return FakeIndexer(project, "main", FakeNode(chain))

    return make


async def published(indexer):
    await indexer.settle()
    return surviving(indexer.main)


def reads(indexer, name):
    return [call[1:] for call in indexer.node.calls if call[0] == name]


async def test_a_project_that_reads_no_transaction_asks_for_none(chain, indexer_of):
    chain.mine(transfer(TOKEN, 1), Send(TOKEN))
    indexer = indexer_of(on(start_block=0))
    assert [record.tx for record in await published(indexer)] == [None]
    assert not any(reads(indexer, name) for name in READS)


async def test_only_what_is_wanted_is_published_and_only_its_receipts_are_read(chain, indexer_of):
    wanted, succeeded = Send(TOKEN, failed=True), Send(TOKEN)
    chain.mine(Send(OTHER_TOKEN, failed=True), wanted, succeeded)
    chain.skip_height()
    chain.mine(Send(None))
    indexer = indexer_of(sent(to="Token", status="failed"), sent(to="Token", status="failed", **{"from": ALICE}))
    [record] = await published(indexer)
    assert (record.tx_hash, record.tx_index, len(record.sources)) == (wanted.tx_hash, 1, 2)
    assert reads(indexer, "tx receipts") == [(1, (wanted.tx_hash, succeeded.tx_hash))]
    assert not reads(indexer, "traces") and not reads(indexer, "logs")


async def test_a_trace_says_which_calls_failed_and_which_moved_ether(chain, indexer_of):
    calls = (
        frame(TOKEN, POOL, 1, frame(POOL, BOB, 2), error="execution reverted"),
        frame(TOKEN, POOL, 3, frame(TOKEN, BOB, 4), kind="DELEGATECALL"),
        frame(TOKEN, POOL, 5, frame(POOL, BOB, 6, kind="SELFDESTRUCT"), kind="CREATE2", data=PAY_BOB),
        frame(TOKEN, BOB, 7),
    )
    chain.mine(Send(TOKEN, value=9, calls=calls), Send(TOKEN, failed=True, calls=calls[-1:]))
    records = await published(indexer_of(sent(internal=True, status="any")))
    assert [(each.log_index, each.call_type, int(each.value), each.status[0]) for each in records] == [
        *[(0, "call", 9, "s"), (1, "call", 1, "f"), (2, "call", 2, "f"), (3, "delegatecall", 0, "s")],
        *[(4, "call", 4, "s"), (5, "create2", 5, "s"), (6, "selfdestruct", 6, "s"), (7, "call", 7, "s")],
        *[(0, "call", 0, "f"), (1, "call", 7, "f")],
    ]
    assert len({each.id for each in records}) == len(records)
    assert {each.selector for each in records} == {None}


async def test_calls_go_before_their_logs_and_bad_input_is_set_aside(chain, indexer_of):
    good = Send(TOKEN, BOB, 3, PAY_BOB)
    log = transfer(TOKEN, 5, tx_hash=good.tx_hash, send=good)
    chain.mine(transfer(TOKEN, 1), log, Send(TOKEN, input=PAY_BOB[:40]), Send(TOKEN, input=PAY_BOB[:10] + "zz"))
    says_sender = [{"notify": {"channel": "log", "message": "${{ trigger.tx.from }}"}}]
    indexer = indexer_of(
        sent(contract="Token", function="transfer"), on(start_block=0), on(steps=says_sender, start_block=0)
    )
    records = await published(indexer)
    assert [type(each) for each in records] == [Log, Transaction, Log, Undecoded, Undecoded]
    assert records[1].args == {"to": BOB, "value": "5"}
    assert (records[2].tx.sender, records[2].tx.value, records[2].tx.selector) == (BOB, "3", "0xa9059cbb")


async def test_tx_is_read_only_for_blocks_with_such_a_log(chain, indexer_of):
    chain.mine(transfer(OTHER_TOKEN, 1))
    chain.mine(transfer(TOKEN, 1), transfer(TOKEN, 2))
    indexer = indexer_of(on(start_block=0, where="${{ trigger.tx.value == 0 }}"), on("Other", start_block=0))
    assert [bool(each.tx) for each in await published(indexer)] == [False, True, True]
    assert [reads(indexer, name) for name in READS] == [[(2,)], [], []]


async def test_history_is_read_in_short_steps_even_if_a_backend_often_lacks_a_block(chain):
    for value in range(700):
        chain.mine(transfer(TOKEN, value))
    for workflow in (sent(to="Token"), on(start_block=0, where="${{ trigger.tx.value == 0 }}")):
        indexer = FakeIndexer(project_of({"w": workflow}), "main", FakeNode(chain))
        asked = set()

        async def body(where, honest=indexer.node.body, asked=asked):
            number = getattr(where, "number", where)
            is_lacking = number % 10 == 0 and number not in asked
            asked.add(number)
            return None if is_lacking else await honest(where)

        indexer.node.body = body
        assert len(await published(indexer)) == 700
        assert max(progress.count for _, progress in segments(indexer.main)) <= 512
        assert len(reads(indexer, "body")) < 800


async def test_a_factorys_child_counts_from_the_block_that_creates_it(chain, indexer_of):
    chain.mine(Send(POOL, value=1))
    chain.mine(created(POOL), Send(POOL, value=2), Send(BOB, POOL, value=3))
    records = await published(indexer_of(sent(to="Pool"), sent(**{"from": "Pool"})))
    assert [each.value for each in records] == ["2", "3"]


@pytest.mark.parametrize(
    ("method", "answer", "problem"),
    [
        ("body", None, "does not give the transactions"),
        ("tx_receipts", {}, "has no receipt"),
        ("traces", [], "gives no trace"),
        ("traces", [NodeTrace(error="execution timeout")], "execution timeout"),
    ],
)
async def test_what_a_node_leaves_out_is_waited_for(chain, indexer_of, method, answer, problem):
    async def lacking(*_):
        return answer

    chain.mine(Send(TOKEN, calls=(frame(TOKEN, BOB, 1),)))
    indexer = indexer_of(sent(internal=True))
    setattr(indexer.node, method, lacking)
    for _ in range(3):
        await indexer.step()
    assert problem in str(indexer.problem) and not surviving(indexer.main)
    delattr(indexer.node, method)
    assert len(await published(indexer)) == 2


async def test_a_system_transaction_needs_no_fields_no_receipt_and_no_trace(chain, indexer_of):
    chain.mine(Send(TOKEN, calls=(frame(TOKEN, BOB, 1),)))
    indexer = indexer_of(sent(internal=True))
    honest_body, honest_traces = indexer.node.body, indexer.node.traces

    async def body(where):
        block, transactions = await honest_body(where)
        odd = [NodeTransaction(), NodeTransaction(to="0x", value="lots", input="?")] if transactions else []
        return Body(block, odd + transactions)

    async def traces(block):
        return [NodeTrace(result=trace.result) for trace in await honest_traces(block)]

    indexer.node.body, indexer.node.traces = body, traces
    records = await published(indexer)
    assert [(each.sender, each.to) for each in records] == [*[(ZERO_ADDRESS, None)] * 2, (ALICE, TOKEN), (TOKEN, BOB)]
    assert len({each.id for each in records}) == 4


def test_the_estimate_counts_bodies_receipts_and_traces():
    def a_block(workflow):
        project = project_of({"w": workflow}, chain_id=1, ws="ws://127.0.0.1:1")
        return round(calls_a_day(project.networks["main"], project.subscriptions) / 7200)

    assert [a_block(each) for each in (sent(to="Token"), sent(status="failed"), sent(internal=True))] == [1, 2, 3]


NESTED = {
    "Registry": {"abi": ["event Listed((uint8 kind, address[] factories) params)"], "address": TOKEN},
    "Maker": {
        "abi": ["event Made(address pool)", "event Cloned(address origin, address pool)"],
        "factory": {"contract": "Registry", "event": "Listed", "child": "params.factories"},
    },
    "Leaf": {"abi": "erc20", "factory": {"contract": "Maker", "event": ["Made", "Cloned"]}},
}


@pytest.mark.parametrize("later", [0, 200], ids=["at the head", "in a backfill"])
async def test_children_of_children_are_found_even_in_one_block_and_taken_back_with_it(chain, later):
    project = project_of({"w": on("Leaf", start_block=2)}, NESTED)
    [registry], [made, cloned] = (project.contracts[name].abi.events for name in ("Registry", "Maker"))
    makers, leaves = [address(0xD0 + at) for at in range(4)], [address(0xE0 + at) for at in range(4)]

    def words(*values):
        return "0x" + "".join(word(value)[2:] for value in values)

    def listed(*factories):
        return Emit(TOKEN, (registry.topic0,), words(32, 1, 64, len(factories), *factories))

    def every_leaf(value):
        return [transfer(leaf, value) for leaf in leaves]

    chain.mine(listed(makers[0]), Emit(makers[0], (made.topic0,), words(leaves[0])))
    by_stranger = Emit(makers[3], (made.topic0,), words(leaves[3]))
    chain.mine(
        Emit(makers[1], (cloned.topic0,), words(BOB, leaves[1])), listed(BOB, makers[1]), by_stranger, *every_leaf(1)
    )
    chain.mine_empty(later)
    chain.mine(listed(makers[2]), Emit(makers[2], (made.topic0,), words(leaves[2])), *every_leaf(2))
    indexer = FakeIndexer(project, "main", FakeNode(chain))
    assert [each.address for each in await published(indexer)] == [*leaves[:2], *leaves[:3]]
    chain.drop(1)
    chain.mine(Emit(makers[2], (made.topic0,), words(leaves[2])), *every_leaf(3))
    indexer.kill()
    assert [each.address for each in await published(indexer)] == [*leaves[:2], *leaves[:2]]
    indexer.node.calls.clear()
    chain.mine()
    await indexer.step()
    assert len(reads(indexer, "logs")) == 2, "one call for the makers' events at any address, and one for the rest"
