-- name: configure
-- Settings that rflow relies on, whatever the server's defaults.
SELECT set_config('idle_in_transaction_session_timeout', %(idle)s, false),
       set_config('TimeZone', 'UTC', false),
       set_config('jit', 'off', false)

-- name: lock_migrations
-- Lets one process migrate at a time.
SELECT pg_advisory_xact_lock(hashtextextended('rflow.migrations', 0))

-- name: has_migrations
-- Asked first, since even CREATE IF NOT EXISTS needs rights that a reader may lack.
SELECT EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('rflow', 'migrations'))

-- name: create_migrations
-- The first thing in an empty database.
CREATE SCHEMA IF NOT EXISTS rflow;
CREATE TABLE rflow.migrations (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())

-- name: applied_migrations
-- What has been applied.
SELECT name FROM rflow.migrations

-- name: record_migration
-- Notes one as applied.
INSERT INTO rflow.migrations (name) VALUES (%(name)s)

-- name: claim_database
-- The project that owns this database, which is the first to ask.
WITH first AS (INSERT INTO rflow.project (name) VALUES (%(name)s) ON CONFLICT DO NOTHING RETURNING name)
SELECT name FROM first UNION ALL SELECT name FROM rflow.project
