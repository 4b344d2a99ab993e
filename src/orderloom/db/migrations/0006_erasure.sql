-- Whom to blank, for good. A separate read database keeps a copy, which its projectors check.
CREATE TABLE orderloom.erased (
    id   text NOT NULL,
    -- 'their order' is an order of an erased person: other people named in it keep their values.
    kind text NOT NULL CONSTRAINT known_kind CHECK (kind IN ('person', 'order', 'their order')),
    PRIMARY KEY (id, kind)
);
