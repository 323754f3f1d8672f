"""`transaction` wherever an event may stand, `tx` on events, lists of contracts and ABIs, and factories."""

import json

import pytest

from rflow.schemas import keys
from rflow.schemas.tables import table_for
from tests.harness.project_files import OTHER, TRANSFER, TWO_NETWORKS, USDC, load, refusal, workflow

CONTRACTS = (
    f"{{USDC: {{abi: [erc20, pausable], address: {USDC}}}, Vault: {{abi: [erc4626, ownable], address: {OTHER}}}, "
    "Token: {abi: erc20}}"
)
LISTS = f"{{fixed: [{USDC}], live: {{managed: true}}}}"
EVENT = f"event: {{{TRANSFER}}}"


def say(expression):
    return f'notify: {{channel: ops, message: "${{{{ {expression} }}}}"}}'


def sources(trigger, step="delay: 1s", **sections):
    project = load(workflow(step, trigger), **{"contracts": CONTRACTS, "lists": LISTS} | sections)
    return [source for subscription in project.subscriptions for source in subscription.sources]


def named(emitters):
    return sorted(emitters) if isinstance(emitters, frozenset) else emitters and emitters.list.name


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", [("chain.transactions", None)]),
        ("to: Vault, status: FAILED", [("vault.transactions", [OTHER])]),
        ("contract: USDC, function: 'transfer(address,uint256)'", [("usdc.transfer_calls", [USDC.lower()])]),
        (f"contract: Token, function: approve, to: {OTHER}", [("token.approve_calls", [OTHER])]),
        (
            "to: [USDC, Vault], function: [pause, mint]",
            [("usdc.pause_calls", [USDC.lower()]), ("vault.mint_calls", [OTHER])],
        ),
        (
            f"to: [{OTHER}, '${{{{ lists.fixed }}}}', '${{{{ lists.live }}}}']",
            [("chain.transactions", [OTHER, USDC.lower()]), ("chain.transactions", "live")],
        ),
    ],
)
def test_a_transaction_has_a_source_and_a_table_for_each_contract_and_function(given, expected):
    found = sources(f"transaction: {{{given}}}")
    tables = [table_for(each.contract, each.event).qualified_name.rpartition("idx_")[2] for each in found]
    assert list(zip(tables, [named(each.emitters) for each in found], strict=True)) == expected


def test_each_key_of_a_transaction_changes_its_source():
    edits = ["", "from: Vault", "to: Vault", "status: any", "internal: true", "from: '${{ lists.live }}'"]
    assert len({sources(f"transaction: {{{each}}}")[0].id for each in edits}) == len(edits)


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        ("transaction: ", "write {} for all"),
        ("transaction: {to: }", "is empty; give a value"),
        ("transaction: {from: []}", "is empty; give a value"),
        ("transaction: {to: Valut}", "Did you mean `Vault`"),
        ("transaction: {to: any}", "remove the key"),
        ("transaction: {to: 0x12}", "address"),
        ("transaction: {to: Token}", "needs an `address`"),
        ("transaction: {function: transfer}", "needs `contract`"),
        (f"transaction: {{to: [USDC, {OTHER}], function: transfer}}", "needs `contract`"),
        ("transaction: {contract: USDC, function: transfr}", "Did you mean transfer"),
        ("transaction: {status: reverted}", "failed"),
        ("transaction: {to: USDC, where: '${{ trigger.args.value > 1 }}'}", "has no key `value`"),
        ("transaction: {where: '${{ trigger.log_index > 1 }}'}", "has no key `log_index`"),
        (f"silence: {{for: 1h, {EVENT}, transaction: {{}}}}", "takes only one of"),
        ("event: {contract: [USDC, Vault], name: Paused}", "Vault has none of these events"),
        ("event: {contract: [USDC, Vault], name: [Transfer, Nothing]}", "no event 'Nothing'"),
        ("event: {contract: [], name: Paused}", "at least one contract"),
    ],
)
def test_a_mistake_is_named(trigger, message):
    assert message in str(refusal(workflow(trigger=trigger), contracts=CONTRACTS))


def listing(kind, second="", more=""):
    return f"{kind}: {{{more} events: [{{id: a, {EVENT}}}, {{id: b, event: {{{TRANSFER}, {second}}}}}]}}"


THROTTLE = "throttle: {threshold: {count: 1, window: 1h}, key: '${{ trigger.tx.from }}'}"
WAIT = f"id: next, wait_for: {{{EVENT}}}"
WHERE = "where: '${{ event.tx.value > 0 }}'"


@pytest.mark.parametrize(
    ("trigger", "step", "expected"),
    [
        (EVENT, say("trigger.tx_hash"), [False]),
        (EVENT, say("trigger.tx.from"), [True]),
        (EVENT, say("trigger['tx']['from']"), [True]),
        (EVENT, say("trigger.tx"), [True]),
        (EVENT, say("tx_url(trigger)"), [False]),
        (EVENT, f"{WAIT}, for_each: [1]}}, {{{say('steps.next.output[0].tx.from')}", [False, True]),
        (EVENT, f"{WAIT}, for_each: [1]}}, {{{say('[each.tx for each in steps.next.output]')}", [False, True]),
        (
            EVENT,
            f"{WAIT}, for_each: [1]}}, {{{say('item.tx')}, for_each: '${{{{ steps.next.output }}}}'",
            [False, True],
        ),
        (listing("any"), f"{say('item.tx.from')}, for_each: '${{{{ [events.b] }}}}'", [False, True]),
        (listing("any"), say("[each.tx.from for each in [events.a]]"), [True, False]),
        (EVENT, f"{say('item')}, for_each: '${{{{ [trigger.tx.from] }}}}'", [True]),
        (EVENT, "delay: 1s, if: '${{ trigger.tx.value > 0 }}'", [True]),
        (
            f"event: {{{TRANSFER}, {THROTTLE}}}",
            "delay: 1s",
            [True],
        ),
        (listing("any", second=WHERE), "delay: 1s", [False, True]),
        (listing("any"), say("events.a.tx.to"), [True, False]),
        (
            listing("all", second="where: '${{ event.args.to == events.a.tx.from }}'", more="within: 1h,"),
            "delay: 1s",
            [True, False],
        ),
        (
            f"window: {{{EVENT}, over: 1h, values: {{n: {{distinct: '${{{{ event.tx.from }}}}'}}}}, condition: true}}",
            "delay: 1s",
            [True],
        ),
        (f"silence: {{{EVENT}, for: 1h, key: '${{{{ event.tx.from }}}}'}}", "delay: 1s", [True]),
        (EVENT, f"{WAIT}}}, {{{say('steps.next.output.tx.from')}", [False, True]),
        (EVENT, f"wait_for: {{{EVENT}, where: '${{{{ event.tx.from == trigger.args.to }}}}'}}", [False, True]),
        (EVENT, f"wait_for: {{{EVENT}, where: '${{{{ event.args.to == trigger.tx.from }}}}'}}", [True, False]),
    ],
)
def test_tx_is_fetched_for_just_the_events_whose_tx_is_read(trigger, step, expected):
    assert [source.with_tx for source in sources(trigger, step)] == expected


def test_a_contract_as_the_sender_of_whole_transactions_is_warned_of():
    projects = [load(workflow(trigger=f"transaction: {{from: USDC, internal: {each}}}")) for each in ("false", "true")]
    assert [["internal: true" in each for each in project.warnings] for project in projects] == [[True], []]


def test_the_ids_that_are_stored_stay_as_they_are():
    assert keys.call_id(1, "0xaa", (), 9, 2) == "1:0xaa:call"
    assert keys.call_id(1, "0xaa", ("0xb", "0xc", "0x", "failed", 3), 9, 2) == "1:0xaa:call:0xb:0xc:0x:failed:3"
    [call] = sources("transaction: {contract: USDC, function: transfer, from: Vault, internal: true}")
    [child] = sources(EVENT, contracts=f"{{{MAKER}, USDC: {{abi: erc20, factory: {{contract: Maker, event: Old}}}}}}")
    assert (call.id, child.emitters.id) == ("9d8962c1ab7b", "aeb667d1f81d")


def test_reading_tx_does_not_move_a_triggers_start():
    before, after = (load(workflow(say(each))).subscriptions[0] for each in ("trigger.id", "trigger.tx.from"))
    assert before.fingerprint == after.fingerprint


def test_each_contract_of_a_list_gives_the_events_that_it_has_on_the_networks_that_it_is_on():
    contracts = f"{{A: {{abi: ownable, address: {OTHER}}}, B: {{abi: [pausable, ownable], address: {{base: {USDC}}}}}}}"
    trigger = "event: {contract: [A, B], name: [Paused, OwnershipTransferred], network: [eth, base]}"
    project = load(workflow(say("trigger.args.account"), trigger), contracts=contracts, networks=TWO_NETWORKS)
    assert [[f"{each.contract}.{each.event.name[:5]}" for each in one.sources] for one in project.subscriptions] == [
        ["A.Owner"],
        ["A.Owner", "B.Pause", "B.Owner"],
    ]


@pytest.mark.parametrize("trigger", ["event: {contract: [A, B], name: Paused}", "transaction: {to: [A, B]}"])
def test_a_contract_is_not_watched_on_the_network_of_another_in_its_list(trigger):
    same = f"abi: pausable, address: {OTHER}"
    contracts = f"{{A: {{{same}, network: eth}}, B: {{{same}, network: base}}}}"
    project = load(workflow(trigger=trigger), contracts=contracts, networks=TWO_NETWORKS)
    found = {one.network: [each.contract for each in one.sources] for one in project.subscriptions}
    assert found == {"eth": ["A"], "base": ["B"]}


def test_an_abi_mixes_files_built_ins_and_signatures(tmp_path):
    (tmp_path / "v1.json").write_text(json.dumps(["event Added(address owner)"]))
    (tmp_path / "all.json").write_text(
        json.dumps({"contractTypes": {name: {"abi": [f"event {name}()"]} for name in "CD"}})
    )
    (tmp_path / "v2.ts").write_text("\ufeffexport default ['event Added(address indexed who)'] as const\r\n")
    (tmp_path / "more.txt").write_text("event Listed()\r\n")
    parts = "[v1.json, v2.ts, all.json, 'all.json#D', more.txt, pausable, 'E(S s)', 'struct S { bool on; }']"
    abi = load(folder=tmp_path, contracts=f"{{C: {{abi: {parts}}}}}").contracts["C"].abi
    assert [event.name for event in abi.events] == ["Added", "C", "D", "Listed", "Paused", "Unpaused", "E"]
    assert abi.event("Added").topic_counts == {1, 2}
    refused = str(refusal(folder=tmp_path, contracts="{X: {abi: [all.json, v3.json]}}"))
    assert "choose one of its contracts: C, D" in refused and "`v3.json` is neither a file" in refused


NEW = "New((address oracle, address irm) params, address[2] pools)"
MAKER = f"Maker: {{address: {OTHER}, abi: ['{NEW}', 'Old(address pair)']}}"


def creations(factory, more=""):
    contracts = f"{{{MAKER}, USDC: {{abi: erc20, factory: {factory}}}, {more}}}"
    return [(each.event.name, each.child) for each in sources(EVENT, contracts=contracts)[0].emitters.creations]


def test_a_factory_names_its_children_wherever_they_are():
    assert creations("{contract: Maker, event: [New, Old], child: [params.oracle, 'pools[1]', pair]}") == [
        ("New", "params.oracle"),
        ("New", "pools.1"),
        ("Old", "pair"),
    ]
    middle = "Middle: {abi: ['Made(address it)'], factory: {contract: Maker, event: Old}}"
    both = "[{contract: Middle, event: Made}, {contract: Maker, event: New, child: pools}]"
    assert creations(both, middle) == [("Made", "it"), ("New", "pools")]


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("{contract: Maker, event: New}", "Its addresses: params.oracle, params.irm, pools"),
        ("{contract: Maker, event: New, child: params}", "unknown address argument"),
        ("{contract: Maker, event: New, child: 'pools[2]'}", "unknown address argument"),
        ("{contract: Maker, event: [New, Old], child: pair}", "names no address of New"),
        ("{contract: USDC, event: Transfer, child: to}", "would descend from itself"),
        ("[]", "at least one factory"),
    ],
)
def test_a_mistake_in_a_factory_is_named(factory, message):
    assert message in str(refusal(contracts=f"{{{MAKER}, USDC: {{abi: erc20, factory: {factory}}}}}"))


def test_a_child_is_indexed_on_the_networks_of_all_its_factories():
    def contracts(second_address):
        makers = [f"{{abi: ['Old(address pair)'], address: {each}}}" for each in (f"{{eth: {OTHER}}}", second_address)]
        child = "{abi: erc20, index_events: Transfer, factory: [{contract: A, event: Old}, {contract: B, event: Old}]}"
        return f"{{A: {makers[0]}, B: {makers[1]}, USDC: {child}}}"

    project = load(contracts=contracts(f"{{base: {USDC}}}"), networks=TWO_NETWORKS)
    assert [each.network for each in project.indexes] == ["eth", "base"]
    assert "network: is required" in str(refusal(contracts=contracts(USDC), networks=TWO_NETWORKS))
