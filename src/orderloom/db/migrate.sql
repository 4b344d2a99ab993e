-- name: has_table
SELECT to_regclass($1) IS NOT NULL;

-- name: applied
-- Read as JSON, because a database of release 0.1.0 has no checksum column yet.
SELECT number, to_jsonb(m) ->> 'checksum' AS checksum
FROM orderloom.migrations AS m WHERE scope = $1;

-- name: oldest_release
SELECT release FROM orderloom.oldest_release;

-- name: try_turn
-- The transaction that holds the turn is idle for as long as the migrations take.
SET LOCAL idle_in_transaction_session_timeout = 0;
SELECT WHERE pg_try_advisory_xact_lock(hashtextextended('orderloom.migrations.turn', 0));

-- name: prepare
CREATE SCHEMA IF NOT EXISTS orderloom;
CREATE TABLE IF NOT EXISTS orderloom.migrations (
    scope      text        NOT NULL,
    number     bigint      NOT NULL,
    name       text        NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (scope, number)
);

-- name: limit_lock_wait
SELECT set_config('lock_timeout', $1, true);

-- name: record
INSERT INTO orderloom.migrations (scope, number, name) VALUES ($1, $2, $3);

-- name: record_checksums
UPDATE orderloom.migrations AS m SET checksum = file.checksum
FROM unnest($2::bigint[], $3::text[]) AS file (number, checksum)
WHERE m.scope = $1 AND m.number = file.number AND m.checksum IS NULL;

-- name: edition_users
SELECT release FROM orderloom.function_editions WHERE edition = $1;

-- name: record_edition
INSERT INTO orderloom.function_editions (edition, release) VALUES ($1, $2) ON CONFLICT DO NOTHING;
