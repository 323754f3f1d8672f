workflow: owners
timeline: [{ event: AddedOwner, args: { owner: 0x4444444444444444444444444444444444444444 } }]
expect:
  - messages: "AddedOwner on the multisig: https://etherscan.io/address/0x4444444444444444444444444444444444444444"
