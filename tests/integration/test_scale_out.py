"""Several sets of workers on one project."""

import json
import re
import time
import urllib.request

NETWORKS = {"one": 31337, "two": 31338, "three": 31339}
WORKFLOW = """
channels: {{ ops: {{ webhook: "{webhook.url}" }} }}
contracts: {{ Token: {{ abi: erc20, address: any }} }}
workflows:
  minted:
    trigger: {{ event: {{ contract: Token, name: Transfer, network: [one, two, three], start_block: 0 }} }}
    steps: [{{ notify: {{ channel: ops, message: "${{{{ trigger.network }}}} ${{{{ trigger.args.value }}}}" }} }}]
"""


def test_a_second_set_of_workers_takes_three_networks_over(anvil, project, webhook, eventually):
    chains = {name: anvil(chain_id) for name, chain_id in NETWORKS.items()}
    tokens = {name: chain.deploy("Token") for name, chain in chains.items()}
    networks = {name: {"chain_id": c.chain_id, "rpc": c.url, "poll_interval": "100ms"} for name, c in chains.items()}
    made = project(f"networks: {json.dumps(networks)}" + WORKFLOW.format(webhook=webhook))
    sent = set()

    def mint(values):
        for value in values:
            for name, chain in chains.items():
                chain.send(tokens[name], "mint", chain.accounts[1], value)
                sent.add(f"{name} {value}")

    first = made.start()
    mint(range(1, 4))
    eventually(lambda: set(webhook.messages) == sent)
    second = made.start("run", "--http", "127.0.0.1:0")
    url = eventually(lambda: re.search(r"serving on (\S+)", second.log))[1]
    eventually(lambda: "rflow_ready 1" in urllib.request.urlopen(f"{url}/metrics").read().decode())

    mint(range(4, 14))
    first.kill9()
    killed_at = time.monotonic()
    mint(range(14, 20))
    eventually(lambda: set(webhook.messages) == sent)
    print(f"taken over in {time.monotonic() - killed_at:.1f} s")

    # A call that the kill interrupted is sent again, with the same key.
    assert len(set(zip(webhook.keys, webhook.messages, strict=True))) == len(sent)
    eventually(lambda: made.sql("SELECT status, count(*) FROM rflow.runs GROUP BY 1") == [("succeeded", len(sent))])
    rows = made.sql("SELECT network || ' ' || value FROM rflow_indexer_rflow_idx_token.transfer")
    assert sorted(row for (row,) in rows) == sorted(sent)
