CREATE TABLE shop.shipments (
    order_id    text    PRIMARY KEY,
    customer_id text,
    recipient   text,
    address     text,
    country     text,
    status      text    NOT NULL DEFAULT 'created',
    location    text,
    -- By the shop. A carrier can report any status, and a later one after it.
    cancelled   boolean NOT NULL DEFAULT false,
    version     bigint  NOT NULL DEFAULT 1
);

CREATE INDEX shipments_by_customer ON shop.shipments (customer_id) WHERE customer_id IS NOT NULL;

-- A shipment's state, for its events and its export alike. The address is not published.
CREATE FUNCTION shop.shipment_state(customer_id text, status text, location text) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('customer_id', customer_id, 'status', status, 'location', location);
