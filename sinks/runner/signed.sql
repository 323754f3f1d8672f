-- name: await_signing
-- Waits for a payment that is being stored, whose commit may outlive the attempt that timed out on it.
SELECT FROM rflow.runs WHERE key = %s FOR NO KEY UPDATE

-- name: signed_steps
-- The steps of a run whose payments have not been given up.
SELECT step FROM rflow.payments WHERE run_key = %s AND NOT released AND NOT rflow.item_has_ended(run_key, step)

-- name: has_signed
-- The same for one step or item, ended or not.
SELECT step FROM rflow.payments WHERE run_key = %s AND step = %s AND NOT released
