-- name: everything
-- For a step that reads `state` as a whole.
SELECT key, value FROM rflow.state

-- name: named
-- The values of these keys, each with its key's place in the list. The keys come as JSON, as they do to `write`.
SELECT place, value FROM jsonb_array_elements_text(%s) WITH ORDINALITY AS wanted (key, place),
    LATERAL (SELECT value FROM rflow.state WHERE state.key = wanted.key COLLATE "C" LIMIT 1) AS found

-- name: lock
-- Makes reading and writing one act, so that a counter loses no update.
SELECT pg_advisory_xact_lock(hashtextextended('rflow.state', 0))

-- name: write
-- The key comes as JSON, which has been cleared of the NULs that text cannot hold.
INSERT INTO rflow.state (key, value, run_key) VALUES (%(key)s #>> '{}', %(value)s, %(run_key)s)
ON CONFLICT (key) DO UPDATE SET value = excluded.value, run_key = excluded.run_key, updated_at = now()
