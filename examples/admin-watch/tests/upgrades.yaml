workflow: upgrades
trigger:
  args: { implementation: 0x5555555555555555555555555555555555555555 }
  tx: { from: 0x4444444444444444444444444444444444444444 }
expect:
  - messages: the deployer upgraded the vault to https://etherscan.io/address/0x5555555555555555555555555555555555555555
