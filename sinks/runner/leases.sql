-- name: plan_by_index
-- The queue swings between empty and huge faster than its statistics follow, so plans must not depend on them.
-- The short lock timeout makes the runner the one to give way in a deadlock.
SELECT set_config('enable_seqscan', 'off', false),
       set_config('enable_bitmapscan', 'off', false),
       set_config('enable_hashjoin', 'off', false),
       set_config('enable_mergejoin', 'off', false),
       set_config('enable_sort', 'off', false),
       set_config('plan_cache_mode', 'force_generic_plan', false),
       set_config('lock_timeout', '300ms', false)

-- name: announce
-- Shows that the runner lives. Shared, since its previous session may linger.
SELECT pg_advisory_lock_shared(hashtext('rflow.runner'), %(runner)s::integer)

-- name: due
-- Each workflow's first unstarted run and first sleeping run, at one index probe each.
WITH RECURSIVE unstarted AS (
    (SELECT workflow, version FROM rflow.runs
     WHERE started_at IS NULL AND finished_at IS NULL ORDER BY workflow, sequence LIMIT 1)
    UNION ALL
    SELECT following.* FROM unstarted, LATERAL (
        SELECT workflow, version FROM rflow.runs
        WHERE started_at IS NULL AND finished_at IS NULL AND workflow > unstarted.workflow
        ORDER BY workflow, sequence LIMIT 1
    ) AS following
), started AS (
    (SELECT workflow, version, paused, wake_at FROM rflow.runs
     WHERE started_at IS NOT NULL AND finished_at IS NULL ORDER BY workflow, paused, wake_at LIMIT 1)
    UNION ALL
    SELECT following.* FROM started, LATERAL (
        SELECT workflow, version, paused, wake_at FROM rflow.runs
        WHERE started_at IS NOT NULL AND finished_at IS NULL AND workflow > started.workflow
        ORDER BY workflow, paused, wake_at LIMIT 1
    ) AS following
)
SELECT workflow, version, 0::float8 FROM unstarted
UNION ALL
SELECT workflow, version, extract(epoch FROM wake_at - now())::float8 FROM started
WHERE NOT paused AND wake_at IS NOT NULL

-- name: take
-- Leases the longest-due runs of each workflow that is not paused. With `in_order`, a run that a reorg has paused keeps
-- its place in the line.
WITH chosen AS MATERIALIZED (
    SELECT due.key
    FROM unnest(%(workflows)s::text[], %(room)s::integer[], %(admitted)s::integer[]) AS wanted (workflow, room, admitted),
    LATERAL (
        (SELECT key, wake_at, sequence FROM rflow.runs
         WHERE workflow = wanted.workflow AND started_at IS NOT NULL AND finished_at IS NULL
           AND paused = false AND wake_at <= now()
         ORDER BY wake_at LIMIT wanted.room)
        UNION ALL
        (SELECT key, wake_at, sequence FROM rflow.runs
         WHERE workflow = wanted.workflow AND started_at IS NULL AND finished_at IS NULL
           AND (%(in_order)s OR NOT paused)
         ORDER BY sequence LIMIT wanted.admitted)
        ORDER BY wake_at, sequence LIMIT wanted.room
    ) AS due
    WHERE NOT rflow.is_paused(wanted.workflow) AND (SELECT rflow.is_current())
), locked AS MATERIALIZED (
    SELECT free.key FROM chosen, LATERAL (
        SELECT key, finished_at, paused, wake_at FROM rflow.runs WHERE key = chosen.key FOR UPDATE SKIP LOCKED
    ) AS free
    WHERE free.finished_at IS NULL AND NOT free.paused AND free.wake_at <= statement_timestamp()
)
UPDATE rflow.runs AS run
SET status = 'running',
    epoch = run.epoch + 1,
    runner = %(runner)s,
    lease_until = now() + make_interval(secs => %(lease_seconds)s),
    wake_at = NULL,
    started_at = coalesce(run.started_at, now()),
    unmatched = run.error IS NOT NULL
FROM locked
WHERE run.key = locked.key
RETURNING run.key, run.workflow, run.version, run.handler, run.trigger, run.context, run.created_at, run.error,
    run.steps, run.step_names, run.sequence, run.epoch,
    (SELECT steps FROM rflow.runs WHERE key = run.parent) AS parent_steps

-- name: await_payment
-- Waits for a payment of the run that is being stored.
SELECT FROM rflow.runs WHERE key = %(key)s FOR NO KEY UPDATE

-- name: sleep_if_paying
-- Puts a leased run to sleep if it has a payment whose step has not ended.
UPDATE rflow.runs AS run SET status = 'waiting', runner = NULL, wake_at = now() + make_interval(secs => %(seconds)s)
WHERE key = %(key)s AND epoch = %(epoch)s AND finished_at IS NULL AND EXISTS (
    SELECT FROM rflow.payments WHERE run_key = run.key AND NOT released AND NOT rflow.item_has_ended(run_key, step)
        AND NOT run.steps @> jsonb_build_array(jsonb_build_object('id', step, 'status', 'succeeded'))
        AND NOT run.steps @> jsonb_build_array(jsonb_build_object('id', step, 'status', 'failed'))
)
RETURNING workflow

-- name: set_aside
-- Ends a leased run whose journal cannot be read or written, and leaves the journal as it is.
UPDATE rflow.runs SET status = 'failed', error = %(error)s, finished_at = now(), runner = NULL
WHERE key = %(key)s AND epoch = %(epoch)s AND finished_at IS NULL
RETURNING workflow

-- name: lock_admission
-- Lets one runner at a time judge a workflow's limits.
SELECT pg_advisory_xact_lock(hashtext('rflow.admission'), hashtext(%(workflow)s))

-- name: usage
-- Runs under way, starts within the window, and the seconds until the first of those leaves it.
SELECT (SELECT count(*) FROM rflow.runs
        WHERE workflow = %(workflow)s AND started_at IS NOT NULL AND finished_at IS NULL),
       coalesce(sum(count), 0),
       extract(epoch FROM min(started_at) - statement_timestamp())::float8 + %(window_seconds)s
FROM rflow.run_starts
WHERE workflow = %(workflow)s AND started_at > statement_timestamp() - make_interval(secs => %(window_seconds)s)

-- name: count_starts
-- Notes those of the runs just leased that this transaction started, and forgets starts that are out of the window.
WITH forgotten AS (
    DELETE FROM rflow.run_starts
    WHERE workflow = %(workflow)s AND started_at <= now() - make_interval(secs => %(window_seconds)s)
)
INSERT INTO rflow.run_starts (workflow, started_at, count)
SELECT %(workflow)s, statement_timestamp(), count(*) FROM rflow.runs
WHERE key = ANY(%(keys)s::text[]) AND started_at = now()
HAVING count(*) > 0

-- name: renew
-- Extends the leases that have used up a third of their time.
UPDATE rflow.runs SET lease_until = now() + make_interval(secs => %(lease_seconds)s)
WHERE key = ANY(ARRAY(
    SELECT key FROM rflow.runs
    WHERE runner = %(runner)s AND key = ANY(%(held)s::text[])
      AND lease_until < now() + make_interval(secs => %(lease_seconds)s * 2 / 3.0)
    FOR UPDATE SKIP LOCKED
))

-- name: free
-- Puts runs that nobody is working on back at the front of the queue.
UPDATE rflow.runs
SET runner = NULL,
    epoch = epoch + 1,
    wake_at = created_at,
    status = CASE WHEN finished_at IS NULL THEN 'pending' ELSE status END
WHERE key = ANY(ARRAY(
    SELECT key FROM rflow.runs
    WHERE runner IS NOT NULL AND CASE
        WHEN runner = %(runner)s THEN key <> ALL(%(held)s::text[])
        WHEN %(of_others)s THEN lease_until < now() OR pg_try_advisory_xact_lock(hashtext('rflow.runner'), runner)
    END
    FOR UPDATE SKIP LOCKED
))
