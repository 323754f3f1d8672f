-- The items of a step that has `for_each`, as they were when the step began.
-- The item in progress also has an entry in rflow.runs.steps, which moves here when it ends.
CREATE TABLE rflow.run_items (
    run_key text COLLATE "C" NOT NULL REFERENCES rflow.runs ON DELETE CASCADE,
    step text COLLATE "C" NOT NULL,
    index integer NOT NULL,
    item jsonb NOT NULL, -- with its secrets masked
    sealed_item jsonb,
    entry jsonb, -- null until the item has ended
    PRIMARY KEY (run_key, step, index)
);
CREATE INDEX run_items_left ON rflow.run_items (run_key, step, index) WHERE entry IS NULL;

-- Whether a payment's step is an item that has ended. The label of an item is STEP#INDEX.
CREATE FUNCTION rflow.item_has_ended(key text, label text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM rflow.run_items
        WHERE run_key = key COLLATE "C" AND step = split_part(label, '#', 1) COLLATE "C"
            AND index = nullif(split_part(label, '#', 2), '')::integer AND entry IS NOT NULL
    )
$$;

-- Each time that an `approval` step has asked, and the answer.
CREATE TABLE rflow.approvals (
    run_key text COLLATE "C" NOT NULL REFERENCES rflow.runs ON DELETE CASCADE,
    step text NOT NULL,
    asked_at timestamptz NOT NULL, -- the `started_at` of the step's journal entry, so a retried run asks anew
    run_id text NOT NULL, -- a short form of the run's key
    message text NOT NULL,
    expires_at timestamptz NOT NULL,
    announced boolean NOT NULL DEFAULT false, -- its channels have the message
    decision text CHECK (decision IN ('approved', 'rejected', 'timed out')),
    decided_by text,
    decided_at timestamptz,
    reason text,
    PRIMARY KEY (run_key, step, asked_at)
);
CREATE INDEX approvals_by_id ON rflow.approvals (run_id);
CREATE INDEX approvals_undecided ON rflow.approvals (expires_at) WHERE decision IS NULL;

-- The requests that can be answered now. Only a run's first may be answered without naming its step.
CREATE VIEW rflow.awaiting_approval AS
SELECT run_key, run_id, run.workflow, step, message, asked_at, expires_at,
    EXISTS (SELECT FROM rflow.approvals WHERE run_key = run.key AND asked_at < request.asked_at) AS needs_step
FROM rflow.approvals AS request JOIN rflow.runs AS run ON run.key = run_key
WHERE decision IS NULL AND expires_at > now() AND run.finished_at IS NULL
    AND run.steps -> -1 ->> 'id' = step AND run.steps -> -1 ->> 'status' = 'waiting'
    AND (run.steps -> -1 ->> 'started_at')::timestamptz = asked_at;

ALTER TABLE rflow.state ADD COLUMN expires_at timestamptz;
CREATE INDEX state_by_expiry ON rflow.state (expires_at) WHERE expires_at IS NOT NULL;
