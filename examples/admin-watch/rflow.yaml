# Tells a team, in words that it can read at once, who has done what to its protocol.
name: admin-watch

networks:
  ethereum: { chain_id: 1, rpc: "${ETHEREUM_RPC}" }

contracts:
  Vault: { abi: [erc4626, access_control, pausable, erc1967], address: "${VAULT_ADDRESS}" }
  Multisig: { abi: safe, address: "${MULTISIG_ADDRESS}" }
  Timelock: { abi: timelock, address: "${TIMELOCK_ADDRESS}" }

labels:
  "${DEPLOYER_ADDRESS}": the deployer

channels:
  team: { slack: "${SLACK_WEBHOOK}" }

health: { notify: team }

workflows:
  roles:
    trigger: { event: { contract: [Vault, Timelock], name: [RoleGranted, RoleRevoked] } }
    steps:
      - notify:
          channel: team
          message: >-
            ${{ label(trigger.args.account) }} ${{ 'got' if trigger.name == 'RoleGranted' else 'lost' }}
            ${{ role_name(trigger.args.role) }} on ${{ label(trigger.address) }}: ${{ tx_url(trigger) }}

  scheduled:
    trigger: { event: { contract: Timelock, name: CallScheduled } }
    steps:
      - notify:
          channel: team
          message: >-
            The timelock may call ${{ label(trigger.args.target) }} with ${{ token_amount(trigger.args.value) }}
            in ${{ format_duration(trigger.args.delay) }}: ${{ tx_url(trigger) }}

  owners:
    trigger: { event: { contract: Multisig, name: [AddedOwner, RemovedOwner] } }
    steps:
      - notify:
          channel: team
          message: "${{ trigger.name }} on the multisig: ${{ address_url(trigger.args.owner) }}"

  upgrades:
    trigger: { event: { contract: Vault, name: Upgraded } }
    steps:
      - notify:
          channel: team
          message: "${{ label(trigger.tx.from) }} upgraded the vault to ${{ address_url(trigger.args.implementation) }}"

  # A failed attempt emits no event, and may be the first sign of a stolen key.
  refused:
    trigger: { transaction: { contract: Vault, function: [grantRole, upgradeToAndCall, pause], status: failed } }
    steps:
      - notify:
          channel: team
          message: "${{ label(trigger.from) }} tried ${{ trigger.name }} on the vault, and failed: ${{ tx_url(trigger) }}"
