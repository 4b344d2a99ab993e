-- The PostgreSQL log. Positions have no holes from `log_state.compacted_to` on.
CREATE TABLE orderloom.log (
    position       bigint      PRIMARY KEY,
    entity_version bigint,
    event_time     timestamptz,
    appended_at    timestamptz NOT NULL DEFAULT orderloom.now(),
    event_type     text        NOT NULL,
    entity_key     text,
    source         text        NOT NULL,
    event_id       text        NOT NULL,
    -- JSON, kept as the text that every reader wants. NULL deletes the entity.
    payload        text
);

-- Differs after anything that may have been a restore: a start of the server, or a copy of the table.
CREATE FUNCTION orderloom.log_incarnation() RETURNS text LANGUAGE sql STABLE
RETURN concat_ws(
    '/', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filepath('orderloom.log')
);

-- The row is made at first use, so that the copies of a template differ.
CREATE TABLE orderloom.log_state (
    only_row     boolean PRIMARY KEY DEFAULT true CONSTRAINT one_row CHECK (only_row),
    identity     text    NOT NULL DEFAULT gen_random_uuid(),
    incarnation  text    NOT NULL DEFAULT orderloom.log_incarnation(),
    compacted_to bigint  NOT NULL DEFAULT 0
);

-- Where each later incarnation began to append. After a restore it gives positions a second time.
CREATE TABLE orderloom.log_epochs (
    number      integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Random, because a restore takes `number` back. Negative, to differ from any partition.
    id          bigint  NOT NULL DEFAULT -1 - floor(random() * 1e12),
    incarnation text    NOT NULL,
    position    bigint  NOT NULL
);

-- The versioned events that compaction has kept. As an index on the log it would slow each append.
CREATE TABLE orderloom.log_kept (
    entity   bytea  NOT NULL,
    position bigint NOT NULL,
    version  bigint NOT NULL,
    PRIMARY KEY (entity, position)
);

-- A digest, because a type and a key together can be too long for an index.
CREATE FUNCTION orderloom.log_entity(type text, key text) RETURNS bytea LANGUAGE sql STABLE
RETURN sha256(convert_to(ARRAY[type, key]::text, 'UTF8'));

-- Everything that the relay could see at `time` stands before `position`.
CREATE TABLE orderloom.log_watermarks (
    relay    text    PRIMARY KEY,
    name     text    NOT NULL,
    time     timestamptz,
    retired  boolean NOT NULL,
    position bigint  NOT NULL
);

-- The position that the next event will get. No counter row holds it, because each append would
-- leave a version of that row for all later ones to walk while an old snapshot is open.
CREATE FUNCTION orderloom.log_end() RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN greatest(
        (SELECT position + 1 FROM orderloom.log ORDER BY position DESC LIMIT 1),
        (SELECT max(position) FROM orderloom.log_watermarks),
        (SELECT compacted_to FROM orderloom.log_state),
        0
    );
END $$;

-- The log's end, held until commit, so that positions become visible in order.
CREATE FUNCTION orderloom.lock_log_end() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('orderloom.log'::regclass::oid::integer, 0);
    IF orderloom.log_incarnation() <> coalesce(
        (SELECT incarnation FROM orderloom.log_epochs ORDER BY number DESC LIMIT 1),
        (SELECT incarnation FROM orderloom.log_state)
    ) THEN
        INSERT INTO orderloom.log_epochs (incarnation, position)
        VALUES (orderloom.log_incarnation(), orderloom.log_end());
    END IF;
    RETURN orderloom.log_end();
END $$;

-- The first events of a range of positions, up to `most` of them and about `most_bytes` of data.
CREATE FUNCTION orderloom.read_log(start bigint, stop bigint, most integer, most_bytes integer)
RETURNS TABLE (
    "position" bigint, event_type text, entity_key text, entity_version bigint, payload text,
    event_time timestamptz, source text, event_id text
)
-- Without statistics, as after a restore, the planner would sort the whole range for each batch.
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT position, event_type, entity_key, entity_version, payload, event_time, source, event_id
    FROM (
        -- octet_length reads only the header of a large value.
        SELECT *, sum(coalesce(octet_length(payload), 0))
                      OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS bytes
        FROM orderloom.log
        WHERE position >= start AND position < stop
        ORDER BY position
        LIMIT most
    ) AS batch
    WHERE bytes - coalesce(octet_length(payload), 0) < most_bytes
    ORDER BY position;
END $$;

-- A batch from the outbox to the log of the same database, without leaving the server.
CREATE FUNCTION orderloom.move_outbox(
    after bigint, most integer, producer text, service text, OUT moved bigint, OUT last bigint
) LANGUAGE plpgsql AS $$
DECLARE
    log_end bigint := orderloom.lock_log_end();
BEGIN
    WITH taken AS (
        SELECT * FROM orderloom.take_outbox(after, most, producer, service) WITH ORDINALITY
    ), appended AS (
        INSERT INTO orderloom.log
            (position, event_type, entity_key, entity_version, payload, event_time, source, event_id)
        SELECT log_end + ordinality - 1,
               event_type, entity_key, entity_version, payload, event_time, source, event_id
        FROM taken
    )
    SELECT count(*), max(id) INTO moved, last FROM taken;
END $$;

-- The captured tables whose snapshot has been published. None while a snapshot is due.
CREATE TABLE orderloom.cdc_tables (
    source        text   PRIMARY KEY,
    table_id      oid    NOT NULL,
    key_column    text   NOT NULL,
    -- Added to a position in the WAL to make a version. A new cluster's positions start again.
    version_shift bigint NOT NULL
);

-- What has been published of each row. TRUNCATE names no rows, and a new snapshot does not show
-- which have gone, so only this can turn either into deletions.
CREATE TABLE orderloom.cdc_keys (
    source  text        NOT NULL,
    key     text        NOT NULL,
    version bigint      NOT NULL,
    deleted boolean     NOT NULL,
    time    timestamptz NOT NULL,
    PRIMARY KEY (source, key)
);
