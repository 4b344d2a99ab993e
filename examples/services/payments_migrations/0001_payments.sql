CREATE TABLE payments (
    order_id text    PRIMARY KEY,
    amount   numeric,
    status   text    NOT NULL,
    version  bigint  NOT NULL DEFAULT 1
);
