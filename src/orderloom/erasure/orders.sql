-- name: candidates
SELECT number AS place, id, flow, details::text
FROM orderloom.orders JOIN orderloom.order_details ON order_number = number
WHERE order_number > $1 AND flow = ANY ($3::text[]) AND (id ~* $4 OR details::text ~* $4)
ORDER BY order_number
LIMIT $2;

-- name: lock_ended
SELECT number, id, flow, details::text
FROM orderloom.orders JOIN orderloom.order_details ON order_number = number
WHERE id = ANY ($1::text[]) AND status IN ('COMPLETE', 'FAILED')
ORDER BY number
FOR UPDATE OF order_details;

-- name: others
SELECT ARRAY(
    SELECT id FROM orderloom.orders WHERE id = ANY ($1::text[]) AND id <> ALL ($2::text[]) ORDER BY id
);

-- name: scrub
-- Nothing says which parts of a result, a signal or an error's text are personal, so all of it goes.
-- So does the fingerprint of blanked details, which would confirm a guess at what they held.
WITH details AS (
    UPDATE orderloom.order_details SET details = blanked.details::json, fingerprint = ''
    FROM unnest($2::bigint[], $3::text[]) AS blanked (number, details)
    WHERE order_number = blanked.number
), signals AS (
    UPDATE orderloom.signals SET body = 'null' WHERE order_number = ANY ($1::bigint[])
), audit AS (
    UPDATE orderloom.audit SET message = NULL WHERE order_number = ANY ($1) AND message IS NOT NULL
)
UPDATE orderloom.orders
SET results = '{}', progress = (progress::jsonb #- '{failure,message}')::json
WHERE status IN ('COMPLETE', 'FAILED') AND number = ANY ($1);
