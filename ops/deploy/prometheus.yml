global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: rflow
    authorization: { credentials_file: /run/secrets/rflow_http_token }
    # A service's name resolves to each of its containers, however many there are.
    dns_sd_configs:
      - { names: [indexer, sinks, streams, runner], type: A, port: 7356 }
    relabel_configs:
      - { source_labels: [__meta_dns_name], target_label: role }
