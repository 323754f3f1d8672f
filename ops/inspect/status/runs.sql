-- name: runs
-- The newest runs that pass the filters given. A handler's run shows the trigger and events of the run that it follows.
SELECT
    run.key, run.workflow, run.status, run.handler, run.parent, run.paused,
    coalesce(nullif(run.trigger, '{}'), parent.trigger, '{}') AS trigger,
    coalesce(run.context -> 'events', parent.context -> 'events') AS events,
    run.context -> 'reorg' AS reorg,
    nullif(run.context - ARRAY['events', 'reorg', 'sealed_trigger'], '{}') AS context,
    CASE WHEN run.finished_at IS NULL THEN (
        SELECT string_agg(reason, '; ' ORDER BY scope, cause)
        FROM rflow.holds_on(run.key, held.workflow, held.signer) WHERE held.run_key IS NOT NULL OR scope = 'run'
    ) END AS held,
    run.steps, run.error, run.created_at, run.finished_at
FROM rflow.runs AS run
LEFT JOIN rflow.runs AS parent ON parent.key = run.parent
LEFT JOIN rflow.held_runs AS held ON held.run_key = run.key
WHERE (%(key)s::text IS NULL OR run.key = %(key)s)
    AND (%(workflow)s::text IS NULL OR run.workflow = %(workflow)s)
    AND (%(status)s::text IS NULL OR run.status = %(status)s)
ORDER BY run.sequence DESC
LIMIT %(limit)s;

-- name: counts
-- In three parts, so that each reads an index and not the journal's wide rows.
SELECT workflow, status, sum(count)::bigint FROM (
    SELECT workflow, status, count(*) FROM rflow.runs WHERE finished_at IS NOT NULL GROUP BY 1, 2
    UNION ALL
    SELECT workflow, status, count(*) FROM rflow.runs WHERE started_at IS NULL AND finished_at IS NULL GROUP BY 1, 2
    UNION ALL
    SELECT workflow, status, count(*) FROM rflow.runs WHERE started_at IS NOT NULL AND finished_at IS NULL GROUP BY 1, 2
) AS parts
GROUP BY workflow, status;

-- name: items
-- The journal entries of a step's items that have ended, the last first.
SELECT entry || jsonb_build_object('item', item) FROM rflow.run_items
WHERE run_key = %(key)s AND step = %(step)s AND entry IS NOT NULL ORDER BY index DESC LIMIT %(limit)s;
