# Pays 1% cashback on Base for USDC sent to a shop, once the purchase is final.
name: payout

networks:
  base: { chain_id: 8453, rpc: "${BASE_RPC}" }

contracts:
  USDC: { abi: erc20, address: 0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913 }

constants:
  shop: "${SHOP_ADDRESS}"
  least_purchase: 10
  most_cashback: 500
  most_unasked: 50  # more cashback than this needs a person's approval

lists:
  not_customers: ["${SHOP_ADDRESS}", 0x0000000000000000000000000000000000000000]

channels:
  log: { console: true }
  pager: { pagerduty: "${PAGERDUTY_KEY}" }

health: { notify: pager, after: 5m }

signers:
  cashback:
    remote: { url: "${SIGNER_URL}", address: "${CASHBACK_ADDRESS}" }  # such as Web3Signer
    allow: [USDC]
    token_budgets: { USDC: { amount: "${{ wei(5_000, 6) }}", window: 1d } }
    max_fee_per_gas: 1 gwei
    budget: { amount: 0.01 ether, window: 1d }

workflows:
  cashback:
    trigger:
      event:
        contract: USDC
        name: Transfer
        confirmations: finalized
        where: >-
          ${{ trigger.args.to == constants.shop
          and trigger.args.value >= wei(constants.least_purchase, 6)
          and trigger.args.from not in lists.not_customers }}
    rate_limit: { count: 200, window: 1h }
    steps:
      - id: ask
        if: "${{ trigger.args.value // 100 > wei(constants.most_unasked, 6) }}"
        approval:
          channel: pager
          message: "Pay cashback on ${{ format_units(trigger.args.value, 6) }} USDC from ${{ trigger.args.from }}?"
          timeout: 8h
      - id: pay
        send_transaction:
          signer: cashback
          contract: USDC
          function: transfer
          args:
            - "${{ trigger.args.from }}"
            - "${{ min(trigger.args.value // 100, wei(constants.most_cashback, 6)) }}"
          wait_for: confirmed
          max_age: 3d
      - notify: { channel: log, message: "Paid cashback for ${{ trigger.tx_hash }}" }
    on_failure:
      - notify: { channel: pager, message: "No cashback for ${{ trigger.tx_hash }}: ${{ error.message }}" }
