-- name: issue
WITH expired AS (DELETE FROM orderloom.console_tokens WHERE expires_at < now())
INSERT INTO orderloom.console_tokens (digest, kind, sealed_key, expires_at)
VALUES ($1, $2, $3, now() + $4::interval);

-- name: find_session
SELECT sealed_key FROM orderloom.console_tokens
WHERE digest = $1 AND kind = 'session' AND expires_at > now();

-- name: use_link
DELETE FROM orderloom.console_tokens WHERE digest = $1 AND kind = 'link' AND expires_at > now()
RETURNING sealed_key;

-- name: end_session
DELETE FROM orderloom.console_tokens WHERE digest = $1;
