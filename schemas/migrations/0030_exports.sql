-- How far each export has come on each network. It is written after the topic or the files, and so may trail them.
CREATE TABLE rflow.exports (
    name text NOT NULL,
    network text NOT NULL,
    destination text NOT NULL, -- an export that is given another one starts afresh there
    epoch bigint NOT NULL DEFAULT 1, -- raised by each worker that takes the export over
    checkpoint jsonb NOT NULL DEFAULT '{}',
    stopped text, -- what a deep reorg has made wrong, until `rflow rewind --export` mends it
    stopped_at timestamptz,
    redo_from bigint, -- set by `rflow rewind --export`, and cleared once a worker has gone back
    moved_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, network, destination)
);
