-- name: list
-- The newest of each status, merged, so that one index serves every filter. The details stay in
-- the database: fifty large ones would be megabytes at each refresh.
SELECT id, number, flow, progress, created_at, updated_at, (
    SELECT json_object_agg(key, left(value #>> '{}', 60)) FROM (
        SELECT key, value FROM orderloom.order_details, json_each(details)
        WHERE order_number = number AND json_typeof(value) IN ('string', 'number')
        LIMIT 2
    ) AS first_fields
) AS summary
FROM (
    SELECT newest.* FROM unnest($1::text[]) AS wanted (status), LATERAL (
        SELECT id, number, flow, progress, created_at, updated_at FROM orderloom.orders
        WHERE orders.status = wanted.status AND number < $2
          AND (NOT $4 OR attention IS NOT NULL)
          AND ($5::text IS NULL OR flow = $5)
          AND ($6::text IS NULL OR current_step = $6)
          AND ($7::text[] IS NULL OR id = ANY ($7))
        ORDER BY number DESC LIMIT $3
    ) AS newest
    ORDER BY number DESC LIMIT $3
) AS page
ORDER BY number DESC;

-- name: ids_like
-- A range, because under most collations the primary key cannot serve LIKE.
SELECT id FROM (SELECT id FROM orderloom.orders WHERE id >= $1 ORDER BY id LIMIT $2) AS following
WHERE starts_with(id, $1)
UNION
SELECT id FROM orderloom.orders WHERE flow = ANY ($3) AND idempotency_key = $1;
