-- The amount of an ERC-20 `transfer`, `approve` or `transferFrom`, which is the call's last word. Null for any other call.
CREATE FUNCTION rflow.token_amount(data bytea) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
    SELECT round(sum(get_byte(data, length(data) - 1 - place) * 256::numeric ^ place))
    FROM generate_series(0, 31) AS place
    WHERE (substr(data, 1, 4), length(data)) IN (('\xa9059cbb'::bytea, 68), ('\x095ea7b3', 68), ('\x23b872dd', 100))
$$;
ALTER TABLE rflow.payments ADD COLUMN token_amount numeric(78, 0) GENERATED ALWAYS AS (rflow.token_amount(data)) STORED;

-- The payments that are held until a token's budget has room for them.
CREATE TABLE rflow.budget_waits (
    run_key text COLLATE "C" PRIMARY KEY REFERENCES rflow.runs ON DELETE CASCADE,
    signer text NOT NULL,
    network text NOT NULL,
    chain_id bigint NOT NULL,
    sender text NOT NULL,
    token text NOT NULL,
    amount numeric(78, 0) NOT NULL
);
