workflow: refused
trigger:
  name: pause
  from: 0x6666666666666666666666666666666666666666
  tx_hash: 0xabababababababababababababababababababababababababababababababab
expect:
  - messages: >-
      0x666666…666666 tried pause on the vault, and failed:
      https://etherscan.io/tx/0xabababababababababababababababababababababababababababababababab
