-- A refund knows only its payment.
ALTER TABLE payments ADD id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid();

CREATE TABLE refunds (
    id         text    PRIMARY KEY,
    payment_id uuid    NOT NULL REFERENCES payments (id),
    amount     numeric NOT NULL CHECK (amount > 0)
);
