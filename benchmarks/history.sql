-- name: rows
SELECT key, customer_id, customer_name, product, total, placed_at, status, payment_status,
       shipment_status
FROM {table}
ORDER BY key;

-- name: newest_generation
-- `seconds` is NULL until it has caught up with the log.
SELECT 'orderloom.view_' || id || '_rows' AS table,
       extract(epoch FROM caught_up_at - created_at)::float8 AS seconds
FROM orderloom.view_generations JOIN orderloom.view_progress ON generation = id
ORDER BY id DESC
LIMIT 1;

-- name: has_caught_up
SELECT bool_and(caught_up_at IS NOT NULL AND queued_since IS NULL) FROM orderloom.view_progress;
