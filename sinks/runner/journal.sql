-- name: save
-- Records the steps of leased runs, and parks or ends those that do not go on.
UPDATE rflow.runs AS run
SET steps = coalesce(write.steps, run.steps),
    status = CASE WHEN run.finished_at IS NULL THEN write.status ELSE run.status END,
    error = CASE WHEN run.finished_at IS NULL AND write.status = 'failed' THEN write.error ELSE run.error END,
    finished_at = coalesce(run.finished_at, CASE WHEN write.status IN ('succeeded', 'failed') THEN now() END),
    runner = CASE WHEN write.status = 'running' THEN run.runner END,
    wake_at = now() + make_interval(secs => write.sleep_seconds),
    awaits = write.awaits,
    join_key = NULL
FROM jsonb_to_recordset(%(writes)s::jsonb)
    AS write (key text, epoch bigint, steps jsonb, status text, error text, sleep_seconds float8, awaits text)
WHERE run.key = write.key AND run.epoch = write.epoch
RETURNING run.key, run.epoch, run.status,
    run.paused OR CASE WHEN run.status = 'running' THEN rflow.is_paused(run.workflow) ELSE false END AS paused,
    CASE WHEN run.status = 'running' AND write.steps IS NOT NULL THEN run.trigger END AS trigger,
    CASE WHEN run.status = 'running' AND write.steps IS NOT NULL THEN run.context END AS context

-- name: with_items
-- Wraps `save`, and also records the items that have ended in the runs whose leases still hold.
WITH saved AS (
    {save}
), items AS (
    UPDATE rflow.run_items AS stored SET entry = write.item
    FROM jsonb_to_recordset(%(writes)s::jsonb) AS write (key text, epoch bigint, item jsonb)
    WHERE (write.key, write.epoch) IN (SELECT key, epoch FROM saved) AND stored.run_key = write.key COLLATE "C"
        AND stored.step = split_part(write.item ->> 'id', '#', 1) COLLATE "C"
        AND stored.index = (write.item ->> 'index')::integer
)
SELECT * FROM saved
