-- name: everything
-- For a step that computes its key.
SELECT key, value FROM rflow.state

-- name: named
-- For a step that names its keys.
SELECT key, value FROM rflow.state WHERE key = ANY(%s)

-- name: lock
-- Makes reading and writing one act, so that a counter loses no update.
SELECT pg_advisory_xact_lock(hashtextextended('rflow.state', 0))

-- name: write
-- The key comes as JSON, which has been cleared of the NULs that text cannot hold.
INSERT INTO rflow.state (key, value, run_key) VALUES (%(key)s #>> '{}', %(value)s, %(run_key)s)
ON CONFLICT (key) DO UPDATE SET value = excluded.value, run_key = excluded.run_key, updated_at = now()
