"""Labels, amounts, links, roles and times in messages."""

import pytest
from eth_hash.auto import keccak

from rflow.schemas.project.address_book import TokenFacts, clean_symbol
from rflow.schemas.runs import NewRun
from tests.harness.project_files import OTHER, USDC, event, load, refusal, workflow
from tests.harness.rehearsals import rehearse

TREASURY, FAKE, HASH = "0x" + "Aa" * 20, "0x" + "f" * 40, "0x" + "ab" * 32
SECTIONS = {
    "labels": f"{{{TREASURY}: Treasury, '${{SAFE}}': Our Safe}}",
    "networks": "{eth: {chain_id: 1, rpc: http://a}, pol: {chain_id: 137, rpc: http://b},"
    " own: {chain_id: 7, rpc: http://c, explorer: 'https://scan.example/'}, dev: {chain_id: 31337, rpc: http://d}}",
    "contracts": f"{{USDC: {{abi: [erc20, 'function SWEEPER_ROLE() returns (bytes32)'], address: {{eth: {USDC}}}}}}}",
    "channels": "{ops: {console: true}, chat: {slack: 'https://hooks.slack.com/services/a/b/c'}}",
}


def said(expression, tokens=None, channel="ops"):
    step = f'notify: {{channel: {channel}, message: "${{{{ {expression} }}}}"}}'
    project = load(workflow(step, event("network: eth")), env={"SAFE": OTHER}, **SECTIONS)
    project.address_book.tokens = tokens or {(1, USDC.lower()): TokenFacts("USDC", 6)}
    trigger = {"network": "eth", "address": USDC.lower(), "tx_hash": HASH, "args": {"value": 1_250_500_000}}
    [report] = rehearse(project, NewRun("key", project.workflows["w"], trigger))
    return report["error"] or report["inputs"]["message"]


def role(name):
    return "0x" + keccak(name.encode()).hex()


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (f"label({TREASURY.lower()})", "Treasury"),
        (f"label({OTHER})", "Our Safe"),
        ("label(trigger.address)", "USDC"),
        ("label(trigger.address, 'pol')", "0xA0b869…06eB48"),
        (f"label(0x{'0' * 40})", "the zero address"),
        ("token_amount(trigger.args.value, trigger.address)", "1,250.5 USDC"),
        ("token_amount(2**256 - 1, trigger.address)", f"{(2**256 - 1) // 10**6:,}.639935 USDC"),
        ("token_amount(-1, trigger.address)", "-0.000001 USDC"),
        (f"token_amount(1234, {TREASURY})", "1,234 units of Treasury"),
        ("token_amount(wei(2))", "2 ETH"),
        (f"token_amount(wei(2), 0x{'e' * 40}, 'pol')", "2 POL"),
        ("tx_url(trigger)", f"https://etherscan.io/tx/{HASH}"),
        ("tx_url(trigger.tx_hash, 'own')", f"https://scan.example/tx/{HASH}"),
        ("tx_url(trigger, 'dev')", HASH),
        (f"address_url({OTHER}, 'pol')", f"https://polygonscan.com/address/{OTHER}"),
        ("address_url('x/../evil')", "the text 'x/../evil' is not an address (in `address_url('x/../evil')`)"),
        ("role_name(bytes32(0))", "DEFAULT_ADMIN_ROLE"),
        (f"role_name({role('MINTER_ROLE')})", "MINTER_ROLE"),
        (f"role_name({role('SWEEPER_ROLE')})", "SWEEPER_ROLE"),
        (f"role_name({HASH})", "0xababab…ababab"),
        ("text(bytes32('ETH-A'))", "ETH-A"),
        ("text(0xff41)", "\ufffdA"),
        ("format_number(1234567.50)", "1,234,567.5"),
        ("format_time(1700000000)", "2023-11-14 22:13:20 UTC"),
        ("format_time(2**64)", f"Unix time {2**64}"),
        ("format_duration(90061)", "1 d 1 h 1 min 1 s"),
        ("format_duration(0)", "0 s"),
        ("format_duration(-120)", "-2 min"),
    ],
    ids=lambda text: text[:30],
)
def test_a_value_reads_as(expression, text):
    assert said(expression) == text


@pytest.mark.parametrize("symbol", ["USDC", "usdc", "ETH", "USD\u0421"])
def test_a_strangers_token_cannot_pass_for_one_of_ours(symbol):
    assert said(f"token_amount(5, {FAKE})", {(1, FAKE): TokenFacts(symbol, 0)}) == f"5 {symbol} (0xFFfFfF…fFFFfF)"


def test_a_symbol_is_inert_in_a_chat_and_a_link_is_not():
    assert clean_symbol("\u202eA\n B\0" + "x" * 10**6) == "A B" + "x" * 17
    tokens = {(1, FAKE): TokenFacts("<!here> https://x.io", 0)}
    text = said(f"token_amount(5, {FAKE}) }}}} ${{{{ tx_url(trigger)", tokens, "chat")
    assert "<!here>" not in text
    assert "https://x.io" not in text
    assert text.endswith(f" https://etherscan.io/tx/{HASH}")


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        (f"labels: {{Treasury: {OTHER}}}", "write the address first"),
        ("labels: {0x12: Short}", "must be an address"),
        (f"labels: {{{TREASURY}: One, {TREASURY.lower()}: Two}}", "already has the label One"),
        (f"labels: {{{OTHER}: ''}}", "one line of 1 to 100"),
        ("labels: {'${UNSET}': X}", "UNSET"),
        (workflow(trigger=event("where: \"${{ label(trigger.address) == 'x' }}\"")), "is for steps"),
    ],
)
def test_a_mistake_is_named(more, complaint):
    assert complaint in str(refusal(more))
