-- A digest, because a type and a key together can be too long for an index.
CREATE FUNCTION orderloom.log_entity(type text, key text) RETURNS bytea LANGUAGE sql STABLE
RETURN sha256(convert_to(ARRAY[type, key]::text, 'UTF8'));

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
    event_time timestamptz, source text, event_id text, epoch bigint
)
-- Without statistics, as after a restore, the planner would sort the whole range for each batch.
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT position, event_type, entity_key, entity_version, payload, event_time, source, event_id,
           epoch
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

-- In a range of positions, the events that may supersede others and be superseded.
CREATE FUNCTION orderloom.whole_states(start bigint, stop bigint)
RETURNS TABLE (entity bytea, "position" bigint, version bigint, is_last boolean)
LANGUAGE sql STABLE AS $$
    WITH declared AS MATERIALIZED (
        SELECT event_type, bool_or(final_deletion) AS final_deletion
        FROM (
            SELECT DISTINCT event_type FROM orderloom.log
            WHERE log.position >= start AND log.position < stop
        ) AS present
        JOIN orderloom.log_types ON type IN (event_type, regexp_replace(event_type, '\.v\d+$', '.v*'))
        GROUP BY event_type
        HAVING bool_and(whole_state)
    )
    SELECT orderloom.log_entity(event_type, entity_key), log.position, entity_version,
           final_deletion AND payload IS NULL
    FROM orderloom.log JOIN declared USING (event_type)
    WHERE log.position >= start AND log.position < stop
      AND entity_key IS NOT NULL AND entity_version IS NOT NULL
      -- Data that is not an object will be a dead letter, and so supersedes nothing.
      AND (payload IS NULL OR left(payload, 1) = '{')
$$;
