-- name: take_turn
-- True for one worker at a time.
SELECT pg_try_advisory_lock(hashtextextended('rflow.retention', 0))

-- name: raise_floors
-- To the last claim below every block that must keep its claims. One statement, so that it all is one snapshot.
WITH watched AS (
    SELECT watch, split_part(watch, ':', 2) AS workflow, owner AS network, block_number
    FROM (
        SELECT watch, owner, block_number FROM rflow.held_events
        UNION ALL
        SELECT key, owner, next_block FROM rflow.cursors WHERE next_block IS NOT NULL
    ) AS pending
    WHERE watch NOT LIKE 'index:%%'
), kept (workflow, network, block_number) AS (
    SELECT workflow, network, min(block_number) FROM rflow.claims
    WHERE claimed_at > now() - make_interval(secs => %(seconds)s) OR standing IN ('missing', 'moved')
    GROUP BY workflow, network
    UNION ALL
    SELECT claim.workflow, network, block_number FROM rflow.claims AS claim JOIN rflow.runs AS run ON run.key = run_key
    WHERE finished_at IS NULL
    UNION ALL
    -- A subscription that an edit has taken out of its workflow will never move again.
    SELECT workflow, network, block_number FROM watched
    WHERE watch = ANY(%(watches)s::text[]) OR workflow <> ALL(%(workflows)s::text[])
    UNION ALL
    SELECT workflow, event ->> 'network', (event ->> 'block_number')::bigint FROM rflow.operator_events
    UNION ALL
    SELECT workflow, network, 0 FROM rflow.findings
), lowest AS (
    SELECT workflow, network, min(block_number) AS block_number FROM kept GROUP BY workflow, network
)
INSERT INTO rflow.floors AS old (workflow, network, block_number)
SELECT workflow, network, max(claim.block_number)
FROM rflow.claims AS claim
JOIN rflow.clocks AS clock ON clock.owner = claim.network
LEFT JOIN unnest(%(networks)s::text[], %(windows)s::bigint[]) AS reorg (network, blocks) USING (network)
LEFT JOIN lowest USING (workflow, network)
WHERE claim.block_number < least(lowest.block_number, clock.block_number - coalesce(reorg.blocks, %(default_window)s))
GROUP BY workflow, network
ON CONFLICT (workflow, network) DO UPDATE SET block_number = greatest(old.block_number, excluded.block_number)

-- name: floors
-- Every floor, since an earlier round may have been cut short.
SELECT workflow, network, block_number FROM rflow.floors

-- name: claims
-- A batch of the claims that a floor covers.
DELETE FROM rflow.claims WHERE key = ANY(ARRAY(
    SELECT key FROM rflow.claims
    WHERE network = %(network)s AND block_number <= %(floor)s AND workflow = %(workflow)s
    LIMIT %(batch)s FOR UPDATE SKIP LOCKED
))

-- name: runs
-- Prunes among the next runs in order. Gives the count, and where to go on from while they are still old ones.
WITH batch AS (
    SELECT key, sequence, created_at FROM rflow.runs WHERE sequence > %(after)s ORDER BY sequence LIMIT %(batch)s
), needed AS (
    SELECT run_key FROM rflow.clocks AS clock
    LEFT JOIN unnest(%(networks)s::text[], %(windows)s::bigint[]) AS reorg (network, blocks) ON reorg.network = owner
    JOIN rflow.claims AS claim
      ON claim.network = owner AND claim.block_number >= clock.block_number - coalesce(blocks, %(default_window)s)
    UNION ALL
    SELECT run_key FROM rflow.claims WHERE standing IN ('missing', 'moved')
    UNION ALL
    SELECT run_key FROM rflow.claims WHERE standing = 'orphaned'
), deleted AS (
    DELETE FROM rflow.runs WHERE key = ANY(ARRAY(
        SELECT key FROM rflow.runs AS run
        WHERE key = ANY(ARRAY(SELECT key FROM batch EXCEPT SELECT run_key FROM needed))
          AND finished_at < now() - make_interval(secs => %(seconds)s)
          AND NOT EXISTS (SELECT FROM rflow.runs WHERE key IN ('reorg:' || run.key, 'return:' || run.key))
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING 1
)
SELECT (SELECT count(*) FROM deleted),
       CASE WHEN min(created_at) < now() - make_interval(secs => %(seconds)s) THEN max(sequence) END
FROM batch

-- name: definitions
-- Those that neither the project nor any run has.
DELETE FROM rflow.definitions
WHERE version <> ALL(%(current)s::text[]) AND NOT EXISTS (SELECT FROM rflow.runs WHERE version = definitions.version)

-- name: payments
-- A batch of settled ones whose runs are gone. Each sender's last stays, since the next nonce is counted from it.
DELETE FROM rflow.payments WHERE (chain_id, sender, nonce) IN (
    SELECT chain_id, sender, nonce FROM rflow.payments AS paid
    WHERE state = 'settled' AND waiting_since < now() - make_interval(secs => %(seconds)s)
      AND NOT EXISTS (SELECT FROM rflow.runs WHERE key = paid.run_key)
      AND nonce < (SELECT max(nonce) FROM rflow.payments WHERE (chain_id, sender) = (paid.chain_id, paid.sender))
    LIMIT %(batch)s
)

-- name: reorgs
-- Each network's newest stays, since the next branch is numbered from it.
DELETE FROM rflow.reorgs WHERE (network, branch) IN (
    SELECT network, branch FROM rflow.reorgs AS reorg
    WHERE published AND seen_at < now() - make_interval(secs => %(seconds)s)
      AND branch < (SELECT max(branch) FROM rflow.reorgs WHERE network = reorg.network)
    LIMIT %(batch)s
)

-- name: orphaned_transactions
-- A batch of those that a reorg took back too long ago.
DELETE FROM rflow.orphaned_transactions WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rflow.orphaned_transactions WHERE orphaned_at < now() - make_interval(secs => %(seconds)s)
    LIMIT %(batch)s FOR UPDATE SKIP LOCKED
))

-- name: events
-- A batch of rows whose blocks are too old.
DELETE FROM {table} WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {table} WHERE block_timestamp < now() - make_interval(secs => %(seconds)s)
    LIMIT %(batch)s FOR UPDATE SKIP LOCKED
))

-- name: raw_logs
-- A batch of those stored too long ago.
DELETE FROM rflow.raw_logs WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rflow.raw_logs WHERE stored_at < now() - make_interval(secs => %(seconds)s)
    LIMIT %(batch)s FOR UPDATE SKIP LOCKED
))
