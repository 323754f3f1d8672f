"""Changing a project that is running: reloads, rolling deploys, `--watch` and `validate --diff`."""

import json
import os
import signal

import psutil
import pytest

from tests.harness import eventually
from tests.harness.projects import ALICE, BOB, notify, project_text, start_ready
from tests.integration.test_supervisor import get, served_at

TRANSFER = "contract: Token, name: Transfer"
PAY = f"[{{ send_transaction: {{ signer: payer, to: '{BOB}', value: 1 }} }}]"


class Setting:
    def __init__(self, project, chain, webhook):
        self.chain = chain
        self.token = chain.deploy("Token")
        self._webhook = webhook
        self.made = project(self.text(), env={"KEY": chain.keys[1]})

    def text(self, **workflows):
        """Each workflow is its trigger's further keys, or those and its steps."""
        lines = []
        for name, given in ({"steady": "start_block: 0"} | workflows).items():
            keys, steps = (given, notify(f"{name} ${{{{ trigger.args.value }}}}")) if isinstance(given, str) else given
            lines.append(f"{name}: {{ trigger: {{ event: {{ {TRANSFER}, {keys} }} }}, steps: {steps} }}")
        text = project_text(self.chain, self._webhook, {"Token": self.token}, "\n".join(lines))
        return text + 'signers: { payer: { private_key: "${KEY}" } }\n'

    def edit(self, **workflows):
        self.made.rewrite(self.text(**workflows))

    def mint(self, value):
        self.chain.send(self.token, "mint", ALICE, value)

    def said(self, workflow):
        messages = [message.split() for message in self._webhook.messages]
        return sorted(int(value) for name, value in messages if name == workflow)

    def generations(self):
        return [number for (number,) in self.made.sql("SELECT number FROM rflow.generations ORDER BY created_at")]

    def diff(self):
        return [(each["subject"], each["effect"]) for each in self.made.json("validate", "--diff")["diff"]]


@pytest.fixture
def setting(project, anvil, webhook):
    return Setting(project, anvil(), webhook)


def test_an_edit_is_put_to_work_and_a_mistake_changes_nothing(setting):
    made = setting.made
    assert "no `rflow run` is at work" in made.run("reload").stderr
    running = start_ready(made, "run", "--http", "127.0.0.1:0")
    url = served_at(running)
    setting.mint(1)

    setting.edit(added="start_block: 0")
    assert setting.diff() == [("workflows.added", "starts"), ("workflows.added", "catches up")]
    assert "generation 2 is at work" in made.run("reload", check=True).stdout
    assert setting.diff() == []
    setting.mint(2)
    eventually(lambda: setting.said("added") == [1, 2])
    assert [row["name"] for row in json.loads(get(f"{url}/api/workflows")[1])["rows"]] == ["steady", "added"]

    workers = psutil.Process(running.pid).children()
    setting.edit(added="start_block: 0, wher: true")
    assert made.run("reload").returncode == 2
    os.kill(running.pid, signal.SIGHUP)
    running.wait_for_log("unknown key `wher`")
    setting.edit(payout=("start_block: 0", PAY))
    assert ("workflows.payout", "refused") in setting.diff()
    refused = made.run("reload")
    assert (refused.returncode, "would pay for past events" in refused.stdout) == (1, True)
    assert (setting.generations(), psutil.Process(running.pid).children()) == ([1, 2], workers)

    setting.edit(renamed="start_block: 0")
    assert ("workflows.renamed", "refires") in setting.diff()
    os.kill(running.pid, signal.SIGHUP)
    running.wait_for_log("as generation 3")
    setting.mint(3)
    eventually(lambda: setting.said("renamed") == setting.said("steady") == [1, 2, 3])
    assert setting.said("added") == [1, 2]

    setting.edit(payout=("start_block: 0", PAY))
    made.run("reload", "--allow-past-payments", check=True)
    eventually(lambda: setting.chain.balance(BOB) == 3)
    eventually(lambda: get(f"{url}/readyz")[0] == 200)
    assert running.stop() == 0


def test_an_edit_that_a_worker_refuses_is_taken_back(setting):
    made = setting.made
    running = start_ready(made)
    other = f'  second: {{ chain_id: 31337, rpc: "{setting.chain.url}" }}\nchannels:'
    text = setting.text(steady="start_block: 0, network: main", payout=("start_block: 0, network: second", PAY))
    text = text.replace("channels:", other).replace("signer: payer", "signer: payer, network: main")
    made.rewrite(text)
    refused = made.run("reload")  # only the new network's indexer can tell that block 0 is in the past
    assert (refused.returncode, "would pay for past events" in refused.stdout) == (1, True)
    eventually(lambda: running.log.count("has 1 workflow on main,") == 2)

    # In a rolling deploy the first new process takes over, and whichever process gets the new network refuses it.
    for starts, command in enumerate([("run",), ("run", "--role", "runner")], 3):
        newcomer = made.start(*command, "--http", "off")
        assert newcomer.wait() == 2
        eventually(lambda starts=starts: running.log.count("has 1 workflow on main,") == starts)
    assert ("another `rflow run` has refused" in newcomer.log, setting.generations()) == (True, [1])
    setting.mint(1)
    eventually(lambda: setting.said("steady") == [1])
    assert setting.chain.balance(BOB) == 0


def test_in_a_rolling_deploy_the_newest_file_works_and_the_older_stands_by(setting):
    made = setting.made
    made.write("old/rflow.yaml", made.folder / "rflow.yaml")
    old_command = ("run", "-c", "old/rflow.yaml", "--http", "127.0.0.1:0")
    old = start_ready(made, *old_command)
    setting.mint(1)
    eventually(lambda: setting.said("steady") == [1])

    frozen = [psutil.Process(old.pid), *psutil.Process(old.pid).children()]
    for process in frozen:
        process.suspend()
    setting.edit(added="start_block: 0")
    new = start_ready(made)
    for process in frozen:
        process.resume()
    old.wait_for_log("stands by, because its project file is older than generation 2")
    again = made.start(*old_command)
    again.wait_for_log("stands by")
    for value in range(2, 6):
        setting.mint(value)
    eventually(lambda: setting.said("added") == setting.said("steady") == [1, 2, 3, 4, 5])
    eventually(lambda: not psutil.Process(old.pid).children())
    assert [get(f"{served_at(old)}/{probe}")[0] for probe in ("healthz", "readyz")] == [200, 503]
    assert "stands by" in made.run("ls", check=True).stdout
    assert (setting.generations(), again.stop()) == ([1, 2], 0)

    rolled_back = made.run("reload", "-c", "old/rflow.yaml")
    assert "1 of 2 processes reloaded" in rolled_back.stderr
    new.wait_for_log("older than generation 3")
    setting.mint(6)
    eventually(lambda: 6 in setting.said("steady"))
    assert (setting.said("steady"), setting.said("added")) == ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5])


def test_watch_reloads_on_save_and_every_role_follows(setting):
    made = setting.made
    made.rewrite(setting.text() + "include: [more/*.yaml]\n")
    made.write("more/0.yaml", "constants: { unused: 1 }")
    others = start_ready(made, "run", "--role", "indexer,runner", "--http", "off")
    watching = start_ready(made, "run", "--role", "sinks,streams", "--watch", "--http", "off")
    setting.mint(1)
    steps = notify("saved ${{ trigger.args.value }}")
    made.write("more/a.yaml", f"workflows:\n  saved: {{ trigger: {{ event: {{ {TRANSFER} }} }}, steps: {steps} }}")
    for process in (watching, others):
        process.wait_for_log("as generation 2")
    setting.mint(2)
    eventually(lambda: (setting.said("steady"), setting.said("saved")) == ([1, 2], [2]))


def test_a_step_in_flight_finishes_once_and_holds_up_no_reload(setting, webhook):
    made = setting.made
    running = start_ready(made)
    webhook.delay = lambda _: 0 * bool(eventually(lambda: setting.generations() == [1, 2]))
    setting.mint(1)
    eventually(lambda: made.sql("SELECT FROM rflow.runs WHERE status = 'running'"))
    setting.edit(added="")
    os.kill(running.pid, signal.SIGHUP)
    running.wait_for_log("as generation 2")
    eventually(lambda: made.sql("SELECT FROM rflow.runs WHERE status = 'succeeded'"))
    assert setting.said("steady") == [1]
