"""Whole runs of steps on anvil: crashes between steps, parked runs, and text from the chain."""

import pytest

from tests.harness.projects import ALICE, BOB, notify, project_text, start_ready

MINTS = "{ event: { contract: Token, name: Transfer, where: '${{ trigger.args.to == " + ALICE + " }}' } }"

# Copies of a run that has started, as if its block had held that many events.
COPY_RUN = """
    INSERT INTO rflow.runs (key, workflow, version, handler, trigger, context)
    SELECT key || n, workflow, version, handler, jsonb_set(trigger, '{args, value}', to_jsonb(n)), context
    FROM rflow.runs, generate_series(2, 5000) AS n WHERE workflow IN ('settle', 'sleep')
"""


@pytest.mark.parametrize(("point", "repeated"), [("step_attempted", True), ("step_recorded", False)])
def test_only_a_step_that_a_crash_interrupts_is_sent_again_and_with_its_key(
    project, chain, token, webhook, eventually, point, repeated
):
    workflow = """
        twice:
          trigger: { event: { contract: Token, name: Transfer, start_block: 0 } }
          steps:
            - notify: { channel: ops, message: first }
            - notify: { channel: ops, message: second }
    """
    chain.send(token, "mint", ALICE, 1)
    made = project(project_text(chain, webhook, {"Token": token}, workflow))
    process = made.start(env={"RFLOW_CRASH_AT": point})
    process.wait_for_log("killed by signal 9")
    assert process.stop() == 0  # a kill could interrupt "second" in the runner that has replaced the crashed one
    made.start()
    eventually(lambda: made.sql("SELECT status FROM rflow.runs") == [("succeeded",)])
    *firsts, last = webhook.messages
    assert (set(firsts), len(firsts) > 1, last) == ({"first"}, repeated, "second")
    assert len(set(webhook.keys)) == 2


@pytest.mark.long
def test_ten_thousand_parked_runs_survive_a_restart_and_hold_up_no_other(project, chain, token, webhook, eventually):
    where = f"${{{{ event.args.to == {BOB} and event.args.value == trigger.args.value }}}}"
    workflows = f"""
        settle:
          trigger: {MINTS}
          steps:
            - id: paid
              wait_for: {{ event: {{ contract: Token, name: Transfer, where: '{where}' }}, timeout: 1h }}
            - notify: {{ channel: ops, message: 'settled ${{{{ steps.paid.output.args.value }}}}' }}
        sleep:
          trigger: {MINTS}
          steps: [{{ delay: 1h }}]
        other:
          trigger: {{ event: {{ contract: Token, name: Transfer }} }}
          steps: {notify("saw ${{ trigger.args.value }}")}
    """
    made = project(project_text(chain, webhook, {"Token": token}, workflows))

    def parked():
        return made.sql("SELECT count(*) FROM rflow.runs WHERE status = 'waiting'")[0][0]

    process = start_ready(made)
    chain.send(token, "mint", ALICE, 1)
    eventually(lambda: parked() == 2)
    made.sql(COPY_RUN)
    eventually(lambda: parked() == 10_000, interval=0.5)
    process.kill9()
    chain.send(token, "mint", BOB, 4321)
    made.start()
    eventually(lambda: sorted(webhook.messages) == ["saw 1", "saw 4321", "settled 4321"])
    eventually(lambda: parked() == 9_999)
    # Sleeping runs cost nothing: none of them was leased again.
    assert made.sql("SELECT count(*) FROM rflow.runs WHERE status = 'waiting' AND epoch > 1") == [(0,)]


def test_a_bounded_job_takes_every_kind_of_step_and_ends_and_its_failed_run_resumes(project, chain, token, webhook):
    chain.send(token, "mint", ALICE, 7)
    trigger = f"{{ event: {{ contract: Token, name: Transfer, start_block: 0, end_block: {chain.head} }} }}"
    chain.send(token, "mint", BOB, 2**255)
    steps = """
            - id: paid
              wait_for: { event: { contract: Token, name: Transfer }, timeout: 1h }
            - delay: 300ms
            - id: held
              read:
                contract: Token
                network: ${{ trigger.network }}
                function: balanceOf
                args: ["${{ steps.paid.output.args.to }}"]
            - { id: symbol, read: { contract: Token, function: symbol } }
            - { id: ether, read: { balance: "${{ trigger.args.to }}" } }
            - { http_call: { url: URL/flaky }, retry: { attempts: 3, backoff: 10ms } }
            - notify: { channel: pager, message: "${{ steps.held.output }} ${{ steps.symbol.output }}" }
            - { id: last, notify: { channel: ops, message: "${{ steps.ether.output }} wei" }, retry: 0 }
          on_failure: [{ notify: { channel: log, message: "${{ error.step }} failed" } }]
    """
    workflow = f"        every:\n          trigger: {trigger}\n          steps:{steps.replace('URL', webhook.url)}"
    channels = f"channels:\n  log: {{ console: true }}\n  pager: {{ url: 'json://{webhook.address}/pager' }}"
    made = project(project_text(chain, webhook, {"Token": token}, workflow).replace("channels:", channels))
    refusals = {"/flaky": iter([500, 500]), "/": iter([503]), "/pager": iter([])}
    webhook.status = lambda request: next(refusals[request.path], 200)

    assert made.run("run", "--http", "off", check=True).stdout == "[every] last failed\n"
    [run] = made.json("runs", "--status", "failed")
    made.run("runs", "retry", run["key"], check=True)
    made.run("run", "--http", "off", check=True)
    assert [request.path for request in webhook.requests] == [*["/flaky"] * 3, "/pager", "/", "/"]
    assert [request.json["message"] for request in webhook.accepted[1:]] == [f"{2**255} DUSD", "0 wei"]
