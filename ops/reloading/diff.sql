-- name: heads
-- The last head that rflow saw on each network.
SELECT network, head FROM rflow.networks WHERE head IS NOT NULL

-- name: cursors
-- Every cursor, those of removed workflows included. One that is in step stores no block of its own.
SELECT owner, key, value -> 'sources', (value ->> 'start')::bigint, coalesce(
    (value ->> 'next_block')::bigint, (SELECT min(block_number) + 1 FROM rflow.clocks WHERE owner = cursor.owner), 0
)
FROM rflow.cursors AS cursor

-- name: unfinished
-- How many runs each workflow has yet to finish.
SELECT workflow, count(*) FROM rflow.runs WHERE finished_at IS NULL GROUP BY workflow

-- name: exported
-- The events that have been written to a destination, under any export's name.
SELECT network, key, value ->> 'identity' FROM rflow.exports, jsonb_each(checkpoint -> 'events')
WHERE destination = %(destination)s
