# Pages when a Chainlink price feed misses its hourly update, and closes the incident at the next one.
name: oracle-heartbeat

networks:
  ethereum: { chain_id: 1, rpc: "${ETHEREUM_RPC}" }

lists:
  # Updates come from a feed's aggregator, whose address its proxy gives as `aggregator()`.
  aggregators: ["${ETH_USD_AGGREGATOR}", "${BTC_USD_AGGREGATOR}"]

contracts:
  Feed: { abi: chainlink, address: "${{ lists.aggregators }}" }

channels:
  team: { slack: "${SLACK_WEBHOOK}" }
  pager: { pagerduty: "${PAGERDUTY_KEY}", fallback: team }

health: { notify: pager, after: 5m }

workflows:
  stale:
    trigger:
      silence:
        event: { contract: Feed, name: AnswerUpdated }
        key: "${{ event.address }}"
        keys: "${{ lists.aggregators }}" # so that a feed which is dead from the start is noticed too
        for: 65m
    steps:
      - notify: { channel: pager, incident: "${{ silence.key }}", message: "No price from ${{ silence.key }} for 65m" }
    on_recover:
      - notify:
          channel: pager
          incident: "${{ silence.key }}"
          resolve: true
          message: "${{ silence.key }} is back, at ${{ format_units(trigger.args.current, 8) }} USD"
