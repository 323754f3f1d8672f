-- name: create_database
-- One for each trial.
CREATE DATABASE {name}

-- name: drop_database
-- So that no vacuum of it runs into the next trial.
DROP DATABASE {name} WITH (FORCE)

-- name: checkpoint
-- Every trial starts with no writes outstanding.
CHECKPOINT

-- name: totals
-- The rows that have a transaction hash and a block time, and the sum of their values.
SELECT count(*), coalesce(sum(value), 0) FROM {table} WHERE length(tx_hash) = 66 AND block_timestamp IS NOT NULL

-- name: lock_table
-- Holds the sink up, and leaves the indexer free to run ahead.
LOCK TABLE {table}
