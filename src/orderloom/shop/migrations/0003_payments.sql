-- Only ever appended to. The sum of `amount` is the money that the shop has kept.
CREATE TABLE shop.ledger (
    order_id   text        NOT NULL,
    entry      integer     NOT NULL,
    status     text        NOT NULL,
    amount     numeric     NOT NULL,
    currency   text        NOT NULL,
    entered_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (order_id, entry),
    CONSTRAINT a_capture_and_then_its_refund CHECK (
        (entry = 1 AND status = 'captured' AND amount >= 0)
        OR (entry = 2 AND status = 'refunded' AND amount <= 0)
    )
);

-- A payment's state as of one entry, for its event and its export alike.
CREATE FUNCTION shop.payment_state(status text, amount numeric, currency text) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('status', status, 'amount', abs(amount)::text, 'currency', currency);
