-- name: now
-- The database's clock, which stamps what the indexer writes.
SELECT now();

-- name: backlog
-- Which queues hold work. One statement sees one moment, so nothing slips from one queue to another unseen.
SELECT
    EXISTS (SELECT FROM rflow.lanes WHERE owner = ANY(%(networks)s)) AS lanes,
    EXISTS (SELECT FROM rflow.findings WHERE network = ANY(%(networks)s)) AS findings,
    EXISTS (SELECT FROM rflow.outbox) AS outbox,
    EXISTS (
        SELECT FROM rflow.runs
        WHERE status IN ('pending', 'running', 'waiting') AND workflow <> ALL(%(elsewhere)s::text[])
    ) AS runs;
