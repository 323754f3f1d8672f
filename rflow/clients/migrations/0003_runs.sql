-- The journal. Numbers in its JSON are exact.
CREATE TABLE rflow.runs (
    key text COLLATE "C" PRIMARY KEY,
    sequence bigint GENERATED ALWAYS AS IDENTITY,
    workflow text NOT NULL,
    version text NOT NULL, -- in rflow.definitions
    handler text NOT NULL,
    parent text COLLATE "C",
    status text NOT NULL DEFAULT 'pending'
        CHECK (status IN ('pending', 'running', 'waiting', 'succeeded', 'failed', 'orphaned')),
    paused boolean NOT NULL DEFAULT false, -- a reorg has put one of its events in doubt
    trigger jsonb NOT NULL,
    context jsonb NOT NULL,
    steps jsonb NOT NULL DEFAULT '[]',
    error text,
    epoch bigint NOT NULL DEFAULT 0,
    wake_at timestamptz DEFAULT now(),
    created_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);
CREATE INDEX runs_in_order ON rflow.runs (sequence);

-- Matches of `wait_for` steps that have reached their depth.
CREATE TABLE rflow.awaited_events (
    watch text NOT NULL,
    event_id text NOT NULL,
    sequence bigint GENERATED ALWAYS AS IDENTITY,
    network text NOT NULL,
    block_number bigint NOT NULL,
    block_timestamp bigint NOT NULL,
    event jsonb NOT NULL,
    error text,
    taken_by text,
    PRIMARY KEY (watch, event_id)
);

-- The block through which awaited_events is complete.
CREATE TABLE rflow.awaited_clocks (
    watch text NOT NULL,
    network text NOT NULL,
    block_number bigint NOT NULL,
    block_timestamp bigint NOT NULL,
    finished boolean NOT NULL,
    PRIMARY KEY (watch, network)
);
