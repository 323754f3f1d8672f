"""A run that awaits approval, with its labels, amounts and links, in real Chromium."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests import harness
from tests.harness.dashboard import TOKEN
from tests.harness.projects import ALICE, start_ready
from tests.integration.test_supervisor import served_at

PROJECT = """
networks:
  local: { chain_id: 31337, rpc: "${RPC}", explorer: "https://scan.invalid" }
contracts:
  Token: { abi: erc20, address: "${ADDRESS}" }
labels: { "${ALICE}": Alice }
channels: { log: { console: true } }
signers: { payer: { private_key: "${KEY}" } }
workflows:
  payout:
    trigger: { event: { contract: Token, name: Transfer } }
    steps:
      - approval: { channel: log, message: "Pay for ${{ token_amount(trigger.args.value, trigger.address) }}?" }
      - for_each: [1, 2]
        send_transaction: { signer: payer, to: "${{ trigger.args.to }}", value: "${{ wei(item) }}" }
"""


@pytest.fixture(scope="module")
def scene(tmp_path_factory, servers):
    with harness.Anvil() as chain:
        token = chain.deploy("Token")
        env = {
            "RFLOW_HTTP_TOKEN": TOKEN,
            "RPC": chain.url,
            "ADDRESS": token.address,
            "ALICE": ALICE,
            "KEY": chain.keys[1],
        }
        with harness.Project(tmp_path_factory.mktemp("approvals"), PROJECT, {}, servers, env) as made:
            url = served_at(start_ready(made, "run", "--http", "127.0.0.1:0"))
            yield SimpleNamespace(url=url, chain=chain, token=token, project=made)


def test_the_command_on_the_page_approves_and_the_run_shows_names_amounts_and_links(page, scene):
    page.goto("/#/approvals")
    expect(page.locator(".empty")).to_contain_text("No run awaits approval")
    tx_hash = scene.chain.send(scene.token, "mint", ALICE, 1_250_500_000)["transactionHash"]
    expect(page.locator(".approvals")).to_contain_text("Pay for 1,250.5 DUSD?")
    command = page.locator(".approvals code").inner_text()
    page.get_by_role("link", name="payout").click()
    expect(page.locator("h1")).to_contain_text("awaiting approval")
    expect(page.locator(".event strong")).to_have_text(["Alice", "1,250.5 DUSD", "Token"])
    expect(page.locator(f'a[href="https://scan.invalid/tx/{tx_hash}"]')).to_be_visible()

    scene.project.run(*command.split()[1:], check=True)
    expect(page.locator("h1")).to_contain_text("succeeded")
    expect(page.locator('[data-key="steps[1]#1"] .details strong')).to_have_text(["2 ETH", "Alice"])
