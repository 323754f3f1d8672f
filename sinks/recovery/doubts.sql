-- name: reasons
-- Why a step that has no payment may have paid all the same, by restore, unless that has been put to a person already.
WITH run AS (SELECT key, workflow, created_at FROM rflow.runs WHERE key = %(run_key)s)
SELECT restore_id, evidence FROM (
    SELECT restore_id, format('the step signed %%s, whose nonce the database has since used again', tx_hash) AS evidence
    FROM rflow.forgotten_payments WHERE run_key = %(run_key)s AND step = %(step)s AND NOT put_back
    UNION ALL
    SELECT restore_id, format(
        '%%s of the nonces %%s to %%s of %%s went to transactions that neither the database nor Kafka has',
        count, first_nonce, next_nonce - 1, sender
    )
    FROM rflow.unexplained_nonces
    WHERE chain_id = %(chain_id)s AND sender = %(sender)s AND count > 0 AND to_timestamp(%(triggered_at)s) <= doubt_until
    UNION ALL
    -- A poll that has forgotten that it fired does so again, under a new key.
    SELECT restore.id, 'its trigger may have fired already: ' || lost.evidence
    FROM run, rflow.restores AS restore, LATERAL (
        SELECT format('the forgotten run %%s paid by %%s', run_key, tx_hash) AS evidence
        FROM rflow.forgotten_payments
        WHERE restore_id = restore.id AND step = %(step)s
            AND starts_with(run_key, split_part(run.key, ':', 1) || ':' || run.workflow || ':')
            AND NOT EXISTS (SELECT FROM rflow.runs WHERE key = run_key)
        UNION ALL
        SELECT format('%%s has used nonces that neither the database nor Kafka has', sender)
        FROM rflow.unexplained_nonces
        WHERE (restore_id, chain_id, sender) = (restore.id, %(chain_id)s, %(sender)s) AND count > 0
        LIMIT 1
    ) AS lost
    WHERE split_part(run.key, ':', 1) IN ('query', 'read') AND NOT EXISTS (
        SELECT FROM rflow.doubtful_payments
        WHERE restore_id = restore.id AND step = %(step)s
            AND starts_with(run_key, split_part(run.key, ':', 1) || ':' || run.workflow || ':')
    )
) AS reason
WHERE NOT EXISTS (SELECT FROM rflow.payments WHERE run_key = %(run_key)s AND step = %(step)s AND NOT released)
    AND NOT EXISTS (
        SELECT FROM rflow.doubtful_payments
        WHERE (run_key, step) = (%(run_key)s, %(step)s) AND restore_id >= reason.restore_id
    )
ORDER BY restore_id DESC LIMIT 1

-- name: add
-- Puts a payment to a person.
INSERT INTO rflow.doubtful_payments (restore_id, run_key, step, network, sender, recipient, value, data, evidence)
VALUES (%(restore)s, %(run_key)s, %(step)s, %(network)s, %(sender)s, %(to)s, %(value)s, %(data)s, %(evidence)s)
ON CONFLICT DO NOTHING

-- name: undecided
-- The doubtful payments of runs that have not ended, oldest run first.
SELECT DISTINCT ON (run.sequence)
    doubt.run_key, doubt.step, doubt.network, doubt.sender, doubt.recipient, doubt.value::text,
    '0x' || encode(doubt.data, 'hex') AS data, doubt.evidence
FROM rflow.doubtful_payments AS doubt JOIN rflow.runs AS run ON run.key = doubt.run_key
WHERE doubt.decision IS NULL AND run.finished_at IS NULL
ORDER BY run.sequence, doubt.restore_id DESC

-- name: decide
-- Records the decision on a run's doubtful payment.
UPDATE rflow.doubtful_payments SET decision = %(decision)s WHERE run_key = %(run_key)s AND decision IS NULL
RETURNING step, sender

-- name: end_step
-- Ends the waiting step as paid. The new epoch takes the run from a runner that has it.
UPDATE rflow.runs
SET steps = (
        SELECT jsonb_agg(
            CASE WHEN entry ->> 'id' = %(step)s
                THEN entry || jsonb_build_object('status', 'succeeded', 'error', null, 'output', %(output)s, 'finished_at', now())
                ELSE entry
            END ORDER BY place
        )
        FROM jsonb_array_elements(steps) WITH ORDINALITY AS listed (entry, place)
    ),
    status = 'pending', runner = NULL, epoch = epoch + 1, wake_at = now()
WHERE key = %(run_key)s AND finished_at IS NULL
    AND steps @> jsonb_build_array(jsonb_build_object('id', %(step)s::text, 'status', 'waiting'))
RETURNING true

-- name: forgotten_steps
-- The steps of a run whose payments, or those of their items, a restore lost.
SELECT DISTINCT split_part(step, '#', 1) FROM rflow.forgotten_payments WHERE run_key = %s

-- name: next_item
-- The first payment that came back from the payments topic for a step's items from an index on.
SELECT index, payment.recipient, data, payment.value
FROM rflow.forgotten_payments AS lost JOIN rflow.payments AS payment USING (chain_id, sender, nonce),
    LATERAL (SELECT nullif(split_part(lost.step, '#', 2), '')::integer AS index) AS item
WHERE lost.run_key = %s AND split_part(lost.step, '#', 1) = %s AND index >= %s AND put_back AND NOT released
ORDER BY index LIMIT 1
