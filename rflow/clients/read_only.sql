-- name: forbid_writes
-- The real guard: it also stops a function that writes, which no parser can see.
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY

-- name: configure
-- Also takes the snapshot, after which the transaction can no longer be made writable.
SELECT set_config('statement_timeout', %(timeout)s, true), set_config('search_path', %(search_path)s, true)

-- name: release_locks
-- A rollback undoes settings, but not a session's advisory locks.
SELECT pg_advisory_unlock_all()

-- name: wait_for_reader
-- The server has sent its last row long before a slow reader has taken it.
SELECT set_config('idle_in_transaction_session_timeout', '0', true)
