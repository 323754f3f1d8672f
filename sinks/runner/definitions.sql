-- name: definition
-- A workflow as it was written.
SELECT definition FROM rflow.definitions WHERE version = %s
