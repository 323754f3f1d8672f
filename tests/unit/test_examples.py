"""The projects in examples/, as they are after `cp .env.example .env`."""

from pathlib import Path

import pytest
from dotenv import dotenv_values

from rflow.ops.fixtures.suite import Suite
from rflow.ops.kinds import load_project

EXAMPLES = Path(__file__).parents[2] / "examples"
FOLDERS = sorted(config.parent for config in EXAMPLES.glob("*/rflow.yaml"))
FIXTURES = sorted(EXAMPLES.glob("*/tests/*.yaml"))

# The first topic of these events' logs on mainnet.
TOPICS = {
    "Transfer": "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef",
    "PoolCreated": "0x783cca1c0412dd0d695e784568c96da2e9c22ff989357a2e8b1d9b2b4e6b7118",
    "RoleGranted": "0x2f8788117e7eff1d82e926ec794901d17c78024a50270940304540a733656f0d",
    "RoleRevoked": "0xf6391f5c32d9c69d2a47ea670b442974b53935d1edc7fd64eb21e047a839171b",
    "CallScheduled": "0x4cf4410cc57040e44862ef0f45f3dd5a5e02db8eb8add648d4b0e236f1d07dca",
    "AddedOwner": "0x9465fa0c962cc76958e6373a993326400c1c94f8be2fe3a952adfa7f60b2ea26",
    "RemovedOwner": "0xf8d49fc529812e9a7c5c50e69c20f0dccc0db8fa95c98bc58cc9a4f1c1299eaf",
    "Upgraded": "0xbc7cd75a20ee27fd9adebab32041f755214dbc6bffa90cc0225b39da2e5c2d3b",
    "Swap": "0xc42079f94a6350d7e6235f29174924f928cc2ac818eb64fed8004e115fbcca67",
    "AnswerUpdated": "0x0559884fd3a460db3073b7fc896cc77986f16e378210ded43186175bf646fc5f",
    "FundsDeposited": "0x32ed1a409ef04c7b0227189c3a103dc5ac10e775a15b785dcc510201f7c25ad3",
    "FilledRelay": "0x44b559f101f8fbcc8a0ea43fa91a05a729a5ea6e14a7c75aa750374690137208",
}


def loaded(folder):
    return load_project(folder / "rflow.yaml", dotenv_values(folder / ".env.example"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_an_example_has_no_warning_a_fixture_for_each_workflow_and_the_real_events(folder):
    project = loaded(folder)
    assert project.warnings == ()
    assert project.health.channels
    assert {fixture.stem for fixture in folder.glob("tests/*.yaml")} == set(project.workflows)
    events = {
        source.event.name: source.event.topic0
        for subscription in project.subscriptions
        for source in subscription.sources
        if source.event.name[0].isupper()  # the others are functions
    }
    assert events and events.items() <= TOPICS.items()
    assert f"({folder.name}/rflow.yaml)" in (EXAMPLES / "README.md").read_text()


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: f"{fixture.parents[1].name}/{fixture.stem}")
def test_a_fixture_gets_the_runs_that_it_expects(fixture):
    folder = fixture.parents[1]
    result = Suite(folder / "rflow.yaml", dotenv_values(folder / ".env.example")).run(fixture, fixture.stem).result
    assert "\nexpect:" in fixture.read_text()
    assert result.runs and not result.differences, "\n".join(result.lines())
