"""Nodes that lag, lie and refuse, odd logs, and factories."""

import pytest
from msgspec.structs import replace

from rflow.abi import builtin_abi
from rflow.errors import PermanentError
from rflow.indexer.chain import Span
from rflow.indexer.fetch.ranges import Pace
from rflow.schemas.keys import ZERO_HASH
from rflow.schemas.records import OTHER_LAYOUT_FLAW, BackfillRange, Log, Progress, Reorg, Undecoded
from tests.harness.fake_chain import TRANSFER, Emit, FakeChain, FakeIndexer, FakeNode, address, transfer, word
from tests.harness.indexing import CONTRACTS, FACTORY, OTHER_TOKEN, TOKEN, created, on, project_of, swap, values
from tests.harness.stream import of_type, surviving

POOL, OTHER_POOL = address(0xB1), address(0xB2)


@pytest.fixture
def chain():
    return FakeChain()


@pytest.fixture(params=[0, 100], ids=["at the head", "in a backfill"])
def index(request, chain):
    async def run(contract="Token", workflows=None, contracts=None, network=None, **quirks):
        chain.mine_empty(request.param)
        project = project_of(workflows or {"w": on(contract, start_block=0)}, contracts, **network or {})
        indexer = FakeIndexer(project, "main", FakeNode(chain, **quirks))
        await indexer.settle()
        return indexer

    return run


def log_calls(node):
    return [call[1:] for call in node.calls if call[0] == "logs"]


async def test_a_backend_that_lacks_a_block_does_not_make_it_empty(chain, index):
    indexer = await index()
    indexer.node.logs_lag = 25
    for value in range(25):
        chain.mine(transfer(TOKEN, value))
    for _ in range(5):
        await indexer.step()
    assert "unknown block" in str(indexer.problem)
    indexer.node.logs_lag = 0
    await indexer.settle()
    assert values(surviving(indexer.main)) == list(range(25))


@pytest.mark.parametrize("lag", [1, 25, 1_000])
async def test_a_lower_head_is_not_a_reorg(chain, index, lag):
    chain.mine_empty(400)
    indexer = await index()
    indexer.node.lag = lag
    await indexer.step()
    assert "is behind" in str(indexer.problem)
    indexer.node.lag = 0
    await indexer.settle()
    assert (of_type(Reorg, indexer.main), indexer.database.epoch) == ([], 1)


async def test_a_head_that_stands_still_for_half_a_minute_is_asked_of_the_next_endpoint(chain, index):
    indexer = await index()
    for seconds, blocks, rotations in ((20, 1, 0), (20, 1, 0), (29, 0, 0), (1, 0, 1), (1, 0, 1)):
        indexer.now += seconds
        chain.mine_empty(blocks)
        await indexer.step()
        assert indexer.node.rotations == rotations


async def test_a_null_block_that_was_just_announced_is_asked_for_again(chain, index):
    indexer = await index()
    chain.mine(transfer(TOKEN, 1))
    chain.mine()
    indexer.node.before_call = lambda call: setattr(indexer.node, "lag", 2 * (call == "blocks"))
    await indexer.step()
    assert "does not have block" in str(indexer.problem)
    indexer.node.before_call, indexer.node.lag = None, 0
    await indexer.settle()
    assert (of_type(Reorg, indexer.main), values(surviving(indexer.main))) == ([], [1])


async def test_a_backend_still_on_the_replaced_branch_does_not_undo_the_reorg(chain, index):
    chain.mine()
    indexer = await index()
    chain.drop(1)
    chain.mine_empty(2)
    await indexer.settle()
    indexer.node.stale = True
    await indexer.step()
    assert len(of_type(Reorg, indexer.main)) == 1


async def test_heights_that_the_chain_skips_are_passed(chain, index):
    for value in range(30):
        chain.mine(transfer(TOKEN, value))
        for _ in range(value % 3):
            chain.skip_height()
    chain.mine()
    assert values(surviving((await index()).main)) == list(range(30))


@pytest.mark.parametrize(("cap", "network"), [(100, {}), (256, {}), (77, {"max_logs": 77})])
async def test_an_answer_cut_off_in_silence_is_split_and_compared(chain, index, cap, network):
    for block in range(12):
        chain.mine(*(transfer(TOKEN, block * 40 + place) for place in range(40)))
    assert values(surviving((await index(cut_off_at=cap, network=network)).main)) == list(range(480))


async def test_a_block_with_a_round_count_of_logs_is_not_refused(chain, index):
    chain.mine(*(transfer(TOKEN, value) for value in range(100)))
    assert len(surviving((await index()).main)) == 100


@pytest.mark.parametrize("cap", ["max_logs", "cut_off_at"])
async def test_one_block_over_the_cap_is_split_by_address(chain, index, cap):
    chain.mine(*(transfer([TOKEN, OTHER_TOKEN][value % 2], value) for value in range(150)))
    assert values(surviving((await index("Both", **{cap: 100})).main)) == list(range(150))


@pytest.mark.parametrize("cap", ["max_logs", "cut_off_at"])
async def test_one_address_over_the_cap_is_read_from_receipts(chain, index, cap):
    chain.mine(*(transfer(TOKEN, value) for value in range(150)), transfer(OTHER_TOKEN, 0))
    assert values(surviving((await index(receipts=True, **{cap: 100})).main)) == list(range(150))


@pytest.mark.parametrize("cap", ["max_logs", "cut_off_at"])
async def test_a_block_that_cannot_be_had_whole_halts_and_is_never_skipped(chain, index, cap):
    chain.mine(*(transfer(TOKEN, value) for value in range(11)))
    with pytest.raises(PermanentError, match=r"does not give all logs of block 1 .*eth_getBlockReceipts"):
        await index(network={"max_logs": 10}, **{cap: 10})


async def test_trying_a_halted_network_again_publishes_and_stores_nothing_new(chain):
    chain.mine(transfer(TOKEN, 1))
    indexer = FakeIndexer(project_of({"w": on(start_block=0)}), "main", FakeNode(chain, max_logs=1))
    await indexer.step()
    chain.mine(transfer(TOKEN, 2), transfer(TOKEN, 3))
    writes = []
    for _ in range(2):
        with pytest.raises(PermanentError, match="block 2"):
            await indexer.settle()
        writes.append(indexer.database.writes)
    assert (values(of_type(Log, indexer.main)), writes[1]) == ([1], writes[0])


async def test_a_log_that_a_successful_answer_left_out_comes_with_a_refetch(chain, index):
    chain.mine(transfer(TOKEN, 1), transfer(TOKEN, 2))
    indexer = await index(mangle=lambda logs: logs[1:])
    [kept] = surviving(indexer.main)
    indexer.node.mangle = None
    await indexer.refetch(1)
    await indexer.settle()
    assert (values(surviving(indexer.main)), surviving(indexer.main)[1].id) == ([1, 2], kept.id)


async def test_a_filter_with_too_many_addresses_is_split(chain, index):
    tokens = [address(0x1000 + number) for number in range(1_200)]
    chain.mine(transfer(tokens[0], 1), transfer(tokens[-1], 2))
    indexer = await index("Many", contracts={"Many": {"abi": "erc20", "address": tokens}}, max_addresses=200)
    assert values(surviving(indexer.main)) == [1, 2]


@pytest.mark.parametrize("stamp", [None, "0x0"])
async def test_a_log_without_its_time_gets_it_from_the_header(chain, index, stamp):
    block = chain.mine(transfer(TOKEN, 1))
    indexer = await index(mangle=lambda logs: [replace(log, block_timestamp=stamp) for log in logs])
    assert [log.block_timestamp for log in surviving(indexer.main)] == [block.timestamp]


async def test_repeated_removed_and_unordered_logs_do_not_change_ids(chain, index):
    chain.mine(*(transfer(TOKEN, value, tx_hash=word(9)) for value in range(3)))

    def mangle(logs):
        removed = [replace(log, removed=True, data=word(99)) for log in logs]
        shouted = [replace(log, address="0x" + log.address[2:].upper()) for log in logs]
        return [*removed, *reversed(logs), *shouted, *(replace(log, topics=[]) for log in logs)]

    logs = of_type(Log, (await index(mangle=mangle)).main)
    assert [(log.id, log.args["value"]) for log in logs] == [
        (f"31337:{word(9)}:{TOKEN}:{TRANSFER}:{place}", str(place)) for place in range(3)
    ]


async def test_a_log_index_that_restarts_in_each_transaction_loses_nothing(chain, index):
    chain.mine(transfer(TOKEN, 1), transfer(TOKEN, 1))
    logs = surviving((await index(mangle=lambda logs: [replace(log, log_index="0x0") for log in logs])).main)
    assert len({log.id for log in logs}) == 2


async def test_providers_that_disagree_on_the_transaction_index_give_the_same_id(chain, index):
    chain.mine(transfer(TOKEN, 1))
    odd = await index(mangle=lambda logs: [replace(log, transaction_index="0xffffffff") for log in logs])
    assert [log.id for log in surviving(odd.main)] == [log.id for log in surviving((await index()).main)]


async def test_system_logs_without_a_transaction_differ_by_block(chain, index):
    for _ in range(2):
        chain.mine(transfer(TOKEN, 1, tx_hash=ZERO_HASH))
    assert len({log.id for log in surviving((await index()).main)}) == 2


async def test_odd_logs_count_for_ordinals_and_none_stops_the_stream(chain, index, caplog):
    topics, tx_hash = (TRANSFER, word(1), word(2)), word(9)
    nft = Emit(TOKEN, (*topics, word(3)), "0x", tx_hash)
    short, dirty = (
        Emit(TOKEN, topics, "0x", tx_hash),
        Emit(TOKEN, (TRANSFER, word(1 << 200), word(2)), word(5), tx_hash),
    )
    chain.mine(nft, nft, short, dirty)
    *other_layouts, undecoded, flawed = surviving((await index()).main)
    assert [(type(log), log.flaw, log.raw.topics) for log in other_layouts] == [
        (Undecoded, OTHER_LAYOUT_FLAW, list(nft.topics))
    ] * 2
    assert (type(undecoded), undecoded.id[-2:], undecoded.raw.data) == (Undecoded, ":2", "0x")
    assert (flawed.id[-2:], flawed.flaw, flawed.raw.topics) == (":3", "dirty padding masked", list(dirty.topics))
    assert caplog.text.count("emits Transfer with 4 topics") == 1


async def test_both_layouts_of_an_event_are_read_and_a_third_is_set_aside(chain, index):
    added = builtin_abi("safe").event("AddedOwner").topic0
    chain.mine(Emit(TOKEN, (added,), word(13)), Emit(TOKEN, (added, word(14))), Emit(TOKEN, (added, word(1), word(2))))
    safe = {"Safe": {"abi": "safe", "address": TOKEN}}
    old, new, third = surviving(
        (await index(workflows={"w": on("Safe", name="AddedOwner", start_block=0)}, contracts=safe)).main
    )
    assert (old.args, new.args, type(third)) == ({"owner": address(13)}, {"owner": address(14)}, Undecoded)


async def test_a_log_of_several_sources_is_fetched_once_and_published_for_each(chain, index):
    chain.mine(transfer(TOKEN, 1))
    indexer = await index(workflows={name: on(name, start_block=1, end_block=1) for name in ("Token", "Both", "Any")})
    assert sorted(log.contract for log in surviving(indexer.main)) == ["Any", "Both", "Token"]
    assert len(log_calls(indexer.node)) == 1


async def test_a_child_counts_from_the_start_of_the_block_that_creates_it(chain, index):
    chain.mine(swap(POOL, 1))
    chain.mine(swap(POOL, 2), created(POOL), swap(POOL, 3), swap(OTHER_POOL, 4), created(OTHER_POOL, factory=TOKEN))
    chain.mine(swap(POOL, 5))
    assert values(surviving((await index("Pool")).main)) == [2, 3, 5]


async def test_children_of_two_factories_are_sought_before_the_trigger_starts_and_kept(chain, index):
    second = address(0xF2)
    chain.mine(created(POOL), created(OTHER_POOL, factory=second), swap(POOL, 1))
    contracts = {"Factory": CONTRACTS["Factory"] | {"address": [FACTORY, second]}}
    indexer = await index(workflows={"a": on("Pool"), "b": on("Pool")}, contracts=contracts)
    chain.mine(swap(POOL, 2))
    await indexer.settle()
    indexer.kill()
    indexer.node.calls.clear()
    head = chain.mine(swap(OTHER_POOL, 3))
    await indexer.settle()
    assert values(surviving(indexer.main)) == [2, 3]
    assert [where for _, where in log_calls(indexer.node)] == [head]


async def test_a_child_whose_creation_is_orphaned_is_a_stranger_again(chain, index):
    indexer = await index("Pool")
    chain.mine(created(POOL), swap(POOL, 1))
    await indexer.settle()
    chain.drop(1)
    chain.mine(swap(POOL, 2))
    chain.mine(swap(POOL, 3), created(POOL))
    await indexer.settle()
    assert values(surviving(indexer.main)) == [3]


async def test_children_past_the_nodes_limit_on_addresses_are_told_from_strangers_here(chain, index):
    pools = [address(0x1000 + number) for number in range(1_100)]
    chain.mine(*map(created, pools), swap(pools[-1], 1))
    indexer = await index("Pool", max_addresses=1_000)
    chain.mine(swap(pools[1_000], 2), swap(POOL, 3))
    await indexer.settle()
    assert values(surviving(indexer.main)) == [1, 2]


async def test_a_factory_added_to_a_running_network_does_not_delay_the_head(chain):
    chain.mine(created(POOL))
    chain.mine_empty(1_000)
    indexer = FakeIndexer(project_of({"w": on()}), "main", FakeNode(chain))
    await indexer.settle()
    indexer.kill(project_of({"w": on(), "pools": on("Pool")}))
    pools = indexer.project.sources_on("main")[1].id
    missed = chain.mine(transfer(TOKEN, 1), swap(POOL, 2)).number
    await indexer.step()
    assert values(surviving(indexer.main)) == [1]
    assert pools not in of_type(Progress, indexer.main)[-1].sources
    indexer.database.backfills["1"] = BackfillRange([pools], missed, missed)
    await indexer.settle()
    chain.mine(swap(POOL, 3))
    await indexer.settle()
    assert (values(of_type(Log, indexer.catchup)), values(surviving(indexer.main))) == ([2], [1, 3])


@pytest.mark.parametrize(
    ("suggested", "most_blocks", "width"),
    [
        (Span(100, 119), None, 20),
        (None, 10, 10),
        (Span(100, 199), None, 50),
        (Span(100, 90), None, 50),
        (Span(150, 160), None, 50),
        (None, 100, 50),
    ],
)
def test_only_a_hint_that_is_ordered_and_smaller_is_taken(suggested, most_blocks, width):
    pace = Pace(None)
    pace.refused(Span(100, 199), suggested, most_blocks)
    assert pace.width == width


def drive(pace, calls, refuses, logs_a_block=0):
    """The refusals in some calls."""
    refusals = 0
    for _ in range(calls):
        asked = Span(1, pace.width)
        if refuses(asked.width):
            pace.refused(asked, None, None)
            refusals += 1
        else:
            pace.answered(asked, asked.width * logs_a_block, None)
    return refusals


def test_ranges_aim_near_the_cap_on_logs_without_refusals():
    pace = Pace(None)
    assert (drive(pace, 50, lambda width: width * 100 > 10_000, logs_a_block=100), pace.width) == (0, 80)


def test_a_limit_on_blocks_is_seldom_tried_again():
    pace = Pace(None)
    assert drive(pace, 1_000, lambda width: width > 2_000) < 40
    assert pace.width > 1_000


def test_ranges_grow_back_fast_after_a_busy_stretch():
    pace = Pace(5_000)
    drive(pace, 6, lambda width: width > 1)
    drive(pace, 16, lambda width: False)
    assert pace.width == 5_000
