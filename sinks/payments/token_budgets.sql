-- name: spent
-- What a sender has paid in some tokens within the window, or may still pay.
SELECT coalesce(sum(token_amount), 0) FROM rflow.payments
WHERE chain_id = %(chain_id)s AND sender = %(sender)s AND recipient = ANY(%(tokens)s::text[])
    AND (state <> 'settled' OR inclusion ->> 'outcome' = 'paid' AND (%(window_seconds)s::float8 IS NULL
        OR waiting_since > now() - make_interval(secs => %(window_seconds)s::float8)))

-- name: wait
-- Notes what a held run is waiting to pay.
INSERT INTO rflow.budget_waits (run_key, signer, network, chain_id, sender, token, amount)
VALUES (%s, %s, %s, %s, %s, %s, %s)
ON CONFLICT (run_key) DO UPDATE
SET (signer, network, chain_id, sender, token, amount) =
    (excluded.signer, excluded.network, excluded.chain_id, excluded.sender, excluded.token, excluded.amount)

-- name: waits
-- The held payments by budget, each budget's oldest run first.
SELECT signer, network, token, chain_id, sender, run_key, amount, run.finished_at IS NOT NULL
FROM rflow.budget_waits JOIN rflow.runs AS run ON run.key = run_key
ORDER BY 1, 2, 3, 4, 5, run.sequence

-- name: forget
-- For runs whose holds are being lifted.
DELETE FROM rflow.budget_waits WHERE run_key = ANY(%s::text[]) RETURNING run_key
