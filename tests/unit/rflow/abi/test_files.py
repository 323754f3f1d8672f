import json
import subprocess
import sys

import pytest

from rflow.abi import Abi, builtin_abi, parse_abi
from rflow.abi.scripts import script_document
from rflow.errors import UserError

ENTRIES = [{"type": "event", "name": "Paid", "inputs": [{"name": "amount", "type": "uint256", "indexed": False}]}]


@pytest.mark.parametrize(
    "document",
    [
        ENTRIES,
        {"abi": ENTRIES, "bytecode": {"object": "0x"}, "metadata": {}},
        {"compiler": {}, "output": {"abi": ENTRIES}},
        {"status": "1", "result": json.dumps(ENTRIES)},
        {"status": "1", "result": [{"SourceCode": "", "ABI": json.dumps(ENTRIES)}]},
        ["event Paid(uint256 amount)"],
        ["  Paid( uint  amount );\r\n"],
        [{"type": "constructor"}, *ENTRIES, {"type": "constructor", "inputs": []}, {"type": "receive"}, *ENTRIES],
    ],
    ids=["array", "artifact", "metadata", "getabi", "getsourcecode", "signature", "loose signature", "merged proxy"],
)
def test_every_usual_form_of_an_abi_gives_the_same_event(document):
    assert [event.declaration for event in parse_abi(document).events] == ["event Paid(uint256 amount)"]


def test_entries_of_old_compilers_lack_type_inputs_and_anonymous():
    abi = parse_abi([{"name": "owner", "constant": True}, {"type": "event", "name": "Paused"}])
    assert (abi.function("owner").mutability, abi.event("Paused").signature) == ("view", "Paused()")


def test_the_events_of_a_library_load_though_its_functions_have_solidity_types():
    mode = {"name": "mode", "type": "Types.Mode", "internalType": "enum Types.Mode"}
    abi = parse_abi([{"type": "function", "name": "borrow", "inputs": [mode]}, *ENTRIES])
    assert (len(abi.events), abi.functions) == (1, ())


def test_structs_are_written_out_in_the_signature():
    item = {"name": "items", "type": "tuple[]", "components": [{"name": "id", "type": "uint"}]}
    order = {"name": "order", "type": "tuple", "components": [{"name": "maker", "type": "address"}, item]}
    event = parse_abi([{"type": "event", "name": "Filled", "inputs": [order]}]).event("Filled")
    assert event.signature == "Filled((address,(uint256)[]))"
    assert parse_abi(["Filled(tuple(address maker, (uint id)[] items) order)"]).event("Filled") == event


def test_solidity_words_around_a_function_are_understood():
    abi = parse_abi(["function f(address payable to, bytes calldata data) external payable returns (bool ok);"])
    assert (abi.function("f").signature, abi.function("f").mutability) == ("f(address,bytes)", "payable")


def test_missing_repeated_and_unusable_names_become_positions():
    names = ["", "a", "a", "arg0", "x'}; 1/0", None]
    inputs = [{"name": name, "type": "bool"} for name in names]
    event = parse_abi([{"type": "event", "name": "E", "inputs": inputs}]).event("E")
    assert [param.name for param in event.inputs] == ["arg0_", "a", "arg2", "arg0", "arg4", "arg5"]


OVERLOADED = parse_abi(
    ["ActionPaused(string action, bool paused)", "ActionPaused(address token, string action, bool paused)"]
)


def test_the_bare_name_of_an_overloaded_event_lists_the_signatures():
    with pytest.raises(UserError, match=r"ActionPaused\(string,bool\), ActionPaused\(address,string,bool\)"):
        OVERLOADED.event("ActionPaused")


@pytest.mark.parametrize("text", ["ActionPaused(string,bool)", "event ActionPaused(string indexed a, bool b)"])
def test_an_overloaded_event_is_named_by_its_signature(text):
    assert OVERLOADED.event(text) == OVERLOADED.events[0]


def test_an_overloaded_function_is_chosen_by_its_number_of_arguments():
    abi = builtin_abi("ERC-721")
    assert abi.function("safeTransferFrom", 4).selector.hex() == "b88d4fde"
    with pytest.raises(UserError, match=r"does not take 2 arguments.*address,address,uint256"):
        abi.function("safeTransferFrom", 2)


def test_an_unknown_name_gets_the_choices_and_the_nearest():
    with pytest.raises(UserError, match=r"'transfer'.*Transfer, Approval\. Did you mean Transfer\?"):
        builtin_abi("erc20").event("transfer")
    assert builtin_abi("./erc20.json") is None


def test_an_anonymous_event_loads_but_cannot_be_chosen():
    abi = parse_abi(["LogNote(bytes4 indexed, address indexed, bytes32 indexed, bytes32 indexed, bytes) anonymous"])
    with pytest.raises(UserError, match="is anonymous"):
        abi.event("LogNote")


def test_one_event_with_two_layouts_decodes_both_under_the_first_ones_names():
    event = parse_abi(["AddedOwner(address owner)", "AddedOwner(address indexed who)"]).event("AddedOwner")
    word, decoded = f"0x{7:064x}", ({"owner": f"0x{7:040x}"}, None)
    assert event.decode([event.topic0], word) == event.decode([event.topic0, word], "0x") == decoded
    assert (event.topic_counts, event.overloaded) == ({1, 2}, False)
    assert Abi.merged([builtin_abi("safe"), builtin_abi("safe")]) == builtin_abi("safe")


@pytest.mark.parametrize(
    "layouts", [["E(uint indexed a, uint b)", "E(uint a, uint indexed b)"], ["E(string a)", "E(string indexed a)"]]
)
def test_layouts_that_cannot_be_read_as_one_event_are_never_chosen_silently(layouts):
    with pytest.raises(UserError, match="different indexed arguments"):
        parse_abi(layouts).event("E")


@pytest.mark.parametrize(
    ("lines", "declaration"),
    [
        (
            ["Paid(indexed address,indexed (uint8,bool),uint256)"],
            "address indexed arg0, (uint8 arg0, bool arg1) indexed arg1, uint256 arg2",
        ),
        (
            [
                "event Paid(Item[] items)",
                "struct Item { Id id; Lib.Mode mode; }",
                "enum Mode { A, B }",
                "type Id is uint64",
            ],
            "(uint64 id, uint8 mode)[] items",
        ),
        (
            ["struct A {\r\n  B b; // inner\r\n}\r\nstruct B { bool on }\r\nevent Paid(\r\n  A a /* (x */\r\n);"],
            "((bool on) b) a",
        ),
    ],
    ids=["subgraph", "viem", "solidity"],
)
def test_signatures_are_read_as_other_tools_write_them(lines, declaration):
    assert parse_abi(lines).event("Paid").declaration == f"event Paid({declaration})"


def test_a_struct_may_be_repeated_but_not_defined_in_two_ways():
    lines = ["struct Item { uint8 a; }", "event Paid(Item item)", "struct Item {uint8 a}"]
    assert parse_abi(lines).event("Paid").declaration == "event Paid((uint8 a) item)"
    with pytest.raises(UserError, match="`Item` is defined twice"):
        parse_abi([*lines, "struct Item { uint16 a; }"])


def test_a_function_is_read_as_cast_writes_it():
    assert [output.type for output in parse_abi(["balanceOf(address)(uint256)"]).function("balanceOf").outputs] == [
        "uint256"
    ]


def test_a_signature_goes_on_over_several_lines():
    [function] = parse_abi(["function f(uint a)\n  external view\n  returns (bool)\nevent E()"]).functions
    assert (function.mutability, len(function.outputs)) == ("view", 1)


def test_input_whose_offset_points_backwards_is_read_as_the_contract_reads_it():
    call = builtin_abi("erc1967").invocation("upgradeToAndCall")
    args, _ = call.decode_input(f"{call.prefix}{1:064x}{0:064x}")
    assert args == {"newImplementation": f"0x{1:040x}", "data": "0x00"}


def test_structs_that_hold_themselves_or_multiply_are_refused():
    with pytest.raises(UserError, match="limit of 32"):
        parse_abi(["struct A { A a; }", "E(A a)"])
    doubling = [f"struct S{n} {{ S{n + 1} a; S{n + 1} b; }}" for n in range(30)]
    with pytest.raises(UserError, match="limit of 10,000"):
        parse_abi([*doubling, "struct S30 { bool on; }", "E(S0 s)"])


def test_an_undefined_type_refuses_only_the_entry_that_has_it():
    abi = parse_abi([{"name": "setMode", "inputs": [{"name": "mode", "type": "Lib.Mode"}]}, "E(Item item)", *ENTRIES])
    assert abi.event("Paid")
    with pytest.raises(UserError, match=r"function setMode cannot be used: 'Lib\.Mode'"):
        abi.function("setMode")
    with pytest.raises(UserError, match="event E cannot be used: 'Item'"):
        abi.event("E")


OTHER = {"abi": [{"type": "event", "name": "Other"}]}


@pytest.mark.parametrize(
    "document",
    [
        {"manifest": "ethpm/3", "contractTypes": {"Other": OTHER, "Vault": {"abi": ENTRIES}}},
        {"contracts": {"a.sol:Other": OTHER, "src/a.sol:Vault": {"abi": json.dumps(ENTRIES)}}, "version": "0.7"},
        {"input": {}, "output": {"contracts": {"src/a.sol": {"Other": OTHER, "Vault": {"abi": ENTRIES}}}}},
        {"version": "0.4.3", "src/Other.vy": OTHER, "src/Vault.vy": {"abi": ENTRIES}},
        {"contractTypes": {"Lib": {"abi": []}, "TheOnlyOne": {"abi": ENTRIES}}},
        script_document(
            "// it's [generated]\nexport const other = parseAbi(['event Other()']);\nexport const vault: Abi = [\n"
            "{type:'event', name: \"Paid\", inputs: [{ name: `amount`, type: 'uint256', indexed: false, },] }] as const"
        ),
    ],
    ids=["ape", "combined json", "build info", "vyper", "only one", "typescript"],
)
def test_a_file_of_several_contracts_gives_the_one_named(document):
    assert parse_abi(document, "Vault") == parse_abi(ENTRIES)
    with pytest.raises(UserError, match="add #NAME"):
        parse_abi(document, "Vaults", strict=True)


@pytest.mark.parametrize(
    ("abi", "event", "topic0"),
    [
        ("ownable", "OwnershipTransferred", "0x8be0079c"),
        ("AccessControl", "RoleGranted", "0x2f878811"),
        ("pausable", "Paused", "0x62e78cea"),
        ("ERC-1967", "Upgraded", "0xbc7cd75a"),
        ("safe", "ExecutionSuccess", "0x442e715f"),
        ("timelock", "CallScheduled", "0x4cf4410c"),
        ("erc4626", "Withdraw", "0xfbde797d"),
        ("chainlink", "AnswerUpdated", "0x0559884f"),
    ],
)
def test_a_built_in_abi_has_the_topics_seen_on_chain(abi, event, topic0):
    found = builtin_abi(abi)
    assert found.event(event).topic0.startswith(topic0)
    assert [found.event(each.name) for each in found.events] and not found.unusable


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("E(adress a)", "Did you mean address"),
        ("E(uint7 a)", "'uint7' is not an ABI type"),
        ("E(uint[0] a)", "size from 1"),
        ("E(uint a", r"expected '\)' but found the end"),
        ("E(uint a uint b)", "expected ','"),
        ("evnt E(uint a)", "Did you mean event"),
        ("function f() veiw", "Did you mean view"),
        ("E(uint indexed, uint indexed, uint indexed, uint indexed)", "at most 4"),
        ("E(uint[2000][2000] a)", "limit of 1048576"),
        ("E(uint" + "[]" * 33 + ")", "limit of 32"),
        ("E" + "(" * 5000, "limit of 32"),
        ("E(" + "bool," * 256 + "bool)", "limit of 256"),
        ({"type": "event", "name": "E", "inputs": [{"type": "tuple"}]}, "at least one component"),
        ({"type": "event", "name": "E", "inputs": "none"}, '"inputs" must be a list'),
        ({"type": "event", "name": "E", "inputs": [{"type": "bool", "indexed": "false"}]}, "true or false"),
        ({"type": "Event", "name": "E"}, "Did you mean event"),
        ({"type": "event"}, "needs a name"),
        (7, "expected an object"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_entry_is_named_with_its_fault(entry, message):
    with pytest.raises(UserError, match=rf"^ABI entry 2 \(.*{message}"):
        parse_abi([*ENTRIES, entry])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"bytecode": "0x"}, "it has .'bytecode'"),
        ({"status": "0", "result": "Contract source code not verified"}, "not verified"),
        ({"result": "[{"}, "not valid JSON"),
        (None, "not None"),
    ],
)
def test_a_document_without_an_abi_says_what_it_holds(document, message):
    with pytest.raises(UserError, match=message):
        parse_abi(document)


def test_start_up_does_not_import_the_slow_ethereum_libraries():
    code = "import sys, rflow.schemas.tables; print({'eth_abi', 'eth_utils', 'web3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "written",
    [
        "Transfer (index_topic_1 address sender, index_topic_2 address to, uint256[] ids)",
        "event Transfer(sender: indexed(address), to: indexed(address), ids: uint256[])",
    ],
)
def test_etherscans_and_vypers_spellings_of_an_event(written):
    [event] = parse_abi([written, "function pause() @29000"]).events
    assert event.declaration == "event Transfer(address indexed sender, address indexed to, uint256[] ids)"


def test_an_older_vypers_decimal_and_a_computed_array_spoil_only_themselves():
    rate = {"type": "function", "name": "rate", "inputs": [], "outputs": [{"name": "", "type": "decimal"}]}
    assert len(parse_abi([rate, "event Paused()"]).events) == 1
    script = "const proxy = ['event Paused()'] as const;\nexport const all = mergeAbis([proxy, other]);"
    assert script_document(script) == {"contracts": {"proxy": {"abi": ["event Paused()"]}}}
