-- name: create
CREATE TABLE history (
    key text COLLATE "C" PRIMARY KEY,
    customer_id text, customer_name text, product text, total numeric, placed_at timestamptz,
    status text, payment_status text, shipment_status text,
    placed_version bigint DEFAULT 0, progress_version bigint DEFAULT 0,
    payment_version bigint DEFAULT 0, shipment_version bigint DEFAULT 0
) WITH (fillfactor = 85);
CREATE INDEX ON history (customer_id, placed_at DESC);
CREATE TABLE customers (id text PRIMARY KEY, name text, version bigint);
CREATE TABLE offsets AS SELECT 0::bigint AS position;

-- name: read
SELECT position, event_type, entity_key, entity_version, payload FROM orderloom.log
WHERE position >= $1 ORDER BY position LIMIT 2000;

-- name: advance
-- Goes before each of the statements below.
WITH advanced AS (UPDATE offsets SET position = $1)

-- name: placed
INSERT INTO history (key, placed_version, customer_id, product, total, placed_at, customer_name)
SELECT $2, $3, state.*, (SELECT name FROM customers WHERE id = customer_id)
FROM jsonb_to_record($4)
    AS state (customer_id text, product text, total numeric, placed_at timestamptz)
ON CONFLICT (key) DO UPDATE
SET placed_version = $3, customer_id = excluded.customer_id, product = excluded.product,
    total = excluded.total, placed_at = excluded.placed_at, customer_name = excluded.customer_name
WHERE history.placed_version < $3;

-- name: progress
INSERT INTO history (key, progress_version, status) VALUES ($2, $3, $4::jsonb ->> 'status')
ON CONFLICT (key) DO UPDATE SET progress_version = $3, status = excluded.status
WHERE history.progress_version < $3;

-- name: payment
INSERT INTO history (key, payment_version, payment_status)
SELECT $4::jsonb ->> 'order_id', $3, $4::jsonb ->> 'status' WHERE $2::text IS NOT NULL
ON CONFLICT (key) DO UPDATE SET payment_version = $3, payment_status = excluded.payment_status
WHERE history.payment_version < $3;

-- name: shipment
INSERT INTO history (key, shipment_version, shipment_status) VALUES ($2, $3, $4::jsonb ->> 'status')
ON CONFLICT (key) DO UPDATE SET shipment_version = $3, shipment_status = excluded.shipment_status
WHERE history.shipment_version < $3;

-- name: customer
, changed AS (
    INSERT INTO customers VALUES ($2, $4::jsonb ->> 'name', $3)
    ON CONFLICT (id) DO UPDATE SET name = excluded.name, version = $3 WHERE customers.version < $3
    RETURNING id, name
)
UPDATE history SET customer_name = name FROM changed WHERE customer_id = id;
