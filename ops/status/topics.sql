-- name: checkpoints
-- Each topic's checkpoint, and for how long it has stood still.
SELECT topic, next_offset, extract(epoch FROM now() - moved_at)::float8 FROM rflow.checkpoints;
