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
CREATE FUNCTION rename_customer() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE history SET customer_name = new.name WHERE customer_id = new.id;
    RETURN NULL;
END $$;
CREATE TRIGGER renamed AFTER INSERT OR UPDATE ON customers
FOR EACH ROW EXECUTE FUNCTION rename_customer();
CREATE TABLE offsets AS SELECT 0::bigint AS position;

-- name: read
SELECT position, event_type, entity_key, entity_version, payload FROM orderloom.log
WHERE position >= $1 ORDER BY position LIMIT 2000;

-- name: advance
UPDATE offsets SET position = $1;

-- name: fused
WITH advanced AS (UPDATE offsets SET position = $4) {upsert}

-- name: placed
INSERT INTO history (key, placed_version, customer_id, product, total, placed_at, customer_name)
SELECT $1, $2, state.*, (SELECT name FROM customers WHERE id = customer_id)
FROM jsonb_to_record($3)
    AS state (customer_id text, product text, total numeric, placed_at timestamptz)
ON CONFLICT (key) DO UPDATE
SET placed_version = $2, customer_id = excluded.customer_id, product = excluded.product,
    total = excluded.total, placed_at = excluded.placed_at, customer_name = excluded.customer_name
WHERE history.placed_version < $2;

-- name: progress
INSERT INTO history (key, progress_version, status) VALUES ($1, $2, $3::jsonb ->> 'status')
ON CONFLICT (key) DO UPDATE SET progress_version = $2, status = excluded.status
WHERE history.progress_version < $2;

-- name: payment
INSERT INTO history (key, payment_version, payment_status)
SELECT $3::jsonb ->> 'order_id', $2, $3::jsonb ->> 'status' WHERE $1::text IS NOT NULL
ON CONFLICT (key) DO UPDATE SET payment_version = $2, payment_status = excluded.payment_status
WHERE history.payment_version < $2;

-- name: shipment
INSERT INTO history (key, shipment_version, shipment_status) VALUES ($1, $2, $3::jsonb ->> 'status')
ON CONFLICT (key) DO UPDATE SET shipment_version = $2, shipment_status = excluded.shipment_status
WHERE history.shipment_version < $2;

-- name: customer
INSERT INTO customers VALUES ($1, $3::jsonb ->> 'name', $2)
ON CONFLICT (id) DO UPDATE SET name = excluded.name, version = $2 WHERE customers.version < $2;
