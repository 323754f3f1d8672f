-- name: server
-- The database's clock, and whether it refuses writes.
SELECT now(), current_setting('transaction_read_only')::boolean

-- name: reporters
-- Every `rflow run` that is at work, and the last to have had each role. The longest-running comes first.
SELECT id, roles, problems, started_at, seen_at, extract(epoch FROM now() - seen_at)::float8 AS silent_seconds, stopped
FROM rflow.reporters ORDER BY started_at, id

-- name: backlogs
-- When each workflow's oldest backlog began.
SELECT workflow, min(since) FROM rflow.backlogs GROUP BY workflow

-- name: held_since
-- When the oldest hold that still stops something was placed. It is given the targets of those that stand.
SELECT min(placed_at) FROM rflow.payment_holds
WHERE CASE
    WHEN scope = 'run' THEN EXISTS (SELECT FROM rflow.runs WHERE key = target AND finished_at IS NULL)
    WHEN cause = 'removed' THEN target = ANY(%s::text[])
    ELSE cause <> 'pause'
END

-- name: problem_retrying
-- The oldest run of each workflow that waits to try a step again, once that step is 5 s old. A paused one tries nothing.
SELECT 'steps/' || name AS name, name AS workflow, (step ->> 'started_at')::timestamptz AS since,
    format('the step %%s of %%s keeps failing: %%s', step ->> 'id', name, step ->> 'error') AS cause,
    CASE WHEN step ->> 'kind' IN ('notify', 'approval') THEN 'channel ' END AS explained_by
FROM unnest(%(workflows)s::text[]) AS name, LATERAL (
    SELECT steps -> -1 AS step FROM rflow.runs
    WHERE workflow = name AND finished_at IS NULL AND steps -> -1 ->> 'error' IS NOT NULL
    ORDER BY workflow, started_at LIMIT 1
) AS oldest
WHERE (step ->> 'started_at')::timestamptz < now() - interval '5 seconds'
    AND NOT EXISTS (SELECT FROM rflow.pauses WHERE scope = 'workflow' AND target = name AND resumed_at IS NULL)

-- name: problem_failing
-- Workflows in which three runs or more have failed since the last that succeeded, one of them in the last hour.
-- Row ranges in place of `=` make the planner walk the index of ended runs.
SELECT 'steps/' || name AS name, name AS workflow, min(failed.finished_at) AS since,
    format('the runs of %%s keep failing: %%s', name, (array_agg(failed.error ORDER BY failed.sequence DESC))[1]) AS cause
FROM unnest(%(workflows)s::text[]) AS name
LEFT JOIN LATERAL (
    SELECT sequence FROM rflow.runs
    WHERE (workflow, status) >= (name, 'succeeded') AND (workflow, status) <= (name, 'succeeded')
        AND finished_at IS NOT NULL
    ORDER BY workflow DESC, status DESC, sequence DESC LIMIT 1
) AS succeeded ON true
JOIN LATERAL (
    SELECT sequence, error, finished_at FROM rflow.runs
    WHERE (workflow, status) >= (name, 'failed') AND (workflow, status) <= (name, 'failed') AND finished_at IS NOT NULL
    ORDER BY workflow DESC, status DESC, sequence DESC LIMIT 100
) AS failed ON failed.sequence > coalesce(succeeded.sequence, 0) AND failed.error NOT LIKE 'cancelled%%'
GROUP BY 1, 2
HAVING count(*) >= 3 AND max(failed.finished_at) > now() - interval '1 hour'

-- name: problem_set_aside
-- Runs that were set aside in the last day. They got no `on_failure`, so nothing else tells of them.
SELECT 'set aside/' || name AS name, name AS workflow, finished_at AS since, key || ': ' || error AS cause
FROM unnest(%(workflows)s::text[]) AS name, LATERAL (
    SELECT key, error, finished_at FROM rflow.runs
    WHERE (workflow, status) >= (name, 'failed') AND (workflow, status) <= (name, 'failed') AND finished_at IS NOT NULL
    ORDER BY workflow DESC, status DESC, sequence DESC LIMIT 100
) AS failed
WHERE starts_with(error, 'the run was set aside') AND finished_at > now() - interval '1 day'
