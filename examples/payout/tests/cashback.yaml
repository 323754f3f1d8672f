workflow: cashback
env: { SHOP_ADDRESS: 0x1111111111111111111111111111111111111111 }
timeline:
  - event: Transfer
    args: { from: &alice 0x2222222222222222222222222222222222222222, to: &shop 0x1111111111111111111111111111111111111111, value: 120e6 }
  - { event: Transfer, args: { from: *alice, to: *shop, value: 9e6 } } # too small
  - { event: Transfer, args: { from: *alice, to: *shop, value: 80_000e6 } } # capped, and asked about
  - { event: Transfer, args: { from: *alice, to: *shop, value: 500e6 } } # never final
  - reorg: 1
  - finalize: true
expect:
  - steps: { ask: { status: skipped }, pay: { inputs: { args: [*alice, 1_200_000] } } }
  - steps: { ask: { status: succeeded }, pay: { inputs: { args: [*alice, 500_000_000] } } }
