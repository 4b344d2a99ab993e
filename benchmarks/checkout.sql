-- name: stock
-- With a level for every SKU, each line of an order locks, changes and publishes one.
INSERT INTO shop.stock (sku, available) SELECT unnest($1::text[]), $2;

-- name: levels
SELECT sku, available FROM shop.stock;

-- name: money
SELECT sum(amount) FROM shop.ledger;

-- name: shipments
SELECT count(*) FROM shop.shipments;
