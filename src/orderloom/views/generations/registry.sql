-- name: all
SELECT id, view, version, state, definition, partitions
FROM orderloom.view_generations
ORDER BY view, switched_at DESC, id DESC;

-- name: read_committed
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;

-- name: lock
SELECT pg_advisory_xact_lock('orderloom.view_generations'::regclass::oid::integer, hashtext($1));

-- name: idle_timeout
SELECT set_config('idle_in_transaction_session_timeout', $1, true);

-- name: impatient
SET LOCAL lock_timeout = '100ms';

-- name: create
INSERT INTO orderloom.view_generations (view, version, state, definition, partitions)
VALUES ($1, $2, $3, $4, $5) RETURNING *;

-- name: create_tables
CREATE TABLE {rows} (
    key text COLLATE "C" PRIMARY KEY, {definitions} _words text[] COLLATE "C"
) WITH (fillfactor = 85);

-- The newest state of each entity. `slot` is the parameter of the view that takes it.
CREATE TABLE {parts} (
    version    bigint      NOT NULL,
    digest     bigint      NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now(),
    -- Settles equal versions before the digest does: the version of the event's type.
    rank       integer     NOT NULL,
    slot       smallint    NOT NULL,
    key        text        COLLATE "C" NOT NULL,
    -- The entity's key, where the part is an unversioned event and has a key of its own.
    subject    text,
    -- The row that a part of a Many belongs to.
    row_key    text        COLLATE "C",
    -- The next four are NULL where it was not made from an event. `Precedence` explains them.
    epoch      bigint,
    voided     bigint,
    time       timestamptz,
    producer   text,
    -- JSON; NULL in a tombstone.
    data       text,
    PRIMARY KEY (key, slot),
    CONSTRAINT a_tombstone_is_in_no_row CHECK (data IS NOT NULL OR row_key IS NULL)
) WITH (fillfactor = 85);
CREATE INDEX ON {parts} (row_key) WHERE row_key IS NOT NULL;

-- Which rows have looked up which entity, by a hash of its slot and key. A link that is out of
-- date, or whose hash collides, only costs a needless build.
CREATE TABLE {links} (target bigint, row_key text COLLATE "C", PRIMARY KEY (target, row_key));

-- Rows still to be rebuilt. Each is right as of `since`.
CREATE TABLE {queue} (
    row_key text        COLLATE "C" PRIMARY KEY,
    since   timestamptz NOT NULL,
    -- It shows an erased person, so it must go even if it cannot be rebuilt.
    erasing boolean     NOT NULL DEFAULT false
);
CREATE INDEX ON {queue} (since);

-- name: bound_times
-- Python could not read any other time back, and every page that held it would fail.
ALTER TABLE {rows} ADD CONSTRAINT times_are_in_the_years_1_to_9999_in_utc
CHECK (least({times}) >= '0001-01-01 00:00Z' AND greatest({times}) < '10000-01-01 00:00Z');

-- name: compress_quickly
-- lz4 is several times as fast as the default, but PostgreSQL can be built without it.
DO $$ DECLARE each record; BEGIN
    FOR each IN
        SELECT attrelid::regclass AS relation, attname FROM pg_attribute
        WHERE attrelid IN ('{rows}'::regclass, '{parts}'::regclass) AND attstorage = 'x'
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET COMPRESSION lz4', each.relation, each.attname);
    END LOOP;
EXCEPTION WHEN feature_not_supported THEN
END $$;

-- name: create_index
CREATE INDEX ON {rows} ({order});

-- name: index_partitions
CREATE INDEX ON {queue} ({partition_of}, since);

-- name: show
CREATE VIEW {sql_view} AS SELECT {shown} FROM {rows};

-- name: hide
DROP VIEW IF EXISTS {sql_view};

-- name: restate
UPDATE orderloom.view_generations SET definition = $2 WHERE id = $1;

-- name: forget
DELETE FROM orderloom.view_generations WHERE id = $1 RETURNING state;

-- name: drop_tables
DROP TABLE {rows}, {parts}, {links}, {queue};
