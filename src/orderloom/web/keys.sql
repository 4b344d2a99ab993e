-- name: identify
SELECT id, name, role, allow, publish, created_at, revoked_at FROM orderloom.api_keys
WHERE digest = $1 AND revoked_at IS NULL;

-- name: create
INSERT INTO orderloom.api_keys (id, name, role, digest, allow) VALUES ($1, $2, $3, $4, $5)
RETURNING id, name, role, allow, publish, created_at, revoked_at;

-- name: create_first
-- The fixed id lets only one of several servers that start at once make it.
INSERT INTO orderloom.api_keys (id, name, role, digest)
SELECT 'first', 'operator', 'operator', $1
WHERE NOT EXISTS (SELECT FROM orderloom.api_keys WHERE role = 'operator')
ON CONFLICT DO NOTHING
RETURNING true;

-- name: list
SELECT id, name, role, allow, publish, created_at, revoked_at FROM orderloom.api_keys ORDER BY created_at;

-- name: revoke
UPDATE orderloom.api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1
RETURNING id, name, role, allow, publish, created_at, revoked_at;
