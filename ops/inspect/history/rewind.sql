-- name: extent
-- The first block that any subscription wants, and the last that the sink has read.
SELECT (SELECT min(block_number) FROM rflow.starts WHERE network = %(network)s),
       (SELECT block_number FROM rflow.clocks WHERE owner = %(network)s)

-- name: move
-- Only ever backwards.
UPDATE rflow.checkpoints SET epoch = epoch + 1, next_offset = least(next_offset, %(offset)s)
WHERE (consumer, topic) = (%(group)s, %(topic)s)
RETURNING topic, next_offset

-- name: fence
-- Waits for the sink's open transaction, and makes its next one fail.
UPDATE rflow.checkpoints SET epoch = epoch + 1 WHERE consumer = %(group)s

-- name: send_back
-- Each subscription remembers how far it had decided.
UPDATE rflow.cursors AS watch
SET value = watch.value || jsonb_build_object(
    'next_block', least(%(block)s, coalesce(watch.next_block, clock.block_number + 1)),
    'decided', greatest((watch.value ->> 'decided')::bigint, coalesce(watch.next_block - 1, clock.block_number)),
    'live_from', null,
    'finished', false
)
FROM rflow.clocks AS clock WHERE watch.owner = %(network)s AND clock.owner = %(network)s

-- name: export_checkpoint
-- Locks an export's row until the rewind is stored.
SELECT checkpoint FROM rflow.exports
WHERE (name, network, destination) = (%(name)s, %(network)s, %(destination)s) FOR UPDATE

-- name: redo_export
-- Of two rewinds that no worker has done yet, the lower counts.
UPDATE rflow.exports SET epoch = epoch + 1, redo_from = least(redo_from, %(block)s), moved_at = now()
WHERE (name, network, destination) = (%(name)s, %(network)s, %(destination)s)
