-- What tokens have said of themselves, for `token_amount`. A symbol is a stranger's text.
CREATE TABLE rflow.tokens (
    chain_id bigint NOT NULL,
    address text NOT NULL,
    symbol text,
    decimals smallint NOT NULL,
    read_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (chain_id, address)
);
