-- name: exports
-- Every export's row, those of earlier destinations included.
SELECT name, network, destination, checkpoint, stopped, stopped_at, redo_from, moved_at FROM rflow.exports
