workflow: roles
timeline:
  - event: Vault.RoleRevoked
    args: { role: 0x0000000000000000000000000000000000000000000000000000000000000000, account: 0x4444444444444444444444444444444444444444 }
    tx_hash: 0xabababababababababababababababababababababababababababababababab
expect:
  - messages: >-
      the deployer lost DEFAULT_ADMIN_ROLE on Vault:
      https://etherscan.io/tx/0xabababababababababababababababababababababababababababababababab
