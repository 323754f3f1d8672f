"""What a replay, a crash or a removed workflow leaves behind holds nothing up."""

import asyncio

import msgspec
from aiokafka import AIOKafkaProducer

from tests.harness.projects import ALICE, notify, project_text, reached, start_ready
from tests.harness.streams import transfer

MINTED = "contract: Token, name: Transfer, start_block: 1"


def pair(end="live"):
    return f"""
        pair:
          trigger:
            all:
              within: 1m
              events:
                - {{ id: a, event: {{ {MINTED}, end_block: {end}, where: "${{{{ event.args.value == 1 }}}}" }} }}
                - {{ id: b, event: {{ {MINTED}, end_block: {end}, where: "${{{{ event.args.value == 2 }}}}" }} }}
          steps: {notify("paired")}
          on_timeout: {notify("late")}
    """


async def publish(bootstrap, topic, record):
    async with AIOKafkaProducer(bootstrap_servers=bootstrap) as producer:
        await producer.send_and_wait(topic, msgspec.json.encode(record))


def test_the_correlator_goes_on_after_a_live_replay_has_claimed_its_starter(project, anvil, webhook, eventually):
    chain = anvil()
    token = chain.deploy("Token")
    either = f"""
        either:
          trigger: {{ any: {{ events: [{{ id: a, event: {{ {MINTED} }} }}, {{ id: b, event: {{ {MINTED} }} }}] }} }}
          steps: [{{ set_state: {{ key: seen, value: 1 }} }}]
    """
    made = project(project_text(chain, webhook, {"Token": token}, pair() + either))
    process = start_ready(made)
    chain.send(token, "mint", ALICE, 1)
    eventually(lambda: reached(made, chain.head))
    chain.reorg(1, keep=True)
    eventually(lambda: reached(made, chain.head))
    assert process.stop() == 0
    [(listed,)] = made.sql("SELECT context -> 'events' FROM rflow.runs")
    assert [event["block_number"] for event in listed.values()] == [chain.head, chain.head]

    chain.send(token, "mint", ALICE, 2)
    made.run("replay", "pair", "--from-block", 1, "--to-block", chain.head, "--live", check=True)
    chain.advance_time(120)
    start_ready(made)
    eventually(lambda: reached(made, chain.head) and not made.sql("SELECT FROM rflow.composite_matches"))
    assert webhook.messages == ["paired"]


def test_a_bounded_job_ends_over_leftovers_and_a_replay_times_out_in_mid_segment(project, anvil, webhook):
    chain = anvil()
    token = chain.deploy("Token")
    starter = int(chain.send(token, "mint", ALICE, 1)["blockNumber"], 16)
    chain.advance_time(120)
    chain.mine(3)
    made = project(project_text(chain, webhook, {"Token": token}, pair(end=chain.head)))
    made.run("run", check=True)
    assert webhook.messages == ["late"]

    def replayed(last):
        return [run["key"] for run in made.json("replay", "pair", "--from-block", 1, "--to-block", last)["runs"]]

    assert replayed(starter) == []
    assert replayed(starter + 1) == [key for (key,) in made.sql("SELECT key FROM rflow.runs")]

    made.sql("INSERT INTO rflow.findings (network, workflow, findings) VALUES ('main', 'removed', '[]')")
    [(epoch,)] = made.sql("SELECT epoch FROM rflow.networks")
    asyncio.run(publish(made.bootstrap, f"rflow.{made.name}.catchup.main", transfer(1, 1, epoch=epoch)))
    made.run("run", check=True, timeout=60)
    assert webhook.messages == ["late"]
