-- name: set_level
INSERT INTO shop.stock AS old (sku, available)
VALUES ($1, $2)
ON CONFLICT (sku) DO UPDATE SET available = $2, version = old.version + 1
RETURNING version

-- name: level
SELECT available FROM shop.stock WHERE sku = $1

-- name: reserve
-- Gives the SKUs that are short, and then has taken nothing. Every order locks its SKUs in the
-- same order, so none can deadlock. New levels are worked out from the locked rows, because the
-- statement's own snapshot predates any wait for a lock.
WITH locked AS MATERIALIZED (
    SELECT sku, available, version, quantity
    FROM shop.stock JOIN unnest($2::text[], $3::bigint[]) AS wanted (sku, quantity) USING (sku)
    ORDER BY sku
    FOR UPDATE OF stock
), short AS (
    SELECT sku FROM locked WHERE available < quantity
), taken AS (
    UPDATE shop.stock
    SET available = locked.available - locked.quantity, version = locked.version + 1
    FROM locked
    WHERE stock.sku = locked.sku AND NOT EXISTS (SELECT FROM short)
    RETURNING stock.sku, stock.available, stock.version, locked.quantity
), reserved AS (
    INSERT INTO shop.reservations (order_id, sku, quantity) SELECT $1, sku, quantity FROM taken
), published AS (
    INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
    SELECT $4, sku, version, jsonb_build_object('available', available) FROM taken
)
SELECT sku FROM short

-- name: release
WITH released AS (
    DELETE FROM shop.reservations WHERE order_id = $1 RETURNING sku, quantity
), locked AS MATERIALIZED (
    SELECT sku, available, version, quantity
    FROM shop.stock JOIN released USING (sku)
    ORDER BY sku
    FOR UPDATE OF stock
), returned AS (
    UPDATE shop.stock
    SET available = locked.available + locked.quantity, version = locked.version + 1
    FROM locked
    WHERE stock.sku = locked.sku
    RETURNING stock.sku, stock.available, stock.version
)
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT $2, sku, version, jsonb_build_object('available', available) FROM returned

-- name: export
SELECT sku, version, jsonb_build_object('available', available)
FROM shop.stock
WHERE $1::text[] IS NULL OR sku = ANY($1)
ORDER BY CASE WHEN $2::bigint IS NOT NULL THEN random() END
LIMIT $2
