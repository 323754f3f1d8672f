-- name: ask
-- Asks for blocks that the sink has read. Any that it still lacks will come with its own backfill range.
INSERT INTO rflow.lanes (owner, key, value)
SELECT owner, %(key)s, jsonb_build_object('sources', %(sources)s, 'from_block', %(first)s::bigint, 'to_block', last)
FROM rflow.cursors, least(%(last)s::bigint, next_block - 1) AS last
WHERE (owner, key, fingerprint) = (%(network)s, %(watch)s, %(fingerprint)s) AND last >= %(first)s

-- name: shorten
-- Moves the range's start, so that an indexer that restarts does not begin it again. Matches no row if it is gone.
UPDATE rflow.lanes SET value = value || jsonb_build_object('from_block', %(first)s::bigint)
WHERE (owner, key) = (%(network)s, %(key)s) AND (value ->> 'to_block')::bigint >= %(first)s

-- name: withdraw
-- Removes the export's backfill ranges.
DELETE FROM rflow.lanes WHERE owner = %(network)s AND starts_with(key, %(prefix)s)
