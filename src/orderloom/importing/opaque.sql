-- name: secret
SELECT secret FROM orderloom.id_secret;

-- name: make_secret
INSERT INTO orderloom.id_secret (secret) VALUES ($1) ON CONFLICT DO NOTHING;
