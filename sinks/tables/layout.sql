-- name: schema_exists
-- Asked first because CREATE SCHEMA IF NOT EXISTS needs the right to create even when there is nothing to do.
SELECT 1 FROM pg_namespace WHERE nspname = %s;

-- name: columns
-- A table's columns and their types; none if there is no such table.
SELECT attname, format_type(atttypid, atttypmod)
FROM pg_attribute
JOIN pg_class ON pg_class.oid = attrelid
JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE nspname = %s AND relname = %s AND attnum > 0 AND NOT attisdropped;

-- name: create_schema
-- The schema of one contract.
CREATE SCHEMA {schema};

-- name: create_table
-- The table of one event. Its key also serves reorgs, which delete by network and block.
CREATE TABLE {table} ({columns}, CONSTRAINT {key} PRIMARY KEY (network, block_number, {position}, tx_hash));

-- name: create_time_index
-- Rows arrive in time order, so BRIN serves time windows at almost no cost to writes.
CREATE INDEX {index} ON {table} USING brin (block_timestamp) WITH (autosummarize = on);

-- name: add_column
-- Makes room for an argument that the ABI has gained.
ALTER TABLE {table} ADD COLUMN {column};
