-- name: busy
-- The steps that have a backlog, a new event, a newly parked run, or a run that may have timed out.
SELECT wanted.watch FROM unnest(%(watches)s::text[]) AS wanted (watch)
WHERE wanted.watch IN (SELECT part FROM rflow.backlogs)
   OR (SELECT true FROM rflow.awaited_events
       WHERE watch = wanted.watch AND join_key IS NULL ORDER BY sequence LIMIT 1)
   OR (SELECT true FROM rflow.runs
       WHERE awaits = wanted.watch AND join_key IS NULL AND finished_at IS NULL AND NOT paused
       ORDER BY sequence LIMIT 1)
   OR (SELECT deadline FROM rflow.runs
       WHERE awaits = wanted.watch AND join_key IS NOT NULL AND finished_at IS NULL ORDER BY deadline LIMIT 1)
      < (SELECT max(CASE WHEN finished THEN %(ended)s ELSE block_timestamp END)
         FROM rflow.awaited_clocks WHERE watch = wanted.watch)

-- name: unwatched
-- Parked runs whose events this process does not watch: at a step that it lacks, or with a definition that it lacks.
SELECT key, workflow, version, handler, trigger, context, created_at, error, steps, epoch FROM rflow.runs
WHERE started_at IS NOT NULL AND finished_at IS NULL AND status = 'waiting' AND awaits IS NOT NULL
  AND (awaits <> ALL(%(watches)s::text[]) OR (join_key IS NOT NULL AND deadline = %(unwatched)s))
  AND created_at < %(loaded_at)s -- a younger one may belong to a newer project file
ORDER BY sequence LIMIT 1000

-- name: watch_again
-- Gives runs their own deadline back, now that their definition is watched.
UPDATE rflow.runs SET join_key = NULL
WHERE awaits = %(watch)s AND join_key IS NOT NULL AND finished_at IS NULL AND deadline = %(unwatched)s
  AND version = ANY(%(versions)s::text[])

-- name: paused_for_good
-- A run that a reorg has paused, for each workflow and network on which no trigger can see its event again.
SELECT claim.workflow, claim.network, min(run.key) AS key
FROM rflow.claims AS claim JOIN rflow.runs AS run ON run.key = claim.run_key
WHERE standing IN ('missing', 'moved') AND run.paused AND run.finished_at IS NULL AND run.created_at < %(loaded_at)s
  AND claim.workflow || ':' || claim.network <> ALL(%(triggers)s::text[])
GROUP BY claim.workflow, claim.network ORDER BY 1, 2

-- name: drop_backlogs
-- Those of steps that nobody works on any more. One that stopped in the middle of a comparison stays, to be finished.
DELETE FROM rflow.backlogs WHERE part <> 'all' AND part <> ALL(%(watches)s::text[]) AND resume = '{}'

-- name: prune_unwatched
-- The events of steps that the project no longer has, once their clocks have stood still for a while.
DELETE FROM rflow.awaited_events WHERE watch = ANY(ARRAY(
    SELECT watch FROM rflow.awaited_clocks WHERE watch <> ALL(%(watches)s::text[])
    GROUP BY watch HAVING max(block_timestamp) < (SELECT min(block_timestamp) FROM rflow.clocks) - %(margin)s
))

-- name: prune
-- Deletes a step's events from before every trigger that can still want them: those of unfinished runs, those held
-- for depth, and those yet to be read. A keyed run has seen the untaken events. Taken ones stay for it too, since
-- reading the topic again would bring them back as new.
WITH unfinished AS (
    SELECT trigger, context, created_at, false AS keyed FROM rflow.runs
    WHERE workflow = %(workflow)s AND started_at IS NULL AND finished_at IS NULL
    UNION ALL
    SELECT trigger, context, created_at,
        coalesce(awaits = %(watch)s AND join_key IS NOT NULL AND NOT steps -> -1 ? 'index', false) -- later items have not
    FROM rflow.runs
    WHERE workflow = %(workflow)s AND started_at IS NOT NULL AND finished_at IS NULL
), wanted AS (
    SELECT keyed, coalesce(
        (trigger -> 'block_timestamp')::bigint,
        jsonb_path_query_first(context, '$.events.*.block_timestamp')::bigint,
        extract(epoch FROM created_at)::bigint
    ) AS since
    FROM unfinished
    UNION ALL
    SELECT false, coalesce((value #> '{matches, 0, event, block_timestamp}')::bigint, 0)
    FROM rflow.held_events WHERE owner = ANY(%(networks)s::text[]) AND watch = ANY(%(triggers)s::text[])
    UNION ALL
    SELECT false, CASE WHEN cursor.key IS NULL OR cursor.next_block IS NOT NULL THEN 0 ELSE coalesce(
        (SELECT min(block_timestamp) FROM rflow.clocks WHERE owner = source.network), 0
    ) END
    FROM unnest(%(networks)s::text[], %(triggers)s::text[]) AS source (network, watch)
    LEFT JOIN rflow.cursors AS cursor ON (cursor.owner, cursor.key) = (source.network, source.watch)
    UNION ALL
    SELECT false, 0 FROM rflow.backlogs WHERE workflow = %(workflow)s -- the correlator may be far in the past
    UNION ALL
    SELECT false, extract(epoch FROM now())::bigint
), floors AS MATERIALIZED (
    SELECT min(since) FILTER (WHERE NOT keyed) - %(margin)s AS untaken, min(since) - %(margin)s AS taken FROM wanted
)
DELETE FROM rflow.awaited_events USING floors
WHERE watch = %(watch)s AND join_key IS NOT NULL
  AND block_timestamp < CASE WHEN taken_by IS NULL THEN floors.untaken ELSE floors.taken END
