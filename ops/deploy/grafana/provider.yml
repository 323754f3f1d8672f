apiVersion: 1
providers:
  - { name: rflow, type: file, options: { path: /etc/grafana/dashboards } }
