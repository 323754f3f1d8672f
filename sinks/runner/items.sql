-- name: count
-- How many items the step began with.
SELECT count(*) FROM rflow.run_items WHERE run_key = %(run_key)s AND step = %(step)s

-- name: store
-- Items that have not begun.
INSERT INTO rflow.run_items (run_key, step, index, item, sealed_item)
SELECT %(run_key)s, %(step)s, index, coalesce(item, 'null'), sealed_item
FROM jsonb_to_recordset(%(items)s) AS listed (index integer, item jsonb, sealed_item jsonb)

-- name: left
-- The next items that have not ended.
SELECT index, item, sealed_item FROM rflow.run_items
WHERE run_key = %(run_key)s AND step = %(step)s AND index >= %(first)s AND entry IS NULL
ORDER BY index LIMIT %(limit)s

-- name: output_bytes
-- The size of the items' outputs as JSON.
SELECT coalesce(sum(octet_length(entry ->> 'output')), 0) FROM rflow.run_items
WHERE run_key = %(run_key)s AND step = %(step)s

-- name: ended
-- The journal entries of the items that have ended, without some of their fields.
SELECT entry - %(without)s::text[] FROM rflow.run_items
WHERE run_key = %(run_key)s AND step = %(step)s AND entry IS NOT NULL ORDER BY index
