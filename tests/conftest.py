"""Fixtures over tests/harness. Whatever a test starts through them ends with the test."""

import os
from contextlib import ExitStack

import pytest

from rflow.runtime import health
from rflow.runtime.recursion import keep_recursion_limit
from tests import harness
from tests.bench import recordings

PROJECTS = pytest.StashKey[list]()

keep_recursion_limit()  # tests import eth-account and web3.py into the process that also runs rflow's code


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [(f"rflow in {made.folder}", made.transcript()) for made in item.stash.get(PROJECTS, [])]
    return report


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Real servers: `bootstrap`, and `database_url` as an administrator. Parallel workers share them."""
    base = tmp_path_factory.getbasetemp()
    with harness.real_servers((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / ".rflow") as found:
        yield found


@pytest.fixture(autouse=True)
def no_known_problems():
    """A process logs each problem once, so one test's problems would silence the next test's."""
    health.problems.clear()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def database_url(servers):
    with harness.fresh_database(servers.database_url) as url:
        yield url


@pytest.fixture
def anvil(cleanup):
    """`anvil(chain_id=31337, block_time=None)` starts a chain."""
    return lambda *args, **options: cleanup.enter_context(harness.Anvil(*args, **options))


@pytest.fixture
def chain(anvil):
    return anvil()


@pytest.fixture
def token(chain):
    return chain.deploy("Token")


@pytest.fixture
async def bench(servers, database_url, webhook):
    """Runners in this process, which the test feeds with runs."""
    from tests.harness.runner import Bench

    async with Bench(servers, database_url, webhook.url) as made:
        yield made


@pytest.fixture
def replay_node(cleanup):
    """`replay_node(recording, *flags)` serves a recorded chain."""
    if not harness.CHAIN.is_dir():
        pytest.skip(f"the recorded chains are not in {harness.CHAIN}")
    return lambda *args, **options: cleanup.enter_context(harness.ReplayNode(*args, **options))


@pytest.fixture
def mainnet_node(cleanup):
    """`mainnet_node(**options)` serves the mainnet recording, or without it generated blocks with the same totals."""
    return lambda **options: cleanup.enter_context(harness.ReplayNode(recordings.mainnet(), **options))


@pytest.fixture
def webhook(cleanup):
    return cleanup.enter_context(harness.Webhook())


@pytest.fixture
def proxy(cleanup):
    """`proxy(url)` stands before a server, so that a test can cut the line."""
    return lambda target: cleanup.enter_context(harness.Proxy(target))


@pytest.fixture
def project(request, tmp_path_factory, cleanup):
    """`project(yaml_text, files={}, env={}, embedded=False)` makes a project folder."""

    def make(yaml_text, files=None, *, env=None, embedded=False):
        servers = None if embedded else request.getfixturevalue("servers")
        made = harness.Project(tmp_path_factory.mktemp("project"), yaml_text, files, servers, env)
        request.node.stash.setdefault(PROJECTS, []).append(made)
        return cleanup.enter_context(made)

    return make


@pytest.fixture
def eventually():
    return harness.eventually
