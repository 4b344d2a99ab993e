-- A SKU with no row here is not tracked, and never runs out.
CREATE TABLE shop.stock (
    sku       text   PRIMARY KEY,
    available bigint NOT NULL CONSTRAINT stock_is_never_negative CHECK (available >= 0),
    version   bigint NOT NULL DEFAULT 1
);

-- What each order took, so that its undo gives back that and no more.
CREATE TABLE shop.reservations (
    order_id text   NOT NULL,
    sku      text   NOT NULL,
    quantity bigint NOT NULL CONSTRAINT reservation_takes_something CHECK (quantity > 0),
    PRIMARY KEY (order_id, sku)
);
