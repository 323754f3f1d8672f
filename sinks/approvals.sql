-- name: ask
-- Stores a new request.
INSERT INTO rflow.approvals (run_key, step, asked_at, run_id, message, expires_at)
VALUES (%(run_key)s, %(step)s, %(asked_at)s, %(run_id)s, %(message)s, now() + make_interval(secs => %(seconds)s))
ON CONFLICT DO NOTHING

-- name: time_out
-- Rejects a request whose time is up.
UPDATE rflow.approvals SET decision = 'timed out', decided_at = now()
WHERE (run_key, step, asked_at) = (%(run_key)s, %(step)s, %(asked_at)s) AND decision IS NULL AND expires_at <= now()

-- name: was_asked
-- Whether a step has ever asked.
SELECT true FROM rflow.approvals WHERE run_key = %s AND step = %s LIMIT 1

-- name: requests
-- Requests with their place among those of their run; one of the two conditions below follows it.
SELECT request.*, greatest(0, extract(epoch FROM expires_at - now()))::float8 AS seconds_left,
    EXISTS (SELECT FROM rflow.approvals WHERE run_key = request.run_key AND asked_at < request.asked_at) AS needs_step,
    (SELECT count(*) FROM rflow.approvals
     WHERE (run_key, step) = (request.run_key, request.step) AND asked_at <= request.asked_at) AS times_asked
FROM rflow.approvals AS request

-- name: this_one
-- That of one journal entry.
WHERE (run_key, step, asked_at) = (%(run_key)s, %(step)s, %(asked_at)s)

-- name: all
-- Those of one run, oldest first.
WHERE run_key = %s ORDER BY asked_at

-- name: announced
-- The message need not be sent again.
UPDATE rflow.approvals SET announced = true WHERE (run_key, step, asked_at) = (%(run_key)s, %(step)s, %(asked_at)s)

-- name: awaiting
-- For the command and the dashboard.
SELECT *, count(*) OVER () AS total FROM rflow.awaiting_approval
WHERE workflow = coalesce(%(workflow)s, workflow) ORDER BY expires_at, run_key LIMIT %(limit)s

-- name: by_id
-- The runs that have asked under a short id.
SELECT DISTINCT run_key FROM rflow.approvals WHERE run_id = %s

-- name: lock_run
-- Makes two answers take turns, and keeps a reorg out until this one is committed.
SELECT status, paused FROM rflow.runs WHERE key = %s FOR NO KEY UPDATE

-- name: open
-- The run's request that can be answered. There is at most one.
SELECT run_key, step, asked_at FROM rflow.awaiting_approval WHERE run_key = %s

-- name: decide
-- Records a person's answer, unless the timeout has been recorded meanwhile.
UPDATE rflow.approvals SET decision = %(decision)s, decided_by = %(by)s, decided_at = now(), reason = %(reason)s
WHERE (run_key, step, asked_at) = (%(run_key)s, %(step)s, %(asked_at)s) AND decision IS NULL

-- name: wake
-- The new epoch takes the run from a runner that has it.
UPDATE rflow.runs SET status = 'pending', runner = NULL, epoch = epoch + 1, wake_at = now() WHERE key = %s
