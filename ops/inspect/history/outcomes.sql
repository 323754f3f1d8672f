-- name: happened
-- The workflow's runs whose trigger is in the replayed blocks, and those of the replay's that name no block.
SELECT key, workflow, version, status, trigger, context -> 'events' AS events, steps, error
FROM rflow.runs, LATERAL (SELECT %(ranges)s -> (trigger ->> 'network')) AS replayed (blocks)
WHERE workflow = %(workflow)s
    AND (trigger -> 'block_number' BETWEEN blocks -> 0 AND blocks -> 1 OR key IN (SELECT unnest(%(blockless)s::text[])))
ORDER BY sequence

-- name: definitions
-- Every form in which the workflow has run.
SELECT version, definition FROM rflow.definitions WHERE workflow = %(workflow)s

-- name: taken
-- Those that are claimed already, or were before they were pruned.
SELECT key FROM jsonb_to_recordset(%(claims)s) AS new (key text, workflow text, network text, block_number bigint)
WHERE EXISTS (SELECT FROM rflow.claims WHERE claims.key = new.key COLLATE "C")
   OR EXISTS (
       SELECT FROM rflow.chain_floors AS floors
       WHERE (floors.workflow, floors.network) = (new.workflow, new.network) AND floors.block_number >= new.block_number
   )

-- name: any_busy
-- Whether any of these runs has a step to take now.
SELECT EXISTS (SELECT FROM rflow.runs WHERE key = ANY(%(keys)s) AND status IN ('pending', 'running') AND NOT paused)
