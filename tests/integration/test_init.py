"""`rflow init` through the installed command. One local stand-in plays both explorers."""

import json
import os
import subprocess
from urllib.parse import parse_qsl, urlsplit

import jsonschema
import pytest
from eth_utils import to_checksum_address
from ruamel.yaml import YAML

from rflow.ops.init import project_files, write_project
from rflow.ops.init.chains import CHAINS, chain_named
from rflow.ops.init.starters import whale_alert
from rflow.ops.kinds import load_project
from tests.harness.project import COMMAND

PROXY, CODE, FACET = ("0x" + digit * 40 for digit in "abc")
KEY = "SECRETKEY123"


def event(name, *inputs):
    params = [{"name": label, "type": kind, "indexed": False} for kind, label in map(str.split, inputs)]
    return {"type": "event", "name": name, "inputs": params, "anonymous": False}


UPGRADED, STAKED = event("Upgraded", "address implementation"), event("Staked", "address user", "uint256 amount")


class Explorers:
    """Answers as the two APIs document. A contract is (name, abi, *implementations)."""

    def __init__(self, server):
        self.sourcify, self.etherscan, self.refusals = {}, {}, []
        self.server = server
        server.status = lambda request: 404 if self._unverified_on_sourcify(request.path) else 200
        server.reply = lambda request: (self._sourcify if "/contract/" in request.path else self._etherscan)(request)
        self.env = {"RFLOW_SOURCIFY_URL": f"{server.url}/server", "RFLOW_ETHERSCAN_URL": f"{server.url}/v2/api"}

    def _unverified_on_sourcify(self, path):
        return "/contract/" in path and urlsplit(path).path[-42:].lower() not in self.sourcify

    def _sourcify(self, request):
        if self._unverified_on_sourcify(request.path):
            return {"match": None, "creationMatch": None, "runtimeMatch": None}
        name, abi, *behind = self.sourcify[urlsplit(request.path).path[-42:].lower()]
        proxy = {"isProxy": bool(behind), "implementations": [{"address": each} for each in behind]}
        return {"match": "match", "abi": abi, "compilation": {"name": name}, "proxyResolution": proxy}

    def _etherscan(self, request):
        if self.refusals:
            return {"status": "0", "message": "NOTOK", "result": self.refusals.pop(0)}
        name, abi, *behind = self.etherscan.get(dict(parse_qsl(urlsplit(request.path).query))["address"], ("", None))
        contract = {"ContractName": name, "Proxy": str(len(behind)), "Implementation": "".join(behind)}
        contract["ABI"] = json.dumps(abi) if abi else "Contract source code not verified"
        return {"status": "1", "message": "OK", "result": [contract]}


@pytest.fixture
def explorers(webhook):
    return Explorers(webhook)


@pytest.fixture
def rflow(tmp_path, explorers):
    def run(*args, status=0, **env):
        env = {"PATH": os.environ["PATH"]} | explorers.env | env
        result = subprocess.run([COMMAND, *args], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stderr if status else result.stdout

    return run


def watched(folder):
    [subscription] = load_project(folder / "rflow.yaml", {}).subscriptions
    return subscription.sources[0]


def test_a_new_project_validates_and_passes_its_fixture_with_no_environment(rflow, tmp_path):
    [rehearsal, *_] = json.loads(rflow("init", "--json"))["next"]
    assert "warning" not in rflow("validate")
    assert "2500000 USDC from 0x1111" in rflow(*rehearsal.split()[1:])
    assert "1 passed, 0 failed" in rflow("test")
    schema = json.loads((tmp_path / "rflow.schema.json").read_text())
    jsonschema.validate(YAML(typ="safe").load(tmp_path / "rflow.yaml"), schema)
    assert (tmp_path / ".gitignore").read_text().split() == [".env", ".rflow/"]


def test_the_admin_template_needs_no_explorer_and_reads_as_a_sentence(rflow):
    assert "needs --address on gnosis" in rflow("init", "--template", "admin", "--chain", "gnosis", status=2)
    [rehearsal, *_] = json.loads(rflow("init", "--template", "admin", "--address", "0x" + "77" * 20, "--json"))["next"]
    assert "warning" not in rflow("validate")
    said = "Protocol: OwnershipTransferred from 0x111111…111111 to 0x222222…222222. https://etherscan.io/tx/0x"
    assert said in rflow(*rehearsal.split()[1:])


@pytest.mark.parametrize("chain", [*CHAINS, chain_named("999")], ids=lambda chain: chain.name)
def test_every_chain_gets_a_valid_project(chain, tmp_path):
    write_project(tmp_path, project_files("007", chain, whale_alert(chain), None))
    project = load_project(tmp_path / "rflow.yaml", {})
    assert (project.name, project.networks[chain.name].chain_id) == ("007", chain.id)
    assert chain.usdc is None or chain.usdc == to_checksum_address(chain.usdc)


def test_a_node_url_goes_only_into_a_private_env_file(rflow, tmp_path):
    url = f"https://node.example/v2/{KEY}?a=1#b"
    assert KEY not in rflow("init", "My Treasury", "--chain", "Base", "--rpc", url)
    folder = tmp_path / "My Treasury"
    assert [path.name for path in folder.rglob("*") if path.is_file() and KEY in path.read_text()] == [".env"]
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    project = load_project(folder / "rflow.yaml", {})
    assert (project.name, project.networks["base"].rpc) == ("my-treasury", (url,))


@pytest.mark.parametrize("existing", ["rflow.yaml", "rflow.schema.json"])
def test_nothing_is_written_where_a_file_is_in_the_way(rflow, tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    assert existing in rflow("init", status=2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "mine"}


def test_an_existing_gitignore_is_kept_and_the_user_told_what_it_needs(rflow, tmp_path):
    (tmp_path / ".gitignore").write_text("out/\n")
    assert "lists .env and .rflow/" in rflow("init")
    assert (tmp_path / ".gitignore").read_text() == "out/\n"


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [("--chain", "arbitrun", "Did you mean"), ("--address", "0x12", "40 hex digits"), ("--rpc", "node", "http")],
)
def test_a_bad_option_is_a_mistake(rflow, tmp_path, option, value, message):
    assert message in rflow("init", option, value, status=2)
    assert not list(tmp_path.iterdir())


def test_a_proxy_gets_the_events_of_its_implementation(rflow, explorers, tmp_path):
    explorers.sourcify = {PROXY: ("ERC1967Proxy", [UPGRADED], CODE), CODE: ("Staking", [STAKED], PROXY)}
    rflow("init", "--address", PROXY, "--chain", "8453")
    source = watched(tmp_path)
    assert (source.contract, source.event.name, source.emitters) == ("Staking", "Staked", {PROXY})
    assert json.loads((tmp_path / "abis/Staking.json").read_text()) == [STAKED, UPGRADED]
    assert explorers.server.requests[0].path.startswith(f"/server/v2/contract/8453/{PROXY}?fields=")
    assert "amount=100" in rflow("test", "tests/alert.yaml")


def test_etherscan_fills_in_what_sourcify_lacks_and_is_asked_again_when_busy(rflow, explorers, tmp_path):
    explorers.etherscan = {PROXY: ("Proxy", [UPGRADED], CODE)}
    explorers.sourcify = {CODE: ("Staking", [STAKED])}
    explorers.refusals = ["Max calls per sec rate limit reached (3/sec)"]
    rflow("init", "--address", PROXY, ETHERSCAN_API_KEY=KEY)
    assert watched(tmp_path).event.name == "Staked"
    query = f"chainid=1&module=contract&action=getsourcecode&address={PROXY}&apikey={KEY}"
    assert explorers.server.requests[1].path == f"/v2/api?{query}"


def test_an_unverified_facet_is_a_warning(rflow, explorers, tmp_path):
    explorers.sourcify = {PROXY: ("Diamond", [], CODE, FACET), CODE: ("Staking", [STAKED])}
    assert f"found no ABI for {FACET}" in rflow("init", "--address", PROXY)
    assert watched(tmp_path).contract == "Diamond"


def test_an_unverified_contract_fails_with_each_reason_and_no_key(rflow, explorers, tmp_path):
    assert "ETHERSCAN_API_KEY is not set" in rflow("init", "--address", PROXY, status=1)
    assert "Etherscan: it is not verified" in rflow("init", "--address", PROXY, status=1, ETHERSCAN_API_KEY=KEY)
    explorers.refusals = [f"Invalid API Key {KEY}\x1b[2J"]
    output = rflow("init", "--address", PROXY, status=1, ETHERSCAN_API_KEY=KEY)
    assert "Sourcify: it is not verified" in output
    assert "Invalid API Key [secret]\\x1b[2J" in output
    assert not list(tmp_path.iterdir())


def test_an_explorer_that_is_down_or_garbled_is_a_plain_failure(rflow, explorers):
    explorers.server.status, explorers.server.reply = 502, b"<html>Bad gateway"
    assert "HTTP status 502" in rflow("init", "--address", PROXY, status=1)
    explorers.server.down()
    assert "Sourcify: no answer" in rflow("init", "--address", PROXY, status=1)


def test_names_from_an_explorer_stay_names(rflow, explorers, tmp_path):
    odd = event("null", "uint8 $", "string in", "bytes3 true", "int8[] list")
    explorers.sourcify = {PROXY: ("../../x\n${HOME}: ${{ 1 }}", [odd, event("Null")])}
    rflow("init", "--address", PROXY)
    assert [path.name for path in (tmp_path / "abis").iterdir()] == ["xHOME1.json"]
    assert watched(tmp_path).event.signature == "null(uint8,string,bytes3,int8[])"
    assert "$=100 in=example true=0xababab" in rflow("test", "tests/alert.yaml")


def test_an_event_name_that_is_no_identifier_is_refused(rflow, explorers, tmp_path):
    explorers.sourcify = {PROXY: ("Token", [event("X\nsigners: {}")])}
    assert "needs a name made of letters" in rflow("init", "--address", PROXY, status=1)
    assert not list(tmp_path.iterdir())


def test_a_new_project_alerts_on_a_real_chain(rflow, anvil, project, tmp_path):
    chain = anvil()
    token = chain.deploy("Token")
    rflow("init", "--chain", "anvil", "--rpc", chain.url)
    text = "".join(line for line in (tmp_path / "rflow.yaml").open() if not line.startswith("name:"))
    made = project(text, env={"RPC_URL": chain.url})
    run = made.start()
    run.wait_for_log("ready")
    chain.send(token, "mint", chain.accounts[1], 250_000 * 10**18)
    run.wait_for_log(f"250000 Token from 0x{'0' * 40} to {chain.accounts[1]}")
