"""Whole runs of the event trigger on anvil: depth, reorgs, throttles, and a project that changes."""

from tests.harness.projects import ALICE, notify, outlast_grace, project_text, reached, start_ready

ROWS = "SELECT value FROM rflow_indexer_rflow_idx_token.transfer ORDER BY block_number"


def workflow(name, extra="", handlers=""):
    return f"""
        {name}:
          trigger: {{ event: {{ contract: Token, name: Transfer, {extra} }} }}
          steps: {notify(name + " ${{ trigger.phase }} ${{ trigger.args.value }}")}
          {handlers}
    """


def of(webhook, name):
    return [message.partition(" ")[2] for message in webhook.messages if message.startswith(f"{name} ")]


def test_a_reorg_live_or_while_stopped_runs_on_reorg_once_and_never_the_confirmed_phase(
    project, chain, token, webhook, eventually
):
    undo = "on_reorg: " + notify("pay undone ${{ trigger.args.value }} above ${{ reorg.fork_block }}")
    made = project(
        project_text(chain, webhook, {"Token": token}, workflow("pay", "confirmations: 4, run_on: both", undo))
    )
    process = start_ready(made)
    chain.send(token, "mint", ALICE, 1)
    eventually(lambda: webhook.messages == ["pay unconfirmed 1"])
    chain.reorg(1)
    outlast_grace(made, chain)
    eventually(lambda: "pay undone 1 above 1" in webhook.messages)

    fork = chain.head
    chain.send(token, "mint", ALICE, 2)
    eventually(lambda: "pay unconfirmed 2" in webhook.messages)
    assert process.stop() == 0
    chain.reorg(1)
    chain.send(token, "mint", ALICE, 3)
    process = start_ready(made)
    eventually(lambda: "pay unconfirmed 3" in webhook.messages and reached(made, chain.head))
    process.kill9()  # with one event held and one in doubt
    chain.mine(6)
    made.start()
    eventually(lambda: reached(made, chain.head))
    assert sorted(of(webhook, "pay")) == [
        "confirmed 3", "unconfirmed 1", "unconfirmed 2", "unconfirmed 3", "undone 1 above 1", f"undone 2 above {fork}"
    ]  # fmt: skip
    assert made.sql(ROWS) == [(3,)]


def test_a_transaction_that_comes_back_has_moved_and_one_that_is_late_runs_on_return(
    project, chain, token, webhook, eventually
):
    def handlers(name):
        return f"on_reorg: {notify(name + ' undone')}\n          on_return: {notify(name + ' back')}"

    workflows = workflow("lenient", "", handlers("lenient")) + workflow(
        "strict", "", handlers("strict") + "\n          reorg_grace: 0"
    )
    made = project(project_text(chain, webhook, {"Token": token}, workflows))
    start_ready(made)
    sent = chain.send(token, "mint", ALICE, 1)["transactionHash"]
    signed = chain.rpc("eth_getRawTransactionByHash", sent)
    eventually(lambda: len(webhook.messages) == 2)
    chain.reorg(1)
    eventually(lambda: "strict undone" in webhook.messages)
    chain.receipt(chain.rpc("eth_sendRawTransaction", signed))
    chain.mine(5)
    eventually(lambda: reached(made, chain.head))
    assert (of(webhook, "lenient"), of(webhook, "strict")) == (["confirmed 1"], ["confirmed 1", "undone", "back"])
    [run] = made.json("runs", "--workflow", "lenient")
    assert (run["status"], run["trigger"]["block_number"]) == ("succeeded", 3)
    outcomes = [(verdict["workflow"], verdict["outcome"]) for verdict in made.json("why", sent)]
    assert outcomes == [("lenient", "fired"), ("strict", "orphaned"), ("strict", "duplicate")]


def test_a_cooldown_survives_a_restart_and_finalized_is_the_nodes_own(project, chain, token, webhook, eventually):
    throttle = "throttle: { threshold: { count: 2, window: 1h }, cooldown: 10m }"
    workflows = workflow("noisy", throttle) + workflow("final", "confirmations: finalized")
    made = project(project_text(chain, webhook, {"Token": token}, workflows))
    process = start_ready(made)
    for value in (1, 2, 3):
        chain.send(token, "mint", ALICE, value)
    eventually(lambda: reached(made, chain.head))
    assert made.sql("SELECT workflow, count, cooldown_until IS NOT NULL FROM rflow.trigger_throttle") == [
        ("noisy", 2, True)
    ]
    process.stop()
    chain.send(token, "mint", ALICE, 4)
    chain.advance_time(601)
    for value in (5, 6):
        chain.send(token, "mint", ALICE, value)
    made.start()
    eventually(lambda: reached(made, chain.head))
    assert sorted(of(webhook, "noisy")) == ["confirmed 1", "confirmed 2", "confirmed 5"]
    assert of(webhook, "final") == []
    chain.mine(64 + 3 - chain.head)  # anvil's tag trails by 64 blocks
    eventually(lambda: len(of(webhook, "final")) == 2 and reached(made, chain.head))
    assert sorted(of(webhook, "final")) == ["confirmed 1", "confirmed 2"]


def test_a_workflow_added_removed_and_put_back_misses_and_repeats_nothing(project, chain, token, webhook, eventually):
    def text(*workflows):
        return project_text(chain, webhook, {"Token": token}, "".join(workflows), "max_range: 2")

    def restart(*workflows):
        assert made.processes[-1].stop() == 0
        made.rewrite(text(*workflows))
        start_ready(made)

    def mint(*values):
        for value in values:
            chain.send(token, "mint", ALICE, value)

    early, late = workflow("early"), workflow("late", "start_block: 1", "concurrency: 1")
    mint(1, 2)
    made = project(text(early))
    start_ready(made)
    mint(3)
    restart(early, late)
    mint(4)
    eventually(lambda: len(of(webhook, "late")) == 4)
    restart(late)
    mint(5)
    eventually(lambda: reached(made, chain.head))
    restart(early, late)
    mint(6)
    eventually(lambda: len(of(webhook, "early")) == 4 and reached(made, chain.head))
    assert of(webhook, "late") == [f"confirmed {value}" for value in range(1, 7)]
    assert sorted(of(webhook, "early")) == [f"confirmed {value}" for value in range(3, 7)]
    assert made.sql(ROWS) == [(value,) for value in range(1, 7)]


def test_a_filter_that_raises_makes_a_failed_run_and_the_stream_goes_on(project, chain, token, webhook, eventually):
    failure = "on_failure: " + notify("odd failed: ${{ error.message }}")
    made = project(
        project_text(
            chain, webhook, {"Token": token}, workflow("odd", 'where: "${{ 6 / trigger.args.value > 1 }}"', failure)
        )
    )
    start_ready(made)
    for value in (0, 2):
        chain.send(token, "mint", ALICE, value)
    eventually(lambda: reached(made, chain.head))
    [fired, failed] = sorted(of(webhook, "odd"))
    assert fired == "confirmed 2" and "zero" in failed
    assert sorted(run["status"] for run in made.json("runs")) == ["failed", "succeeded"]


def test_a_node_with_no_blocks_before_its_head_is_followed(project, anvil, webhook, eventually):
    chain = anvil(31337, None, "--number", "21000000")
    token = chain.deploy("Token")
    start_ready(project(project_text(chain, webhook, {"Token": token}, workflow("deep", "confirmations: 1"))))
    chain.send(token, "mint", ALICE, 1)
    chain.mine()
    eventually(lambda: webhook.messages == ["deep confirmed 1"])
