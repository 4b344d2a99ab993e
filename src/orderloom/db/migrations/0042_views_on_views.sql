-- How far a generation has come in each view that it reads.
CREATE TABLE orderloom.view_reads (
    generation    integer NOT NULL REFERENCES orderloom.view_generations ON DELETE CASCADE,
    view          text    NOT NULL,
    -- The generation of that view whose rows it takes, and its place in that one's feed.
    lower         integer,
    position      bigint  NOT NULL,
    -- Its place when it last found no more. A row that changes again moves to the feed's end, so
    -- only up to here has it taken every change.
    settled       bigint  NOT NULL,
    -- While it compares every row with its own copy: the last key so far.
    filled_to     text,
    -- That view's `as_of` when every change had last been taken.
    as_of         timestamptz,
    -- Until its own `as_of` is later than this, its rows may mix two generations of a view below.
    mixed_at      timestamptz,
    -- Why that view's rows are not fresh, if lag is not the reason.
    stale_because text,
    -- Why it cannot take that view's rows, or why that view has stopped, with the remedy.
    cause         text,
    PRIMARY KEY (generation, view)
) WITH (fillfactor = 20);
