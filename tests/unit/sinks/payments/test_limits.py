"""`recipients` and `token_budgets`, and the keys of the signers that keep their keys."""

import pytest

from rflow.abi import parse_abi
from rflow.sinks.payments.errors import Rejected
from rflow.sinks.payments.limits import check_limits
from rflow.sinks.payments.orders import Order
from tests.harness.project_files import KEY, OTHER, USDC, load, refusal, workflow

FRIEND, STRANGER = ("0x" + digit * 40 for digit in "ab")
BUDGET = "token_budgets: {USDC: {amount: '${{ wei(50_000, 6) }}', window: 1d}}"


def signers(keys):
    return f"{{payer: {{private_key: '{KEY}', {keys}}}}}"


def call(signature, *args):
    return parse_abi([f"function {signature}"]).functions[0].encode(list(args))


def verdict(signer, to, data=b"", value=0):
    try:
        return check_limits(Order("run", "pay", "eth", "payer", to, data, value, "mined", None, [], 0), signer)
    except Rejected as refused:
        return str(refused)


def test_recipients_see_through_the_three_calls_and_no_other():
    signer = load(signers=signers(f"recipients: ['{FRIEND}']")).signers["payer"]
    for who, allowed in ((FRIEND, True), (STRANGER, False)):
        other = STRANGER if allowed else FRIEND
        assert (verdict(signer, who, value=1) is None) == allowed
        assert (verdict(signer, who, call("pay(address)", other)) is None) == allowed
        assert (verdict(signer, USDC, call("transfer(address,uint256)", who, 1)) is None) == allowed
        assert (verdict(signer, USDC, call("approve(address,uint256)", who, 1)) is None) == allowed
        assert (verdict(signer, USDC, call("transferFrom(address,address,uint256)", other, who, 1)) is None) == allowed
    transfer = call("transfer(address,uint256)", FRIEND, 1)
    for data, value in (
        (call("increaseAllowance(address,uint256)", FRIEND, 1), 0),
        (transfer + b"\0", 0),
        (transfer, 1),
    ):
        assert f"{USDC.lower()} is not among the `recipients`" in verdict(signer, USDC, data, value)


def test_recipients_follow_a_list_that_changes():
    project = load(signers=signers("recipients: '${{ lists.customers }}'"), lists="{customers: {managed: true}}")
    assert "is not among" in verdict(project.signers["payer"], FRIEND, value=1)
    project.lists["customers"].seed([FRIEND])
    assert verdict(project.signers["payer"], FRIEND, value=1) is None


def test_any_other_call_to_a_budgeted_token_is_refused():
    signer = load(signers=signers(BUDGET)).signers["payer"]
    [budget] = signer.token_budgets
    assert (budget.amount, budget.window_seconds) == (50_000 * 10**6, 86400)
    transfer = call("transfer(address,uint256)", FRIEND, 1)
    assert verdict(signer, USDC, transfer) is verdict(signer, OTHER, call("burn(uint256)", 1)) is None
    for data in (call("burn(uint256)", 1), transfer + b"\0", transfer[:-1], b""):
        assert "has a budget for USDC" in verdict(signer, USDC, data)
    step = f"send_transaction: {{signer: payer, to: '{USDC}', function: 'burn(uint256)', args: [1]}}"
    assert "may call only its transfer" in str(refusal(workflow(step), signers=signers(BUDGET)))


@pytest.mark.parametrize(
    ("signer", "complaint"),
    [
        (signers("token_budgets: {USDT: 5}"), "must be a name under `contracts`"),
        (signers("token_budgets: {USDC: 1 ether}"), "the token's smallest unit"),
        (signers("token_budgets: {USDC: 1.5}"), "the token's smallest unit"),
        (signers("token_budgets: {USDC: {window: 1d}}"), "amount: is required"),
        (signers("token_budgets: {USDC: }"), "token_budgets.USDC"),
        (signers("recipients: "), "is empty"),
        (signers("recipients: [nobody]"), "unknown contract"),
        ("{payer: {remote: {url: 'http://signer'}}}", "address: is required"),
        (f"{{payer: {{remote: {{url: 'ftp://signer/s3cretPathKey123', address: '{FRIEND}'}}}}}}", "not shown"),
        ("{payer: {aws_kms: {region: eu-west-1}}}", "key_id: is required"),
    ],
)
def test_a_mistake_in_a_signer_is_named(signer, complaint):
    assert complaint in str(refusal(signers=signer))


def test_a_remote_signers_credentials_are_secrets():
    headers = "{Authorization: Bearer t0kenOfTheSigner, X-Chain-Id: '8453', X-Network: mainnet-one}"
    remote = f"url: 'https://signer/v1/k3yInTheUrlsPath99', address: '{FRIEND}', headers: {headers}"
    project = load(signers=f"{{payer: {{remote: {{{remote}}}}}}}")
    assert (
        project.redactor.text("k3yInTheUrlsPath99 t0kenOfTheSigner 8453 mainnet-one")
        == "[secret] [secret] 8453 mainnet-one"
    )
    assert "k3y" not in repr(project.signers["payer"].key)
