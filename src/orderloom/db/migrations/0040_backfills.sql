-- Set in the events that a backfill publishes.
ALTER TABLE orderloom.log ADD epoch bigint;
-- The first position that compaction has seen a marker at.
ALTER TABLE orderloom.log_state ADD epochs_from bigint;

-- A relay notes a time in its own database before it puts that time on the log. If the log then has
-- a later one than the database, the database has gone back.
ALTER TABLE orderloom.log_watermarks ADD noted timestamptz;
ALTER TABLE orderloom.producer
    ADD noted timestamptz,
    -- The latest such time that followed some events. A broker that lacks it has gone back.
    ADD sent timestamptz,
    -- The database and the timeline in which it was noted.
    ADD timeline text,
    -- Every service name that this database's events have had as their source.
    ADD names text[] NOT NULL DEFAULT '{}';

-- Each source that has been declared here, and what this deployment has told the log of it.
CREATE TABLE orderloom.source_states (
    source text  PRIMARY KEY,
    state  jsonb NOT NULL DEFAULT '{}'
);
-- The empty name stands for the sources that an earlier release has declared.
INSERT INTO orderloom.source_states (source)
SELECT '' WHERE EXISTS (SELECT FROM orderloom.producer);

CREATE TABLE orderloom.backfills (
    id          bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source      text        NOT NULL,
    reason      text        NOT NULL,
    file        text,
    producer    text,
    confirmed   boolean     NOT NULL,
    state       text        NOT NULL DEFAULT 'running' CONSTRAINT known_state
                            CHECK (state IN ('running', 'done', 'failed', 'asking')),
    published   bigint      NOT NULL DEFAULT 0,
    expected    bigint,
    error       text,
    holder      text,
    deaths      integer     NOT NULL DEFAULT 0,
    lease_until timestamptz NOT NULL,
    started_at  timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);
-- Several processes may notice the same need at once.
CREATE UNIQUE INDEX one_first_backfill ON orderloom.backfills (source)
WHERE state = 'running' AND reason IN ('new source', 'new view');

-- What each generation has learnt of each of its sources from the markers on the log.
CREATE TABLE orderloom.view_sources (
    generation  integer NOT NULL REFERENCES orderloom.view_generations ON DELETE CASCADE,
    source      text    NOT NULL,
    state       jsonb   NOT NULL,
    whole       boolean NOT NULL,
    -- Events that had a lower version than an earlier event of their entity.
    regressions bigint  NOT NULL DEFAULT 0,
    PRIMARY KEY (generation, source)
);

-- Entities whose events leave a doubt that only their producer's export can settle.
CREATE TABLE orderloom.view_suspects (
    generation integer     NOT NULL REFERENCES orderloom.view_generations ON DELETE CASCADE,
    source     text        NOT NULL,
    key        text        NOT NULL,
    noted_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The view's `as_of` when the doubt arose. It stays there until the doubt is settled.
    since      timestamptz NOT NULL,
    -- The next two are explained by `Suspect`.
    repair     boolean     NOT NULL,
    restored_by timestamptz,
    due_at     timestamptz NOT NULL DEFAULT now(),
    taken_until timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (generation, source, key)
);
CREATE INDEX ON orderloom.view_suspects (due_at);
CREATE INDEX ON orderloom.view_suspects (generation, since);

-- Differs after anything that may have been a restore: a start of the server, a promotion of a
-- replica, or a copy of the table. A sink is filled again if it was filled in another.
CREATE FUNCTION orderloom.sinks_incarnation() RETURNS text LANGUAGE sql STABLE
RETURN concat_ws(
    '/', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filepath('orderloom.sink_copies')
);
ALTER TABLE orderloom.sink_copies ADD incarnation text;
UPDATE orderloom.sink_copies SET incarnation = orderloom.sinks_incarnation();

CREATE FUNCTION orderloom.add_lineage(generation integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'ALTER TABLE IF EXISTS orderloom.view_%s_parts ADD IF NOT EXISTS epoch bigint, '
        'ADD IF NOT EXISTS voided bigint, ADD IF NOT EXISTS time timestamptz, '
        'ADD IF NOT EXISTS producer text', generation);
END $$;
SELECT orderloom.add_lineage(id) FROM orderloom.view_generations;

-- Release 0.2.0 may still make a generation, and does so without those columns.
CREATE FUNCTION orderloom.add_lineage_to_new() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM orderloom.add_lineage(NEW.id);
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER add_lineage AFTER INSERT ON orderloom.view_generations
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION orderloom.add_lineage_to_new();

-- While an input reads its topics again: the epoch, and the offsets that it had reached before.
ALTER TABLE orderloom.inputs ADD rewind jsonb;
