-- name: activity
-- What these runs are doing now. The journal is read only for those that have not ended.
SELECT run.key, run.status, run.paused, run.handler, run.error, run.finished_at,
    coalesce(run.trigger ->> 'phase', parent.trigger ->> 'phase') AS phase,
    run.context -> 'reorg' AS reorg,
    CASE WHEN run.status = 'waiting' THEN run.wake_at END AS wake_at,
    CASE WHEN run.finished_at IS NULL THEN
        jsonb_path_query_array(run.steps, '$[*] ? (@.status == "waiting")') -> -1
    END AS step,
    (SELECT jsonb_build_object('run_id', run_id, 'step', step, 'needs_step', needs_step, 'message', message)
     FROM rflow.awaiting_approval WHERE run_key = run.key) AS awaiting,
    (SELECT jsonb_agg(to_jsonb(request) - ARRAY['run_key', 'announced'] ORDER BY asked_at)
     FROM rflow.approvals AS request WHERE run_key = run.key) AS approvals,
    EXISTS (
        SELECT FROM rflow.pauses WHERE scope = 'workflow' AND target = run.workflow AND resumed_at IS NULL
    ) AS workflow_paused,
    CASE WHEN run.finished_at IS NULL THEN (
        SELECT string_agg(reason, '; ' ORDER BY scope, cause)
        FROM rflow.holds_on(run.key, held.workflow, held.signer) WHERE held.run_key IS NOT NULL OR scope = 'run'
    ) END AS held
FROM rflow.runs AS run
LEFT JOIN rflow.runs AS parent ON parent.key = run.parent
LEFT JOIN rflow.held_runs AS held ON held.run_key = run.key
WHERE run.key = ANY(%(keys)s::text[]);

-- name: payments
-- The payments of these runs that may have paid. There is at most one for a step.
SELECT run_key, step, chain_id, signer, recipient, data, value,
    coalesce(inclusion ->> 'tx_hash', attempts -> -1 ->> 'tx_hash') AS tx_hash
FROM rflow.payments WHERE run_key = ANY(%(keys)s::text[]) AND NOT released;

-- name: senders
-- The runs that signed a transaction with this hash, whether or not it was the attempt that was mined.
SELECT run_key, run.workflow, step, chain_id, state, inclusion, coalesce((attempt ->> 'cancels')::boolean, false) AS cancels
FROM rflow.payments JOIN rflow.runs AS run ON run.key = run_key, jsonb_array_elements(attempts) AS attempt
WHERE rflow.hash_starts(attempts) @> ARRAY[left(%(like)s::text, 6)] AND attempt ->> 'tx_hash' LIKE %(like)s;
