-- name: lock_layout
-- Lets one process at a time create and extend event tables, until its transaction ends.
SELECT pg_advisory_xact_lock(hashtext('rflow.event_tables'));

-- name: register
-- Remembers a table, so that reorgs reach it after its contract has left the project.
INSERT INTO rflow.event_tables (schema_name, table_name, contract, declaration) VALUES (%s, %s, %s, %s)
ON CONFLICT (schema_name, table_name) DO UPDATE SET contract = excluded.contract, declaration = excluded.declaration;

-- name: registered
-- The registered tables that nobody has dropped.
SELECT schema_name, table_name FROM rflow.event_tables
WHERE to_regclass(quote_ident(schema_name) || '.' || quote_ident(table_name)) IS NOT NULL
ORDER BY schema_name COLLATE "C", table_name COLLATE "C";

-- name: stored_keys
-- The keys that a table already holds in some blocks.
SELECT block_number, {position}, tx_hash FROM {table} WHERE network = %s AND block_number = ANY(%s::bigint[]);

-- name: copy_rows
-- Takes the text that rows.py writes.
COPY {table} ({columns}) FROM STDIN (ENCODING 'UTF8');

-- name: begin_attempt
-- Lets a COPY meet a stored row without ending the caller's transaction.
SAVEPOINT event_rows;

-- name: undo_attempt
-- Takes back the rows of an attempt that met a stored row.
ROLLBACK TO SAVEPOINT event_rows;

-- name: end_attempt
-- Leaves the rows to the caller's transaction.
RELEASE SAVEPOINT event_rows;

-- name: keep_raw
-- Keeps a log that was repaired or did not decode as the node gave it.
INSERT INTO rflow.raw_logs
    (network, block_number, id, contract, event, contract_address, tx_hash, log_index, block_hash,
     decoded, flaw, topics, data)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, to_jsonb(%s::text[]), %s)
ON CONFLICT DO NOTHING;

-- name: delete_orphans
-- Removes a network's rows above a fork, and notes their transactions for `rflow why`.
WITH removed AS (
    DELETE FROM {table} WHERE network = %(network)s AND block_number > %(fork_block)s RETURNING tx_hash, block_number
)
INSERT INTO rflow.orphaned_transactions (tx_hash, network, schema_name, table_name, block_number, fork_block)
SELECT tx_hash, %(network)s, %(schema)s, %(name)s, max(block_number), %(fork_block)s FROM removed GROUP BY tx_hash
ON CONFLICT (tx_hash, network, schema_name, table_name) DO UPDATE
SET block_number = excluded.block_number, fork_block = excluded.fork_block, orphaned_at = now();
