-- name: start
-- The export's first block, once the indexer has fixed it and has begun on the network.
SELECT starts.block_number, first_epoch FROM rflow.starts JOIN rflow.networks USING (network)
WHERE (network, watch, fingerprint) = (%(network)s, %(watch)s, %(fingerprint)s)

-- name: take
-- Raises the epoch, which fences off the worker that had the export. It is a time, so no restore brings one back.
INSERT INTO rflow.exports AS old (name, network, destination, epoch)
VALUES (%(name)s, %(network)s, %(destination)s, (extract(epoch FROM now()) * 1000)::bigint)
ON CONFLICT (name, network, destination) DO UPDATE SET epoch = greatest(old.epoch + 1, excluded.epoch)
RETURNING epoch, checkpoint, redo_from

-- name: others
-- The checkpoints that exports of other names have for the same destination, the latest first.
SELECT checkpoint FROM rflow.exports
WHERE (network, destination) = (%(network)s, %(destination)s) AND name <> %(name)s ORDER BY epoch DESC

-- name: sink_offsets
-- Where the sink is in the network's topics.
SELECT topic, next_offset FROM rflow.checkpoints WHERE consumer = %(group)s

-- name: horizon
-- The sink's clock, and the reorgs after a known one. One statement, so that both are of one moment.
SELECT
    (SELECT value FROM rflow.clocks WHERE owner = %(network)s),
    (SELECT coalesce(max(branch), 0) FROM rflow.reorgs WHERE network = %(network)s),
    (
        SELECT coalesce(jsonb_agg(
            jsonb_build_array(branch, record -> 'fork_block', record -> 'orphaned', record -> 'depth') ORDER BY branch
        ), '[]')
        FROM rflow.reorgs WHERE network = %(network)s AND branch > %(known)s
    )

-- name: save
-- Stores the whole checkpoint. Like the next, it matches no row once another worker has taken over.
UPDATE rflow.exports
SET checkpoint = %(checkpoint)s, redo_from = NULL, stopped = %(stopped)s,
    stopped_at = CASE WHEN %(stopped)s::text IS NOT NULL THEN coalesce(stopped_at, now()) END,
    moved_at = CASE WHEN checkpoint -> 'events' = %(checkpoint)s -> 'events' THEN moved_at ELSE now() END
WHERE (name, network, destination, epoch) = (%(name)s, %(network)s, %(destination)s, %(epoch)s)

-- name: amend
-- Changes some fields of the stored checkpoint, and may note that the export is keeping up.
UPDATE rflow.exports
SET checkpoint = checkpoint || %(fields)s, moved_at = CASE WHEN %(moving)s THEN now() ELSE moved_at END
WHERE (name, network, destination, epoch) = (%(name)s, %(network)s, %(destination)s, %(epoch)s)
