-- name: position
SELECT log, offsets, read_as_of, queued, caught_up_at IS NOT NULL, stopped, holder IS NOT NULL
FROM orderloom.subscription_progress WHERE subscription = $1;

-- name: add_generation
WITH first AS (
    INSERT INTO orderloom.subscriptions (id, kind, name, generation) VALUES ($1, 'view', $2, $1)
)
INSERT INTO orderloom.subscriptions (kind, name, generation, partition)
SELECT 'view', $2, $1, generate_series(1, $3 - 1);

-- name: other_partitions
SELECT id, partition FROM orderloom.subscriptions WHERE generation = $1 AND partition > 0;

-- name: add
INSERT INTO orderloom.subscriptions (kind, name) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: find
SELECT id FROM orderloom.subscriptions WHERE kind = $1 AND name = $2;

-- name: of_kind
SELECT id, name FROM orderloom.subscriptions WHERE kind = $1 ORDER BY name;

-- name: remove
DELETE FROM orderloom.subscriptions WHERE id = $1;

-- name: remove_partitions
DELETE FROM orderloom.subscriptions WHERE generation = $1;

-- name: start_at
UPDATE orderloom.subscriptions
SET log = $2, offsets = $3, bookmarks = '{}', stopped = NULL, fence = fence + 1,
    holder = $4, lease_until = clock_timestamp() + make_interval(secs => $5)
WHERE id = $1;

-- name: count_applied
UPDATE orderloom.subscriptions SET applied = applied + 1 WHERE id = $1;

-- name: lock
SELECT fence, as_of, queued_since IS NOT NULL
FROM orderloom.subscriptions WHERE id = $1 FOR NO KEY UPDATE;
