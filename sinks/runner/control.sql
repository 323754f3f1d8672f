-- name: lock
-- A run's status, which stays so until the transaction ends.
SELECT status, unmatched FROM rflow.runs WHERE key = %s FOR UPDATE

-- name: retry
-- Forgets the steps that did not finish. A cancelled run whose step is still in flight stays with its runner.
-- A payment that failed in a block stops failing its step, which may then pay anew.
WITH excused AS (
    UPDATE rflow.payments SET told = 'reverted', version = version + 1
    WHERE run_key = ANY(%(keys)s::text[]) AND NOT released AND told IS NULL
        AND inclusion ->> 'outcome' IN ('reverted', 'returned_false')
)
UPDATE rflow.runs
SET steps = jsonb_path_query_array(
        steps, '$[*] ? (@.status == "succeeded" || @.status == "skipped" || @.status == "failed" && @.continue_on_error == true)'
    ),
    error = NULL,
    finished_at = NULL,
    awaits = NULL,
    join_key = NULL,
    status = CASE WHEN runner IS NULL THEN 'pending' ELSE 'running' END,
    epoch = CASE WHEN runner IS NULL THEN epoch + 1 ELSE epoch END,
    wake_at = CASE WHEN runner IS NULL THEN now() END,
    started_at = CASE WHEN runner IS NOT NULL THEN started_at END
WHERE key = ANY(%(keys)s::text[])

-- name: cancel
-- Leaves the epoch alone, so that a step in flight is still recorded.
UPDATE rflow.runs
SET status = 'failed', error = 'cancelled', finished_at = now(), unmatched = error IS NOT NULL
WHERE key = ANY(%s::text[])

-- name: versions
-- Every definition with which a workflow has fired.
SELECT version FROM rflow.definitions WHERE workflow = %s

-- name: cancel_past
-- As `cancel`, but it spares a run that has ended or been allowed to pay since it was judged.
UPDATE rflow.runs
SET status = 'failed', error = 'cancelled', finished_at = now(), unmatched = error IS NOT NULL
WHERE key IN (
    SELECT key FROM rflow.runs WHERE key = ANY(%s::text[]) AND finished_at IS NULL AND NOT may_pay_past
    ORDER BY key FOR UPDATE
)
RETURNING key
