-- name: begin_reading
-- One snapshot and no writes. Each search is planned for its own values, since they decide the index.
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
SET LOCAL statement_timeout = '5s';
SET LOCAL plan_cache_mode = force_custom_plan;
SET LOCAL jit = off;

-- name: totals
-- The database's time, and the numbers in the page's header.
SELECT now(), (SELECT count(*) FROM rflow.composite_matches) AS correlations, count(*) AS throttles
FROM rflow.trigger_throttle
JOIN (
    SELECT workflow, to_timestamp(max(block_timestamp)) AS block_time
    FROM unnest(%(workflows)s::text[], %(networks)s::text[]) AS watched (workflow, owner)
    JOIN rflow.clocks USING (owner) GROUP BY workflow
) AS clock USING (workflow)
WHERE cooldown_until > block_time;

-- name: throttles
-- Those that would drop a firing in the newest block, the longest shut first.
SELECT owner || ':' || key AS id, workflow, phase, throttle_key, count, window_end, cooldown_until, block_time
FROM rflow.trigger_throttle
JOIN (
    SELECT workflow, to_timestamp(max(block_timestamp)) AS block_time
    FROM unnest(%(workflows)s::text[], %(networks)s::text[]) AS watched (workflow, owner)
    JOIN rflow.clocks USING (owner) GROUP BY workflow
) AS clock USING (workflow)
WHERE cooldown_until > block_time
ORDER BY cooldown_until DESC, key
LIMIT %(limit)s;

-- name: correlations
-- The first to expire. They go by the time of their slowest network.
SELECT key AS id, workflow, opened_at, expires_at, events, waiting_for, block_time
FROM rflow.composite_matches
LEFT JOIN (
    SELECT workflow, to_timestamp(min(block_timestamp)) AS block_time
    FROM unnest(%(workflows)s::text[], %(networks)s::text[]) AS watched (workflow, owner)
    JOIN rflow.clocks USING (owner) GROUP BY workflow
) AS clock USING (workflow)
ORDER BY expires_at, key
LIMIT %(limit)s;

-- name: outlook
-- When a waiting run goes on, and the runs that a reorg made of this one.
SELECT CASE WHEN status = 'waiting' THEN wake_at END AS wake_at,
    ARRAY(SELECT key FROM rflow.runs WHERE key IN ('reorg:' || run.key, 'return:' || run.key) ORDER BY sequence) AS follow_ups
FROM rflow.runs AS run WHERE key = %(key)s;
