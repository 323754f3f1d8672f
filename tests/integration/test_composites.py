"""Composite triggers through the installed command, on real Kafka, Postgres and anvil."""

USER, OTHER = "0x" + "ab" * 20, "0x" + "cd" * 20


def open_correlations(made):
    if made.sql("SELECT to_regclass('rflow.composite_matches')") == [(None,)]:
        return []
    return made.sql(
        "SELECT workflow, waiting_for, extract(epoch FROM expires_at - opened_at) FROM rflow.composite_matches"
    )


def finished_runs(made):
    return sorted((key.split(":")[0], status) for key, status in made.sql("SELECT key, status FROM rflow.runs"))


def test_all_pairs_a_deposit_with_its_transfer_and_any_fires_for_each_alarm(project, anvil, webhook, eventually):
    chain = anvil()
    vault, guardian, usdc = chain.deploy("Vault"), chain.deploy("Vault"), chain.deploy("Token")
    made = project(
        """
        networks:
          ethereum: { chain_id: 31337, rpc: "${RPC}", poll_interval: 100ms }
        contracts:
          Vault: { abi: vault.json, address: "${VAULT}" }
          Guardian: { abi: vault.json, address: "${GUARDIAN}" }
          USDC: { abi: erc20, address: "${USDC}" }
        channels: { ops: { webhook: "${HOOK}" } }
        workflows:
          paired:
            trigger:
              all:
                within: 10m
                events:
                  - { id: deposit, event: { contract: Vault, name: Deposit, network: ethereum } }
                  - id: transfer
                    event:
                      contract: USDC
                      name: Transfer
                      network: ethereum
                      where: "${{ event.args.to == events.deposit.args.user }}"
            steps:
              - notify: { channel: ops, message: "${{ events.deposit.args.amount }} ${{ events.transfer.tx_hash }}" }
          alarm:
            trigger:
              any:
                events:
                  - { id: paused, event: { contract: Vault, name: Paused, network: ethereum } }
                  - { id: guardian, event: { contract: Guardian, name: EmergencyStop, network: ethereum } }
            steps:
              - notify: { channel: ops, message: "${{ events.paused.tx_hash or events.guardian.tx_hash }}" }
        """,
        {"vault.json": vault.abi_path},
        env={"RPC": chain.url, "HOOK": webhook.url, "VAULT": str(vault), "GUARDIAN": str(guardian), "USDC": str(usdc)},
    )
    made.start()
    eventually(lambda: chain.send(vault, "deposit", OTHER, 0) and open_correlations(made), interval=0.5)

    chain.send(vault, "deposit", USER, 1), chain.send(vault, "deposit", USER, 2)
    first = chain.send(usdc, "mint", USER, 5)["transactionHash"]
    alarms = [chain.send(*call)["transactionHash"] for call in ((vault, "pause"), (guardian, "emergencyStop"))]
    eventually(lambda: finished_runs(made) == [("composite", "succeeded")] * 3)
    assert sorted(webhook.messages) == sorted([f"1 {first}", *alarms])
    assert set(map(str, open_correlations(made))) == {"('paired', ['transfer'], Decimal('600.000000'))"}

    chain.advance_time(601)
    eventually(lambda: not open_correlations(made))
    assert len(finished_runs(made)) == 3


def test_two_networks_fire_once_settlement_first_and_through_kill_9_and_time_out_once(
    project, anvil, proxy, webhook, eventually
):
    home, away = anvil(31337), anvil(31338)
    vault, far_vault = home.deploy("Vault"), away.deploy("Vault")
    line = proxy(home.url)
    made = project(
        """
        networks:
          home: { chain_id: 31337, rpc: "${HOME_RPC}", poll_interval: 100ms }
          away: { chain_id: 31338, rpc: "${AWAY_RPC}", poll_interval: 100ms }
        contracts:
          Vault: { abi: vault.json, address: { home: "${VAULT}", away: "${FAR_VAULT}" } }
        channels: { ops: { webhook: "${HOOK}" } }
        workflows:
          bridge:
            trigger:
              all:
                within: 1h
                events:
                  - { id: deposit, event: { contract: Vault, name: Deposit, network: home, start_block: 1 } }
                  - id: fill
                    event:
                      contract: Vault
                      name: Settled
                      network: away
                      start_block: 1
                      where: "${{ event.args.amount == events.deposit.args.amount }}"
            steps: [{ notify: { channel: ops, message: "settled ${{ events.fill.args.amount }}" } }]
            on_timeout: [{ notify: { channel: ops, message: "lost ${{ events.deposit.args.amount }}" } }]
        """,
        {"vault.json": vault.abi_path},
        env={"HOME_RPC": line.url, "AWAY_RPC": away.url, "HOOK": webhook.url}
        | {"VAULT": str(vault), "FAR_VAULT": str(far_vault)},
    )

    def pass_time(seconds):
        """Both chains get a block of one time, later than any so far."""
        heads = [chain.rpc("eth_getBlockByNumber", "latest", False) for chain in (home, away)]
        for chain in (home, away):
            chain.rpc("evm_mine", max(int(head["timestamp"], 16) for head in heads) + seconds)

    process = made.start()
    home.send(vault, "deposit", USER, 2), home.send(vault, "deposit", USER, 3), pass_time(60)
    eventually(lambda: len(open_correlations(made)) == 2)

    line.down()
    home.send(vault, "deposit", USER, 1), pass_time(60), away.send(far_vault, "settle", USER, 1), pass_time(60)
    eventually(lambda: made.sql("SELECT network FROM rflow.composite_queue WHERE events IS NOT NULL") == [("away",)])
    assert finished_runs(made) == []
    line.up()
    eventually(lambda: finished_runs(made) == [("composite", "succeeded")])

    process.kill9()
    away.send(far_vault, "settle", USER, 2), away.send(far_vault, "settle", USER, 2), pass_time(3600)
    made.start()
    eventually(lambda: finished_runs(made) == [("composite", "succeeded")] * 2 + [("timeout", "succeeded")])
    assert sorted(webhook.messages) == ["lost 3", "settled 1", "settled 2"]
    assert open_correlations(made) == []
