-- name: begin
INSERT INTO orderloom.log_state DEFAULT VALUES ON CONFLICT DO NOTHING;

-- name: head
SELECT identity, compacted_to, (SELECT orderloom.log_end()),
       coalesce((SELECT id FROM orderloom.log_epochs ORDER BY number DESC LIMIT 1), 0),
       relay, name, time, retired, position, types, noted
FROM orderloom.log_state LEFT JOIN orderloom.log_watermarks ON true;

-- name: epochs
SELECT id, position FROM orderloom.log_epochs ORDER BY number DESC;

-- name: start
-- Zero, unless somebody has deleted from the part that compaction has not reached.
SELECT CASE WHEN first > compacted_to THEN first ELSE 0 END
FROM orderloom.log_state, LATERAL (
    SELECT coalesce(min(position), orderloom.log_end()) AS first
    FROM orderloom.log WHERE position >= compacted_to
) AS uncompacted;

-- name: append
INSERT INTO orderloom.log
    (event_type, entity_key, entity_version, payload, event_time, source, event_id, epoch, position)
SELECT type, key, version, data, time, source, id, epoch,
       (SELECT orderloom.lock_log_end()) + number - 1
FROM unnest(
    $1::text[], $2::text[], $3::bigint[], $4::text[], $5::timestamptz[], $6::text[], $7::text[],
    $8::bigint[]
) WITH ORDINALITY AS event (type, key, version, data, time, source, id, epoch, number);

-- name: take_over
-- The events never leave the server. The log's lock also makes the callers take turns, so the
-- condition on it is there to have it taken before the call runs.
WITH log_end AS MATERIALIZED (
    SELECT orderloom.lock_log_end() AS position
), taken AS (
    SELECT * FROM {call}
        WITH ORDINALITY AS event (type, key, version, data, time, source, id, number, place)
    WHERE (SELECT position FROM log_end) >= 0
), appended AS (
    INSERT INTO orderloom.log
        (position, event_type, entity_key, entity_version, payload, event_time, source, event_id)
    SELECT (SELECT position FROM log_end) + place - 1, type, key, version, data, time, source, id
    FROM taken
)
SELECT count(*), max(number) FROM taken;

-- name: mark
INSERT INTO orderloom.log_watermarks (relay, name, time, retired, types, noted, position)
VALUES ($1, $2, $3, $4, $5, $6, orderloom.log_end())
ON CONFLICT (relay) DO UPDATE
SET name = excluded.name, time = excluded.time, retired = excluded.retired,
    types = excluded.types, noted = excluded.noted, position = excluded.position;

-- name: read
SELECT * FROM orderloom.read_log($1, $2, $3, $4);

-- name: declare
INSERT INTO orderloom.log_types AS known
SELECT type, bool_and(whole_state), bool_or(final_deletion)
FROM unnest($1::text[], $2::boolean[], $3::boolean[]) AS rule (type, whole_state, final_deletion)
GROUP BY type ORDER BY type
ON CONFLICT (type) DO UPDATE
SET whole_state = known.whole_state AND excluded.whole_state,
    final_deletion = known.final_deletion OR excluded.final_deletion;

-- name: hold
INSERT INTO orderloom.log_holds VALUES ($1, $2)
ON CONFLICT (reader) DO UPDATE SET position = excluded.position;

-- name: end_hold
DELETE FROM orderloom.log_holds WHERE reader = $1;

-- name: lock_compaction
SELECT compacted_to FROM orderloom.log_state FOR UPDATE;

-- name: end_of_aged
-- A step ends at the first event that is too young or held, and at a hole, which must be noticed.
SELECT coalesce(max(position) + 1, $1)
FROM (
    SELECT position,
           every(appended_at <= orderloom.now() - make_interval(secs => $3)) OVER so_far AS aged,
           position = $1 + count(*) OVER so_far - 1 AS unbroken
    FROM orderloom.log
    WHERE position >= $1 AND position < least($1::bigint + $2, (
        SELECT min(held.position) FROM orderloom.log_holds AS held
    ))
    WINDOW so_far AS (ORDER BY position ROWS UNBOUNDED PRECEDING)
) AS step
WHERE aged AND unbroken;

-- name: keep
INSERT INTO orderloom.log_kept (entity, position, version)
SELECT entity, position, version FROM orderloom.whole_states($1, $2);

-- name: drop_superseded
-- Once there are epochs, a higher version may be from before its producer went back. So the event
-- must also be the later one, and only a backfill supersedes what a backfill has published.
-- Live events of equal version all stay, so that a replay settles them as the view did.
WITH epochs AS (
    SELECT least(epochs_from, (
        SELECT min(position) FROM orderloom.log
        WHERE position >= $1 AND position < $2
          AND event_type IN ('orderloom.EpochBegan.v1', 'orderloom.Cleared.v1')
    )) AS first
    FROM orderloom.log_state
), touched AS (
    SELECT entity, max(position) FILTER (WHERE is_last) AS last
    FROM orderloom.whole_states($1, $2) GROUP BY entity
), kept AS (
    SELECT entity, last, position, version, epoch, coalesce(event_time, '-infinity') AS time
    FROM touched, LATERAL (
        SELECT position, version FROM orderloom.log_kept WHERE entity = touched.entity OFFSET 0
    ) AS its, LATERAL (
        SELECT epoch, event_time FROM orderloom.log WHERE position = its.position OFFSET 0
    ) AS event
), compared AS (
    SELECT *,
           max(ARRAY[version, position]) OVER whole AS highest,
           first_value(time) OVER (PARTITION BY entity ORDER BY version DESC, position DESC)
               AS highest_time,
           max(ARRAY[epoch, version]) FILTER (WHERE epoch IS NOT NULL) OVER whole AS backfilled
    FROM kept WINDOW whole AS (PARTITION BY entity)
), ranked AS (
    SELECT entity, position, position < last OR CASE
        WHEN epoch IS NULL THEN version < highest[1] AND (
            position < highest[2] AND time <= highest_time
            OR backfilled IS NULL AND coalesce(position < (SELECT first FROM epochs), true)
        )
        ELSE ARRAY[epoch, version] < backfilled AND version <= backfilled[2]
    END AS superseded
    FROM compared
), forgotten AS (
    DELETE FROM orderloom.log_kept AS kept USING ranked
    WHERE superseded AND (kept.entity, kept.position) = (ranked.entity, ranked.position)
    RETURNING kept.position
), dropped AS (
    DELETE FROM orderloom.log WHERE position = ANY (ARRAY(SELECT position FROM forgotten))
    RETURNING 1
), advanced AS (
    UPDATE orderloom.log_state SET compacted_to = $2, epochs_from = (SELECT first FROM epochs)
)
SELECT count(*) FROM dropped;

-- name: close_entities
-- The deletion stays in the log. Nothing will supersede it, so it needs no entry here.
DELETE FROM orderloom.log_kept AS kept USING orderloom.whole_states($1, $2) AS event
WHERE event.is_last AND (kept.entity, kept.position) = (event.entity, event.position);
