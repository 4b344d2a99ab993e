-- name: is_prepared
SELECT to_regclass('orderloom.migrations') IS NOT NULL;

-- name: applied
SELECT number FROM orderloom.migrations WHERE scope = $1;

-- name: lock_and_prepare
SELECT pg_advisory_xact_lock(hashtextextended('orderloom.migrations', 0));
-- A migration that waits for a table makes every later query on it wait too.
SET LOCAL lock_timeout = '10s';
CREATE SCHEMA IF NOT EXISTS orderloom;
CREATE TABLE IF NOT EXISTS orderloom.migrations (
    scope      text        NOT NULL,
    number     bigint      NOT NULL,
    name       text        NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (scope, number)
);

-- name: record
INSERT INTO orderloom.migrations (scope, number, name) VALUES ($1, $2, $3);
