-- name: create
WITH created AS (
    INSERT INTO shop.shipments (order_id, customer_id, recipient, address, country)
    VALUES ($1, $2, $3, $4, $5)
    RETURNING *
)
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT $6, order_id, version, shop.shipment_state(customer_id, status, location) FROM created

-- name: cancel
WITH cancelled AS (
    UPDATE shop.shipments SET status = 'cancelled', cancelled = true, version = version + 1
    WHERE order_id = $1
    RETURNING *
)
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT $2, order_id, version, shop.shipment_state(customer_id, status, location) FROM cancelled

-- name: track
UPDATE shop.shipments SET status = $2, location = $3, version = version + 1
WHERE order_id = $1 AND NOT cancelled
RETURNING customer_id, status, location, version

-- name: export
SELECT order_id, version, shop.shipment_state(customer_id, status, location)
FROM shop.shipments
WHERE $1::text[] IS NULL OR order_id = ANY($1)
ORDER BY CASE WHEN $2::bigint IS NOT NULL THEN random() END
LIMIT $2

-- name: forget
UPDATE shop.shipments SET recipient = NULL, address = NULL, location = NULL
WHERE customer_id = $1 OR order_id = ANY($2::text[])
