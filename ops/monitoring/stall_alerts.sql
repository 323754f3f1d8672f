-- name: note_tag
-- Remembers when the finality tag moved, and where the head was then.
INSERT INTO rflow.stalls (network, tag_block, tag_head, tag_moved_at) VALUES (%(network)s, %(block)s, %(head)s, now())
ON CONFLICT (network) DO UPDATE SET tag_block = excluded.tag_block, tag_head = excluded.tag_head, tag_moved_at = now()
RETURNING network;

-- name: announce
-- Changes the state and stores its message, unless that has been done or the view is older than the last change.
WITH changed AS (
    INSERT INTO rflow.stalls (network, stalled, changed_at) VALUES (%(network)s, %(stalled)s, now())
    ON CONFLICT (network) DO UPDATE SET stalled = excluded.stalled, changed_at = now()
    WHERE stalls.stalled <> excluded.stalled AND stalls.changed_at < %(seen)s
    RETURNING network
)
INSERT INTO rflow.stall_notices (network, key, message) SELECT network, %(key)s, %(message)s FROM changed RETURNING id;

-- name: note_stalled
-- The message has been sent already.
INSERT INTO rflow.stalls (network, stalled, changed_at) VALUES (%(network)s, true, now())
ON CONFLICT (network) DO UPDATE SET stalled = true, changed_at = now()
RETURNING network;

-- name: lease_oldest
-- Only the oldest is ever leased, so a recovery cannot overtake its stall.
UPDATE rflow.stall_notices SET lease_until = now() + make_interval(secs => %(seconds)s)
WHERE id = (SELECT min(id) FROM rflow.stall_notices WHERE network = %(network)s) AND lease_until < now()
RETURNING id, key, message;

-- name: release
-- Lets anyone try again.
UPDATE rflow.stall_notices SET lease_until = '-infinity' WHERE id = %(id)s RETURNING id;

-- name: forget
-- The channel has accepted it.
DELETE FROM rflow.stall_notices WHERE id = %(id)s RETURNING id;

-- name: unsent
-- The messages still stored for these networks.
SELECT id FROM rflow.stall_notices WHERE network = ANY(%(networks)s::text[]);
