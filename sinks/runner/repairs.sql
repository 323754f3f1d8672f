-- name: lock_unfinished
-- The runs to cancel, locked in the order of their keys, as every other writer of several runs does.
SELECT key, workflow FROM rflow.runs
WHERE finished_at IS NULL AND status = coalesce(%(status)s::text, status)
    AND (%(key)s::text IS NULL OR key = %(key)s) AND (%(workflow)s::text IS NULL OR workflow = %(workflow)s)
    AND (%(since)s::timestamptz IS NULL OR created_at >= %(since)s)
ORDER BY key FOR NO KEY UPDATE

-- name: lock_failed
-- The runs to retry. A cancelled one must be asked for, by its key or by the status `cancelled`.
SELECT key FROM rflow.runs
WHERE status = 'failed' AND finished_at IS NOT NULL
    AND (%(key)s::text IS NULL OR key = %(key)s) AND (%(workflow)s::text IS NULL OR workflow = %(workflow)s)
    AND (%(since)s::timestamptz IS NULL OR finished_at >= %(since)s)
    AND (%(key)s::text IS NOT NULL
        OR (error IS NOT DISTINCT FROM 'cancelled') = (%(status)s::text IS NOT DISTINCT FROM 'cancelled'))
ORDER BY key FOR NO KEY UPDATE

-- name: alike
-- Groups the runs that can be judged and moved together.
SELECT workflow, version, handler, unmatched, step_names, runner IS NOT NULL AS in_flight,
    (SELECT coalesce(jsonb_object_agg(entry ->> 'id', entry -> 'kind'), '{}') FROM jsonb_array_elements(steps) AS entry
     WHERE entry ->> 'status' IN ('succeeded', 'skipped') OR entry @> '{"status": "failed", "continue_on_error": true}'
    ) AS finished,
    ARRAY(
        SELECT split_part(step, '#', 1) FROM rflow.payments WHERE run_key = run.key AND NOT released
        UNION SELECT split_part(step, '#', 1) FROM rflow.forgotten_payments WHERE run_key = run.key
        UNION SELECT split_part(step, '#', 1) FROM rflow.doubtful_payments WHERE run_key = run.key
        ORDER BY 1
    ) AS paying,
    ARRAY(SELECT DISTINCT step FROM rflow.run_items WHERE run_key = run.key ORDER BY 1) AS repeating,
    ARRAY(
        SELECT split_part(step, '#', 1) FROM rflow.approvals WHERE run_key = run.key
        GROUP BY step HAVING NOT bool_or(decision IS NOT DISTINCT FROM 'approved') ORDER BY 1
    ) AS unapproved,
    array_agg(key ORDER BY sequence) AS keys
FROM rflow.runs AS run WHERE key = ANY(%(keys)s::text[])
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 ORDER BY min(sequence)

-- name: move
-- Changes the runs' definition, and keeps their finished steps under today's labels.
WITH defined AS (
    INSERT INTO rflow.definitions (version, workflow, definition) VALUES (%(version)s, %(workflow)s, %(definition)s)
    ON CONFLICT DO NOTHING
)
UPDATE rflow.runs
SET version = %(version)s,
    step_names = %(step_names)s,
    may_pay_past = may_pay_past AND %(same_payments)s,
    steps = (
        SELECT coalesce(jsonb_agg(entry || jsonb_build_object('id', label.value) ORDER BY place), '[]')
        FROM jsonb_array_elements(steps) WITH ORDINALITY AS journal (entry, place)
        JOIN jsonb_each(%(labels)s) AS label ON label.key = entry ->> 'id'
    )
WHERE key = ANY(%(keys)s::text[])
