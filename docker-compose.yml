# One machine with every role in a container of its own. docs/operations.md says what to set.
name: rflow

x-rflow: &rflow
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    RFLOW_KAFKA: kafka:9092
    RFLOW_DATABASE_URL: host=postgres user=rflow dbname=rflow
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long secret}
    RFLOW_HTTP_TOKEN: ${RFLOW_HTTP_TOKEN:?set it to a long secret}
  volumes:
    - type: bind
      source: ${RFLOW_PROJECT:?set it to the folder that holds rflow.yaml}
      target: /project
      read_only: true
  depends_on:
    kafka: { condition: service_healthy }
    postgres: { condition: service_healthy }
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as http; http.urlopen('http://127.0.0.1:7356/healthz')"]
    interval: 15s
    start_period: 30s

services:
  indexer:
    <<: *rflow
    command: run --role indexer --http 0.0.0.0:7356
  sinks:
    <<: *rflow
    command: run --role sinks --http 0.0.0.0:7356
  streams:
    <<: *rflow
    command: run --role streams --http 0.0.0.0:7356
  runner:
    <<: *rflow
    command: run --role runner --http 0.0.0.0:7356

  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # Kafka counts on replicas in place of fsync, and one broker has none.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: postgres -c max_connections=300
    shm_size: 256m
    environment:
      POSTGRES_USER: rflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long secret}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rflow]
      interval: 5s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [rflow_http_token]
    volumes:
      - ./ops/deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./ops/deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a long secret}
    volumes:
      - ./ops/deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/rflow.yml:ro
      - ./ops/deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/rflow.yml:ro
      - ./ops/deploy/grafana/dashboard.json:/etc/grafana/dashboards/rflow.json:ro
      - grafana:/var/lib/grafana

secrets:
  rflow_http_token: { environment: RFLOW_HTTP_TOKEN }

volumes:
  kafka:
  postgres:
  prometheus:
  grafana:
