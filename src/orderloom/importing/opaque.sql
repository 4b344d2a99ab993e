-- name: link
INSERT INTO orderloom.email_links SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING;

-- name: linked
SELECT ARRAY(SELECT person FROM orderloom.email_links WHERE opaque_id = $1);

-- name: addresses
SELECT ARRAY(SELECT opaque_id FROM orderloom.email_links WHERE person = ANY ($1::text[]));

-- name: unlink
DELETE FROM orderloom.email_links WHERE person = ANY ($1::text[]);
