"""The examples of the event trigger's reference page, as written, in one whole run on anvil."""

from collections import Counter

import pytest

from rflow.ops.demo.chain import Contract
from tests.harness import manual
from tests.harness.projects import ALICE, BOB, reached, start_ready

pytestmark = pytest.mark.skipif(
    not manual.REFERENCE.is_dir(), reason="the reference pages are not beside the repository"
)


def project_of_examples():
    whole, where, both, throttle, factory = manual.reference_examples("event-trigger.txt")
    transfers, swaps = (trigger["event"] for trigger in manual.TRIGGERS[:2])
    workflows = {
        "whole": whole,
        "where": {"trigger": {"event": {**swaps, **where}}},
        "both": both,
        "throttle": {"trigger": {"event": {**transfers, **throttle}}},
        "factory": factory,
    }
    sections = {key: value for key, value in manual.SURROUNDINGS.items() if key != "name"}
    return manual.dump(
        sections | {"workflows": {name: {"steps": [manual.STEP], **parts} for name, parts in workflows.items()}}
    )


def test_every_event_trigger_example_fires(project, anvil, webhook, eventually):
    chain = anvil(1)
    token, factory = chain.deploy("Token"), chain.deploy("Factory", chain.deploy("Pool"))
    trader, stranger = chain.accounts[1:3]
    addresses = {"USDC": token, "FACTORY": factory, "TRADER": trader, "TREASURY": BOB}
    text = project_of_examples()
    env = manual.environment_for(text) | {f"{name}_ADDRESS": str(address) for name, address in addresses.items()}
    made = project(text, env=env | {"RPC": chain.url, "HOOK": webhook.url, "PAYER_KEY": chain.keys[3]})
    start_ready(made)

    chain.send(token, "batch", ALICE, 1000 * 10**6 - 3, 7)  # the last three are over 1,000
    for sender, amount in ((trader, 2 * 10**18), (trader, 5), (stranger, 2 * 10**18)):
        chain.send(factory, "createPool", ALICE, BOB)
        pool = Contract("Pool", chain.call(factory, "lastPool"))
        chain.send(pool, "swap", amount, 0, sender=sender)
    eventually(lambda: reached(made, chain.head, "ethereum"))
    assert chain.balance(BOB) == 0

    chain.mine(20)
    eventually(lambda: chain.balance(BOB) == 3 and reached(made, chain.head, "ethereum"))
    runs = Counter((run["workflow"], run["trigger"]["phase"], run["status"]) for run in made.json("runs"))
    assert runs == {
        ("whole", "confirmed", "succeeded"): 3,
        ("where", "confirmed", "succeeded"): 1,
        ("both", "unconfirmed", "succeeded"): 3,
        ("both", "confirmed", "succeeded"): 3,
        ("throttle", "confirmed", "succeeded"): 5,
        ("factory", "confirmed", "succeeded"): 2,
    }
    assert sum(message.startswith("swap seen at head: 0x") for message in webhook.messages) == 3
