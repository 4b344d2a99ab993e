-- name: take_back_blocked
SELECT orderloom.take_back_blocked($1, $2);

-- name: forget_open_limits
DELETE FROM orderloom.limit_clocks WHERE (name, key) IN (
    SELECT name, key FROM orderloom.limit_clocks
    WHERE opens_at < orderloom.now() - interval '10 seconds'
    FOR UPDATE SKIP LOCKED
);

-- name: shorten_old_pauses
-- A rate that has been raised must not wait out the pause of the old one. The spare second keeps
-- this away from the clocks of a rate that has not changed.
WITH gaps AS (
    SELECT declared.name, max(1 / (rule ->> 'per_second')::numeric) AS gap
    FROM orderloom.known_nodes, jsonb_each(limits) AS declared (name, rule)
    GROUP BY declared.name
), too_long AS (
    SELECT name, key, gap FROM orderloom.limit_clocks JOIN gaps USING (name)
    WHERE extract(epoch FROM opens_at - orderloom.now()) > gap + 1
    FOR UPDATE OF limit_clocks SKIP LOCKED
)
UPDATE orderloom.limit_clocks clock SET opens_at = orderloom.now() + make_interval(secs => gap)
FROM too_long WHERE (clock.name, clock.key) = (too_long.name, too_long.key);

-- name: end_frozen_transactions
-- A process that froze between the two messages of one statement is not "idle in transaction", so
-- no timeout of the server frees its locks.
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name = 'orderloom'
  AND state = 'active' AND wait_event = 'ClientRead' AND query !~* '^\s*copy'
  AND state_change < now() - make_interval(secs => $1);

-- name: fold_endings
-- Rows older than $1 seconds become one row per span of $2 seconds. Only whole spans are folded.
WITH folded AS (
    DELETE FROM orderloom.endings
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM orderloom.endings
        WHERE span < make_interval(secs => $2)
          AND at < date_bin(make_interval(secs => $2), now() - make_interval(secs => $1), 'epoch')
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING *
)
INSERT INTO orderloom.endings (at, span, flow, status, orders)
SELECT date_bin(make_interval(secs => $2), at, 'epoch'), make_interval(secs => $2),
       flow, status, sum(orders)
FROM folded
GROUP BY 1, flow, status;

-- name: fold_exits
WITH taken AS (
    DELETE FROM orderloom.step_exits
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM orderloom.step_exits LIMIT 50000 FOR UPDATE SKIP LOCKED))
    RETURNING *
), spans AS (
    SELECT flow, date_bin('10 minutes', at, 'epoch') AS span, string_agg(lines, '') AS lines
    FROM taken GROUP BY 1, 2
)
INSERT INTO orderloom.step_counts AS stored (flow, span, step, way, bucket, orders)
SELECT flow, span, step, way, bucket, orders FROM spans, orderloom.counted_exits(lines)
ORDER BY 1, 2, 3, 4, 5
ON CONFLICT (flow, span, step, way, bucket) DO UPDATE SET orders = stored.orders + excluded.orders;

-- name: forget_old_exits
DELETE FROM orderloom.step_counts WHERE span < orderloom.now() - interval '25 hours';
