-- name: issue
WITH expired AS (DELETE FROM orderloom.console_tokens WHERE expires_at < now())
INSERT INTO orderloom.console_tokens (digest, kind, sealed_key, person, expires_at)
VALUES ($1, $2, $3, $4, now() + $5::interval);

-- name: find_session
SELECT sealed_key, person FROM orderloom.console_tokens
WHERE digest = $1 AND kind = 'session' AND expires_at > now();

-- name: use_link
DELETE FROM orderloom.console_tokens WHERE digest = $1 AND kind = 'link' AND expires_at > now()
RETURNING sealed_key, person;

-- name: end_session
DELETE FROM orderloom.console_tokens WHERE digest = $1;
