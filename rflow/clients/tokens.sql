-- name: named
-- The stored facts of some tokens.
SELECT chain_id, address, symbol, decimals
FROM rflow.tokens JOIN unnest(%s::bigint[], %s::text[]) AS wanted (chain_id, address) USING (chain_id, address)

-- name: first
-- For a replay, which cannot tell in advance which it will need.
SELECT chain_id, address, symbol, decimals FROM rflow.tokens ORDER BY read_at LIMIT %s

-- name: store
-- The first reading stands, so a token cannot change what its earlier amounts meant.
INSERT INTO rflow.tokens (chain_id, address, symbol, decimals) VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING
