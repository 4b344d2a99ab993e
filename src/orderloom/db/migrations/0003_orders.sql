-- One sequence for all orders, so that a fence also tells a node what is new since it last looked.
CREATE SEQUENCE orderloom.fences;

CREATE TABLE orderloom.orders (
    id               text        PRIMARY KEY,
    -- Order of creation, and the key of the rows that hang on this one.
    number           bigint      GENERATED ALWAYS AS IDENTITY,
    flow             text        NOT NULL,
    flow_version     integer     NOT NULL,
    -- The flow, its version and a hash of its steps: what a node must have to take the order.
    plan             text        NOT NULL,
    idempotency_key  text,
    created_at       timestamptz NOT NULL DEFAULT orderloom.now(),

    -- Written by transitions. `progress` is the state machine's whole state, steps included;
    -- the columns after it repeat what queries need of it.
    version          bigint      NOT NULL DEFAULT 1,
    progress         json        NOT NULL,
    status           text        NOT NULL DEFAULT 'SCHEDULED',
    current_step     text,
    waiting_for      text,
    attention        text,
    in_flight        boolean     NOT NULL DEFAULT false,
    cancellable      boolean     NOT NULL DEFAULT true,
    -- Step name to result. Each result is JSON in a string, so that it reads back to the letter.
    results          jsonb       NOT NULL DEFAULT '{}',
    updated_at       timestamptz NOT NULL DEFAULT orderloom.now(),

    -- Written by the dispatcher, and by the transition that lets the order go.
    processing_node  text,
    fence            bigint      NOT NULL DEFAULT 0,
    -- When it next wants a node. NULL while it has one, has ended, or waits without a deadline.
    due_at           timestamptz DEFAULT clock_timestamp(),
    touched_at       timestamptz,

    -- Written by cancels, signals and operators. Every transition is guarded by inbox_version.
    inbox_version    integer     NOT NULL DEFAULT 0,
    cancel_requested boolean     NOT NULL DEFAULT false,
    signals          text[]      NOT NULL DEFAULT '{}',
    retries          integer     NOT NULL DEFAULT 0,
    resolved         text,
    -- A request has come that the next transition will act on.
    nudged           boolean     NOT NULL DEFAULT false,

    CONSTRAINT known_status
        CHECK (status IN ('SCHEDULED', 'IN_PROGRESS', 'COMPLETE', 'ROLLING_BACK', 'FAILED')),
    CONSTRAINT assigned_or_due CHECK (processing_node IS NULL OR due_at IS NULL),
    CONSTRAINT ended_is_at_rest CHECK (
        status NOT IN ('COMPLETE', 'FAILED') OR (processing_node IS NULL AND due_at IS NULL)
    ),
    CONSTRAINT cancelled_never_completes CHECK (NOT (cancel_requested AND status = 'COMPLETE'))
-- Free space keeps a transition on its page, where it touches no index.
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05);

CREATE UNIQUE INDEX orders_by_idempotency_key ON orderloom.orders (flow, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX orders_by_status ON orderloom.orders (status, number);
CREATE INDEX orders_needing_attention ON orderloom.orders (number) WHERE attention IS NOT NULL;
-- Two lanes per plan, so that an order that has begun never queues behind a backlog of new ones.
CREATE INDEX orders_due ON orderloom.orders (plan, (fence = 0), due_at) WHERE due_at IS NOT NULL;
CREATE INDEX orders_assigned ON orderloom.orders (processing_node, fence)
    WHERE processing_node IS NOT NULL;

-- Apart from the order's row, which every transition copies.
CREATE TABLE orderloom.order_details (
    order_number bigint PRIMARY KEY,
    details      json   NOT NULL,
    -- A hash of what was submitted, to tell a repeat from another order under the same key.
    fingerprint  text   NOT NULL,
    traceparent  text
);

CREATE TABLE orderloom.signals (
    order_number    bigint  NOT NULL,
    -- Its place in orders.signals, from 0.
    position        integer NOT NULL,
    name            text    NOT NULL,
    body            json    NOT NULL,
    idempotency_key text,
    PRIMARY KEY (order_number, position),
    UNIQUE (order_number, name, idempotency_key)
);

-- A row per write. `entries` lists what it did, as [action, step, status, attempt]; `message`
-- belongs to the first entry, and is the only free text.
CREATE TABLE orderloom.audit (
    order_number bigint      NOT NULL,
    id           bigint      GENERATED ALWAYS AS IDENTITY,
    at           timestamptz NOT NULL DEFAULT orderloom.now(),
    actor        text        NOT NULL,
    node         text,
    entries      json        NOT NULL,
    message      text,
    PRIMARY KEY (order_number, id)
);

-- How many orders ended when, so that nobody has to count the orders. Transitions only append;
-- the dispatcher folds old rows into wider spans.
CREATE TABLE orderloom.endings (
    at     timestamptz NOT NULL,
    span   interval    NOT NULL DEFAULT '0',
    flow   text        NOT NULL,
    status text        NOT NULL,
    orders bigint      NOT NULL
);

CREATE VIEW orderloom.order_documents AS
SELECT id, number, flow, flow_version, version, status, attention, progress, results, details,
       fingerprint, created_at, updated_at
FROM orderloom.orders JOIN orderloom.order_details ON order_number = number;
