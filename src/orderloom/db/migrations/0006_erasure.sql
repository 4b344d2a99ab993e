-- Whom to blank, for good. A separate read database keeps a copy, which its projectors check.
CREATE TABLE orderloom.erased (
    id   text NOT NULL,
    -- 'their order' is an order of an erased person: other people named in it keep their values.
    kind text NOT NULL CONSTRAINT known_kind CHECK (kind IN ('person', 'order', 'their order')),
    PRIMARY KEY (id, kind)
);

-- Each request, with its progress. It is also the audit trail, and holds ids but no values.
CREATE TABLE orderloom.erasures (
    id           bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- As it was given, and as it stands in `erased`.
    person       text,
    plain_person text,
    order_id     text,
    actor        text        NOT NULL,
    requested_at timestamptz NOT NULL DEFAULT now(),
    order_ids    text[]      NOT NULL DEFAULT '{}',
    -- Those that have not ended, once all else is done. NULL while it is being worked on.
    waiting_for  text[],
    steps        jsonb       NOT NULL DEFAULT '[]',
    error        text,
    -- More of their values have come since the last pass began.
    again        boolean     NOT NULL DEFAULT false,
    -- How often in quick succession that has happened.
    reopenings   integer     NOT NULL DEFAULT 0,
    -- A worker's lease, or the pause after an error.
    busy_until   timestamptz,
    finished_at  timestamptz,
    CONSTRAINT a_person_or_an_order CHECK (num_nonnulls(person, order_id) = 1)
);
CREATE INDEX ON orderloom.erasures (id) WHERE finished_at IS NULL;

-- How far the PostgreSQL log has been searched for events that came after their person's erasure.
CREATE TABLE orderloom.erasure_cursor (
    log      text   PRIMARY KEY,
    position bigint NOT NULL
);
