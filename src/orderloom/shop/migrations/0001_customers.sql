CREATE SCHEMA shop;

-- The personal columns are NULL once the customer has been erased.
CREATE TABLE shop.customers (
    id      text    PRIMARY KEY,
    name    text,
    address text,
    email   text,
    blocked boolean NOT NULL DEFAULT false,
    version bigint  NOT NULL DEFAULT 1
);

-- The orders that stand in a customer's name. The customer need not be on file.
CREATE TABLE shop.customer_orders (
    customer_id text NOT NULL,
    order_id    text NOT NULL,
    PRIMARY KEY (customer_id, order_id)
);
