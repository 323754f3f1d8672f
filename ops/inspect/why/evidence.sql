-- name: exists
-- Whether an event table has been created.
SELECT to_regclass(%(table)s) IS NOT NULL

-- name: rows
-- The transaction's logs or calls in one event table.
SELECT to_jsonb(stored), extract(epoch FROM stored.block_timestamp)::bigint FROM {table} AS stored
WHERE network = %(network)s AND tx_hash = %(tx_hash)s
  AND block_number BETWEEN coalesce(%(block)s::bigint, 0) AND coalesce(%(block)s::bigint, 9223372036854775807)
ORDER BY block_number, {position}

-- name: claims
-- Every claim on one of its events.
SELECT claim.*
FROM unnest(%(prefixes)s::text[]) AS prefix,
    LATERAL (SELECT * FROM rflow.claims WHERE key >= prefix COLLATE "C" AND key < prefix || '~' COLLATE "C" OFFSET 0) AS claim
WHERE claim.network = %(network)s ORDER BY claim.key

-- name: failed
-- Those of these runs that exist. A listed event whose filter raised has a run and no claim.
SELECT key FROM rflow.runs WHERE key = ANY(%(keys)s)

-- name: held
-- Its matches that wait for depth.
SELECT watch, match -> 'event' ->> 'id'
FROM rflow.held_events, jsonb_array_elements(value -> 'matches') AS match
WHERE owner = %(network)s AND match -> 'event' ->> 'tx_hash' = %(tx_hash)s

-- name: operator_rows
-- The operators' rows that hold one of its events.
SELECT workflow, event ->> 'id', value FROM rflow.operator_events
WHERE event ->> 'tx_hash' = %(tx_hash)s AND event ->> 'network' = %(network)s AND stored_in = ANY(%(tables)s::text[])

-- name: cursors
-- Each subscription's first block, and the last that it has seen.
SELECT watch.key AS watch, (watch.value ->> 'start')::bigint AS start,
       coalesce(watch.next_block - 1, clock.block_number) AS through
FROM rflow.cursors AS watch JOIN rflow.clocks AS clock USING (owner) WHERE owner = %(network)s

-- name: floors
-- Where claims have been pruned.
SELECT workflow, block_number FROM rflow.chain_floors WHERE network = %(network)s

-- name: undecoded
-- Its logs that were set aside.
SELECT contract, event, flaw FROM rflow.raw_logs WHERE network = %(network)s AND tx_hash = %(tx_hash)s AND NOT decoded

-- name: orphaned
-- The event tables from which a reorg has removed its logs.
SELECT schema_name, table_name, block_number, fork_block FROM rflow.orphaned_transactions
WHERE tx_hash = %(tx_hash)s AND network = %(network)s

-- name: children
-- Those of these addresses that one of these factories created.
SELECT factory, address FROM rflow.children
WHERE network = %(network)s AND factory = ANY(%(factories)s::text[]) AND address = ANY(%(addresses)s::text[])
