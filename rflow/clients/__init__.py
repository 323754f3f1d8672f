"""Connections to Postgres, Kafka and chain nodes."""
