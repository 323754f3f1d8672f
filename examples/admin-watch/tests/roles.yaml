workflow: roles
env:
  VAULT_ADDRESS: 0x1111111111111111111111111111111111111111
  MULTISIG_ADDRESS: 0x2222222222222222222222222222222222222222
  TIMELOCK_ADDRESS: 0x3333333333333333333333333333333333333333
  DEPLOYER_ADDRESS: &deployer 0x4444444444444444444444444444444444444444
timeline:
  - event: Vault.RoleRevoked
    args: { role: 0x00, account: *deployer }
    tx_hash: 0xabababababababababababababababababababababababababababababababab
expect:
  - messages: >-
      the deployer lost DEFAULT_ADMIN_ROLE on Vault:
      https://etherscan.io/tx/0xabababababababababababababababababababababababababababababababab
