"""The Overview's table of exports."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.harness.projects import ALICE, project_text, start_ready
from tests.integration.test_supervisor import served_at

EXPORTS = """
exports:
  lake: { events: Token.Transfer, parquet: "<b>lake</b>", start_block: 0 }
  broken: { events: Token.Transfer, parquet: rflow.yaml/lake, start_block: 0 }
"""


@pytest.fixture
def scene(project, chain, token, webhook):
    chain.send(token, "mint", ALICE, 1)
    chain.mine()
    made = project(project_text(chain, webhook, {"Token": token}, "") + EXPORTS)
    return SimpleNamespace(url=served_at(start_ready(made, "run", "--http", "127.0.0.1:0")))


def test_the_overview_shows_each_exports_destination_block_and_state(page, chain):
    page.goto("/")
    lake, broken = (page.locator(f'table.exports tr[data-key="{name} main"] td') for name in ("lake", "broken"))
    expect(lake).to_have_text(["lake liveparquet <b>lake</b>", "main", str(chain.head - 1), "0"])
    expect(broken.first).to_contain_text("failing")
    expect(page.locator("table.account")).to_contain_text("export broken of main is not being written")
