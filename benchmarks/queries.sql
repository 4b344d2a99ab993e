-- name: copy_rows
-- Far quicker than projecting a million orders. The table's own trigger indexes the words.
INSERT INTO {table} (key, customer_id, customer_name, product, total, placed_at, status,
                     payment_status, shipment_status, _words)
SELECT 'x' || $1 || key, copied_id, replace(customer_name, customer_id, copied_id), product, total,
       placed_at, status, payment_status, shipment_status,
       array_replace(_words, customer_id, copied_id)
FROM {table}, concat('x', $1::text, customer_id) AS copied_id
WHERE key < 'x';

-- name: count
SELECT count(*) FROM orderloom_views.history;

-- name: sample
SELECT customer_id, product FROM orderloom_views.history ORDER BY hashtext(key) LIMIT 1000;
