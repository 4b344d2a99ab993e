-- name: timeline
-- A promoted replica and a point-in-time recovery each start a timeline. A dump makes new tables.
SELECT concat_ws(
    '/', left(pg_walfile_name(pg_current_wal_lsn()), 8), oid, 'orderloom.producer'::regclass::oid
)
FROM pg_database WHERE datname = current_database();

-- name: note
-- No row comes back if the database lacks what was noted at $3, or is on another timeline.
UPDATE orderloom.producer SET noted = greatest(noted, $1), timeline = $2
WHERE $4 OR coalesce(timeline = $2, true) AND ($3::timestamptz IS NULL OR noted >= $3)
RETURNING true;

-- name: noted
SELECT noted FROM orderloom.producer;

-- name: seen
SELECT log, log_end::text FROM orderloom.producer WHERE log IS NOT NULL;

-- name: note_seen
UPDATE orderloom.producer SET log = $1, log_end = $2::text::jsonb
WHERE (log, log_end) IS DISTINCT FROM ($1, $2::text::jsonb);
