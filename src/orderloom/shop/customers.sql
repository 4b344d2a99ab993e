-- name: save
INSERT INTO shop.customers AS old (id, name, address, email, blocked)
VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (id) DO UPDATE
SET name = $2, address = $3, email = $4, blocked = $5, version = old.version + 1
RETURNING version

-- name: find
SELECT name, address, email, blocked,
       (SELECT count(*) FROM shop.customer_orders WHERE customer_id = $1) AS orders
FROM shop.customers
WHERE id = $1

-- name: with_email
SELECT id FROM shop.customers WHERE lower($1) IN (lower(id), lower(trim(email)))

-- name: admit_order
INSERT INTO shop.customer_orders (customer_id, order_id)
SELECT $1, $2
WHERE NOT EXISTS (SELECT FROM shop.customers WHERE id = $1 AND blocked)
RETURNING true

-- name: withdraw_order
DELETE FROM shop.customer_orders WHERE customer_id = $1 AND order_id = $2

-- name: export
SELECT id, version,
       jsonb_build_object('name', name, 'address', address, 'email', email, 'blocked', blocked)
FROM shop.customers
WHERE $1::text[] IS NULL OR id = ANY($1)
ORDER BY CASE WHEN $2::bigint IS NOT NULL THEN random() END
LIMIT $2

-- name: forget
UPDATE shop.customers SET name = NULL, address = NULL, email = NULL WHERE id = $1
