-- Holds one SQL view per view, of the same name, over its live generation's rows.
CREATE SCHEMA orderloom_views;

-- One filling of a view. Its own tables are named orderloom.view_<id>_*.
CREATE TABLE orderloom.view_generations (
    id            integer     GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    view          text        NOT NULL,
    version       integer     NOT NULL,
    state         text        NOT NULL CONSTRAINT known_state
                              CHECK (state IN ('loading', 'next', 'live', 'previous')),
    -- Columns and parts, so that code of another version can still read and erase it.
    shape         jsonb       NOT NULL,
    -- Per source, the offsets before which a snapshot stands in for the log.
    snapshots     jsonb       NOT NULL DEFAULT '{}',
    -- What the last reconciliation found.
    drift         jsonb,
    reconciled_at timestamptz,
    created_at    timestamptz NOT NULL DEFAULT now(),
    switched_at   timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX one_live_generation ON orderloom.view_generations (view) WHERE state = 'live';

-- What every batch changes, in a narrow row. Whoever writes to a generation locks it first.
CREATE TABLE orderloom.view_progress (
    generation   integer     PRIMARY KEY REFERENCES orderloom.view_generations ON DELETE CASCADE,
    fence        bigint      NOT NULL DEFAULT 0,
    owner        text,
    lease_until  timestamptz,
    log          text,
    offsets      jsonb       NOT NULL DEFAULT '{}',
    as_of        timestamptz,
    -- The `as_of` of the oldest row in its queue; NULL while the queue is empty.
    queued_since timestamptz,
    caught_up_at timestamptz,
    -- Why it cannot read on.
    stopped      text,
    applied      bigint      NOT NULL DEFAULT 0,
    skipped      bigint      NOT NULL DEFAULT 0,
    gaps         bigint      NOT NULL DEFAULT 0,
    conflicts    bigint      NOT NULL DEFAULT 0,
    apply_delay  interval,
    CONSTRAINT owner_has_a_lease CHECK ((owner IS NULL) = (lease_until IS NULL))
) WITH (fillfactor = 20);

CREATE TABLE orderloom.dead_letters (
    id             bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    generation     integer     NOT NULL REFERENCES orderloom.view_generations ON DELETE CASCADE,
    kind           text        NOT NULL CONSTRAINT known_kind
                               CHECK (kind IN ('event', 'row', 'message')),
    -- A hash of what failed, so that a repeated event or a row that fails again is one letter.
    identity       bigint      NOT NULL,
    row_key        text        CONSTRAINT a_row_has_a_key CHECK ((kind = 'row') = (row_key IS NOT NULL)),
    source         text,
    event_type     text,
    entity_key     text,
    entity_version bigint,
    event_source   text,
    event_id       text,
    event_time     timestamptz,
    payload        text,
    cause          text        NOT NULL,
    attempts       integer     NOT NULL,
    created_at     timestamptz NOT NULL DEFAULT now(),
    updated_at     timestamptz NOT NULL DEFAULT now(),
    UNIQUE (generation, identity)
);

-- Keeps a generation's search terms, in the table that is its argument, equal to its rows' words.
-- A trigger, so that not even a row deleted by hand leaves its words behind.
CREATE FUNCTION orderloom.index_words() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    gone text := 'SELECT unnest(_words), key FROM before';
    come text := 'SELECT unnest(_words), key FROM after';
    -- Most updates leave the words as they are, so those rows are set aside before unnesting.
    only_in constant text := '
        SELECT unnest(_words), key
        FROM (SELECT key, _words FROM %1$s EXCEPT SELECT key, _words FROM %2$s) AS changed
        EXCEPT SELECT unnest(_words), key
        FROM (SELECT key, _words FROM %2$s EXCEPT SELECT key, _words FROM %1$s) AS changed';
BEGIN
    IF TG_OP = 'UPDATE' THEN
        gone := format(only_in, 'before', 'after');
        come := format(only_in, 'after', 'before');
    END IF;
    IF TG_OP <> 'INSERT' THEN
        EXECUTE format(
            'DELETE FROM %1$s WHERE ctid = ANY (ARRAY('
            '    SELECT (SELECT ctid FROM %1$s WHERE word = gone.word AND key = gone.key)'
            '    FROM (%2$s) gone (word, key)))',
            TG_ARGV[0], gone);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        EXECUTE format('INSERT INTO %s %s ON CONFLICT DO NOTHING', TG_ARGV[0], come);
    END IF;
    RETURN NULL;
END $$;

-- A generation's `as_of` is held back by the rows in its queue.
CREATE VIEW orderloom.view_freshness AS
SELECT generation, state, stopped,
       CASE WHEN as_of IS NOT NULL THEN nullif(least(as_of, queued_since), '-infinity') END AS as_of
FROM orderloom.view_progress JOIN orderloom.view_generations ON id = generation;

-- The size of one of a generation's tables: counted while that is cheap, and then estimated.
CREATE FUNCTION orderloom.count_view_rows(generation integer, name text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    relation regclass := to_regclass(format('orderloom.view_%s_%s', generation, name));
    counted bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM (SELECT FROM %s LIMIT 10000) AS head', relation) INTO counted;
    RETURN CASE WHEN counted < 10000 THEN counted
                ELSE greatest(counted, pg_stat_get_live_tuples(relation)) END;
EXCEPTION WHEN undefined_table OR null_value_not_allowed OR syntax_error THEN
    -- The generation is being dropped.
    RETURN 0;
END $$;

CREATE INDEX ON orderloom.dead_letters (generation, row_key) WHERE row_key IS NOT NULL;
