-- name: capture
WITH entered AS (
    INSERT INTO shop.ledger (order_id, entry, status, amount, currency)
    VALUES ($1, 1, 'captured', $2, $3)
    RETURNING *
)
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT $4, order_id, entry, shop.payment_state(status, amount, currency) FROM entered

-- name: refund
WITH entered AS (
    INSERT INTO shop.ledger (order_id, entry, status, amount, currency)
    SELECT order_id, 2, 'refunded', -amount, currency
    FROM shop.ledger
    WHERE order_id = $1 AND entry = 1
    RETURNING *
)
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT $2, order_id, entry, shop.payment_state(status, amount, currency) FROM entered

-- name: export
SELECT order_id, entry, shop.payment_state(status, amount, currency)
FROM (
    SELECT DISTINCT ON (order_id) *
    FROM shop.ledger
    WHERE $1::text[] IS NULL OR order_id = ANY($1)
    ORDER BY order_id DESC, entry DESC
) AS latest
ORDER BY CASE WHEN $2::bigint IS NOT NULL THEN random() END
LIMIT $2
