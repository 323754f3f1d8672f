-- name: everything
-- For a step that reads `state` as a whole.
SELECT key, sealed_key, value, sealed FROM rflow.state WHERE expires_at IS NULL OR expires_at > now()

-- name: named
-- The values of the keys with these digests, each with its place in the list.
-- A digest that is not of the key itself finds only a row whose key the first release masked.
SELECT place, value, sealed FROM unnest(%s::text[], %s::boolean[]) WITH ORDINALITY AS wanted (digest, own, place),
LATERAL (
    SELECT value, sealed FROM rflow.state
    WHERE state.digest = decode(wanted.digest, 'hex') AND (wanted.own OR key_was_masked)
        AND (expires_at IS NULL OR expires_at > now())
    LIMIT 1
) AS found
ORDER BY place

-- name: lock
-- Makes reading and writing one act, so that a counter loses no update.
SELECT pg_advisory_xact_lock(hashtextextended('rflow.state', 0))

-- name: write
-- The key comes as JSON, which has been cleared of the NULs that text cannot hold.
INSERT INTO rflow.state (key, digest, sealed_key, value, sealed, run_key, expires_at)
VALUES (
    %(key)s #>> '{}', decode(%(digest)s, 'hex'), %(sealed_key)s, %(value)s, %(sealed)s, %(run_key)s,
    now() + make_interval(secs => %(ttl)s::float8)
)
ON CONFLICT (digest) DO UPDATE
SET key = excluded.key, sealed_key = excluded.sealed_key, value = excluded.value, sealed = excluded.sealed,
    run_key = excluded.run_key, updated_at = now(),
    expires_at = CASE WHEN %(keeps_expiry)s AND state.expires_at > now() THEN state.expires_at ELSE excluded.expires_at END

-- name: delete_expired
-- Each write that adds an expiry clears away more than one key that has expired, so these cannot pile up.
DELETE FROM rflow.state WHERE digest = ANY(ARRAY(SELECT digest FROM rflow.state WHERE expires_at <= now() LIMIT 10))

-- name: masked_words
-- The words that the first start after the upgrade found. No row if the first release had masked no key.
UPDATE rflow.masked_words SET words = coalesce(words, %s::text[]) RETURNING words
