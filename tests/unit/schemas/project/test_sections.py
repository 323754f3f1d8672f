import json

import pytest

from rflow.schemas.project import Budget, Sasl, Stall, Tls
from rflow.sinks.payments.signers.keystore import Keystore
from tests.harness.project_files import KEY, OTHER, TWO_NETWORKS, USDC, event, load, refusal, workflow

CREATED = "event PoolCreated(address indexed token0, address indexed token1, address pool)"
PING = {"type": "event", "name": "Ping", "inputs": [{"name": "n", "type": "uint256", "indexed": False}]}


def contract(keys):
    return f"{{USDC: {{{keys}}}}}"


def pools(factory="", parent="", created=CREATED):
    return (
        f"{{Maker: {{abi: ['{created}'], address: {OTHER}, {parent}}}, "
        f"USDC: {{abi: erc20, factory: {{contract: Maker, event: PoolCreated, {factory}}}}}}}"
    )


def test_kafka_takes_certificates_and_a_login(tmp_path):
    files = [tmp_path / name for name in ("ca.pem", "cert.pem", "key.pem")]
    for file in files:
        file.touch()
    project = load(
        """
        kafka:
          bootstrap: [k1:9092, k2:9092]
          tls: {ca_file: ca.pem, cert_file: cert.pem, key_file: key.pem}
          sasl: {mechanism: scram-sha-512, username: rflow, password: 0012345}
          replication: 3
          retention: 30d
        """,
        tmp_path,
    )
    kafka = project.kafka
    assert (kafka.bootstrap, kafka.replication, kafka.retention_seconds) == ("k1:9092,k2:9092", 3, 30 * 86400)
    assert (kafka.tls, kafka.sasl) == (Tls(*files), Sasl("SCRAM-SHA-512", "rflow", "0012345"))
    assert project.redactor.text("0012345") == "[secret]"


@pytest.mark.parametrize(("written", "tls"), [("true", Tls()), ("false", None), ("'${TLS:-true}'", Tls())])
def test_tls_may_be_a_flag_and_the_brokers_come_from_the_environment(written, tls):
    kafka = load(kafka=f"{{tls: {written}}}", env={"RFLOW_KAFKA": "PLAINTEXT://k:9092"}).kafka
    assert (kafka.tls, kafka.bootstrap) == (tls, "k:9092")


@pytest.mark.parametrize("rpc", ["[http://a, http://b, '${SPARE:-}']", "'http://a,http://b'", "'http://a, http://b'"])
def test_a_network_takes_several_endpoints(rpc):
    keys = "ws: '${WS:-}', poll_interval: 500ms, stall: {after: 2m, notify: ops}"
    network = load(networks=f"{{eth: {{chain_id: 1, rpc: {rpc}, {keys}}}}}").networks["eth"]
    assert (network.rpc, network.ws) == (("http://a", "http://b"), None)
    assert (network.poll_seconds, network.stall) == (0.5, Stall(120, "ops"))


@pytest.mark.parametrize(
    ("chain_id", "depth", "advice"),
    [(1, "finalized", "13 to 19 min"), (137, "finalized", "157"), (31337, 1, "anvil"), (999, "finalized", "not know")],
)
def test_each_chain_has_its_depth_and_advice(chain_id, depth, advice):
    project = load(networks=f"{{eth: {{chain_id: {chain_id}, rpc: http://a}}}}")
    assert project.networks["eth"].confirmations == depth and advice in project.advice[0]


def test_a_signer_takes_a_keystore_and_limits(tmp_path):
    (tmp_path / "key.json").touch()
    limits = "allow: [USDC, '${{ lists.payees }}'], max_fee_per_gas: 50 gwei, budget: {amount: 0.5 ETH, window: 1d}"
    signers = f"{{payer: {{keystore: key.json, password: open sesame, {limits}}}}}"
    project = load(folder=tmp_path, signers=signers, lists=f"{{payees: [{OTHER}]}}")
    signer = project.signers["payer"]
    assert (signer.key, signer.allow) == (Keystore(tmp_path / "key.json", "open sesame"), {USDC.lower(), OTHER})
    assert (signer.max_fee_per_gas, signer.budget) == (50 * 10**9, Budget(5 * 10**17, 86400))
    assert project.redactor.text("open sesame") == "[secret]"


@pytest.mark.parametrize("amount", ["1e18", "'1000000000000000000'", "1ether", "'${{ wei(1, 18) }}'", "'${B:-1 eth}'"])
def test_a_budget_is_an_amount_in_any_spelling(amount):
    assert load(signers=f"{{p: {{private_key: 0x{KEY}, budget: {amount}}}}}").signers["p"].budget == Budget(10**18)


def token_budget(amount):
    return f"{{p: {{private_key: {KEY}, token_budgets: {{USDC: {amount}}}}}}}"


@pytest.mark.parametrize("amount", ["1_500_000", "1.5e6", "'${{ wei(1.5, 6) }}'"])
def test_a_token_budget_is_a_whole_number_in_any_spelling(amount):
    assert load(signers=token_budget(amount)).signers["p"].token_budgets[0].amount == 1_500_000


def test_a_token_budget_that_could_not_be_counted_on_one_network_is_refused():
    contracts = contract(f"abi: erc20, address: {{eth: {USDC}, base: '${{{{ lists.tokens }}}}'}}")
    sections = {"networks": TWO_NETWORKS, "contracts": contracts, "lists": "{tokens: {managed: true}}"}
    assert "no fixed address on base" in str(refusal(signers=token_budget(5), **sections))


@pytest.mark.parametrize(
    "document",
    [
        [PING],
        {"abi": [PING], "bytecode": {"object": "0x"}},
        [{"type": "constructor"}, {"type": "constructor", "inputs": []}, {"name": "untyped"}, PING],
        ["event Ping(uint256 n)"],
    ],
    ids=["array", "artifact", "merged", "signatures"],
)
def test_an_abi_file_is_read_as_tools_save_it(tmp_path, document):
    (tmp_path / "a b.json").write_text(json.dumps(document, indent=2), encoding="utf-8-sig", newline="\r\n")
    project = load(folder=tmp_path, contracts=contract(f"abi: ./a b.json, address: {USDC}"))
    assert project.contracts["USDC"].abi.event("Ping").signature == "Ping(uint256)"


@pytest.mark.parametrize(
    "abi", ["['event Ping(uint n)']", "'event Ping(uint256 n);'", '"\\nevent Ping(uint n)\\n\\nfunction f()"', [PING]]
)
def test_an_abi_may_stand_in_the_project_file(abi):
    project = load(contracts=contract(f"abi: {abi}, address: any"))
    assert project.contracts["USDC"].abi.event("Ping").signature == "Ping(uint256)"


@pytest.mark.parametrize(
    ("content", "message"),
    [("```json", "line 1 has '```json'"), ('[{"type": "event"}]', "in abi.json: ABI entry 1"), ("{}", '"abi" key')],
)
def test_a_broken_abi_file_is_named(tmp_path, content, message):
    (tmp_path / "abi.json").write_text(content)
    assert message in str(refusal(folder=tmp_path, contracts=contract("abi: abi.json, address: any")))


def test_an_overloaded_event_is_named_by_its_signature():
    contracts = contract("abi: ['event Transfer(uint a)', 'event Transfer(uint a, uint b)'], address: any")
    assert "Transfer(uint256), Transfer(uint256,uint256)" in str(refusal(workflow(), contracts=contracts))
    project = load(workflow(trigger="event: {contract: USDC, name: 'Transfer(uint256)'}"), contracts=contracts)
    assert project.subscriptions[0].sources[0].event.signature == "Transfer(uint256)"


def test_an_address_map_indexes_each_network_with_no_workflow():
    zeros = "0x00000000219ab540356cBB839Cbe05303d7705Fa"
    keys = f"address: {{eth: {zeros}, base: [{USDC}, {OTHER}]}}, index_events: [Transfer], start_block: {{base: 5}}"
    project = load(networks=TWO_NETWORKS, contracts=contract(f"abi: ERC20, {keys}"))
    found = {
        subscription.network: (subscription.start, subscription.sources[0].emitters) for subscription in project.indexes
    }
    assert found == {"eth": ("latest", {zeros.lower()}), "base": (5, {USDC.lower(), OTHER})}
    assert project.warnings == ()


@pytest.mark.parametrize(
    ("contracts", "child", "start"),
    [
        (pools(), "pool", "earliest"),
        (pools(created="event PoolCreated(address made, uint n)"), "made", "earliest"),
        (pools("child: token1", "start_block: 5"), "token1", 5),
        (pools("start_block: 7"), "pool", 7),
    ],
    ids=["by name", "only address", "given", "own start"],
)
def test_a_factory_has_a_child_and_a_start_whatever_the_trigger(contracts, child, start):
    project = load(workflow(trigger=event("start_block: 100")), contracts=contracts)
    factory = project.subscriptions[0].sources[0].emitters
    assert (factory.addresses, factory.creations[0].child, factory.start, project.warnings) == (
        {OTHER},
        child,
        start,
        (),
    )


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"name": None}, "name: is required"),
        ({"networks": TWO_NETWORKS}, "several networks. Choices: eth, base"),
        ({"networks": None}, "has no `networks`"),
        ({"networks": "{eth: {chain_id: 1, rpc: wss://a}}"}, "http:// or https://"),
        ({"networks": "{eth: {chain_id: 1, rpc: http://a, stall: {after: 1m, notify: op}}}"}, "Did you mean `ops`"),
        ({"contracts": contract("abi: erc20")}, "needs an `address`"),
        ({"contracts": contract("abi: erc20, address: ")}, "at least one address"),
        ({"contracts": contract(f"abi: erc20, address: {USDC[:-1]}")}, "40 hex digits"),
        ({"contracts": contract(f"abi: erc20, address: {{eht: {USDC}}}")}, "Did you mean `eth`"),
        ({"contracts": contract("abi: gone.json, address: any")}, "neither a file nor a built-in ABI"),
        ({"contracts": contract("abi: erc20, address: any, index_events: [Transfr]")}, "no event"),
        ({"contracts": "{USDC: {abi: erc20, address: any}, usdc: {abi: erc20}}"}, "would share the tables"),
        ({"contracts": pools(created="event PoolCreated(address a, address b)")}, "Its addresses: a, b"),
        ({"contracts": pools("child: pol")}, "Did you mean `pool`"),
        ({"contracts": pools().replace(OTHER, "any")}, "addresses of its own"),
        ({"channels": "{ops: {console: true, webhook: http://a}}"}, "takes only one of"),
        ({"channels": "{ops: {url: 'slack://a', secret: abcd}}"}, "only a `webhook`"),
        ({"signers": "{payer: {keystore: gone.json}}"}, "password: is required"),
        ({"signers": f"{{payer: {{private_key: {KEY}, allow: }}}}"}, "is empty; give a limit"),
        ({"health": "{notify: [ops, null]}"}, "notify[1]: is empty; give a channel"),
        ({"lists": "{a: b}"}, "must be a list"),
        ({"constants": "{a: '${{ 1 }}'}"}, "cannot hold an expression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_section_is_named(sections, message):
    assert message in str(refusal(workflow(), **sections))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"contracts": contract(f"abi: erc20, address: {USDC.replace('A', 'a')}")}, "not its checksum"),
        ({"contracts": contract("abi: erc20, address: any, start_block: 1")}, "no effect without `index_events`"),
        ({"constants": "{floor: }"}, "its value is null"),
        ({"networks": TWO_NETWORKS.replace("8453", "1")}, "has chain id 1 too"),
        ({"channels": "{ops: {webhook: http://a, secret: '${S:-}'}}"}, "not signed"),
        ({"signers": f"{{payer: {{private_key: {KEY}, max_fee_per_gas: 50}}}}"}, "`50` is in wei"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_section_is_a_warning(sections, message):
    (warning,) = load(**sections).warnings
    assert message in warning
