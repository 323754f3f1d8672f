workflow: scheduled
trigger:
  args: { target: 0x1111111111111111111111111111111111111111, value: 1.5e18, delay: 180000 }
  tx_hash: 0xabababababababababababababababababababababababababababababababab
expect:
  - messages: >-
      The timelock may call Vault with 1.5 ETH in 2 d 2 h:
      https://etherscan.io/tx/0xabababababababababababababababababababababababababababababababab
