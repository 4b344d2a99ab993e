-- name: timeline
-- A promoted replica and a point-in-time recovery each start a timeline. A dump makes new tables.
SELECT concat_ws(
    '/', left(pg_walfile_name(pg_current_wal_lsn()), 8), oid, 'orderloom.producer'::regclass::oid
)
FROM pg_database WHERE datname = current_database();

-- name: note
-- No row comes back if the database is on another timeline, or lacks what was noted at $2.
UPDATE orderloom.producer SET noted = greatest(noted, clock_timestamp()), timeline = $1
WHERE coalesce(timeline = $1, true) AND ($2::timestamptz IS NULL OR noted >= $2)
RETURNING noted;

-- name: start_anew
UPDATE orderloom.producer SET timeline = NULL;

-- name: note_sent
UPDATE orderloom.producer SET sent = $1;

-- name: sent
SELECT sent FROM orderloom.producer;

-- name: noted
SELECT noted FROM orderloom.producer;

-- name: seen
SELECT log, log_end::text FROM orderloom.producer WHERE log IS NOT NULL;

-- name: note_seen
UPDATE orderloom.producer SET log = $1, log_end = $2::text::jsonb
WHERE (log, log_end) IS DISTINCT FROM ($1, $2::text::jsonb);
