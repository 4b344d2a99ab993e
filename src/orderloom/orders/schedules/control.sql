-- name: list
SELECT name, flow, cron, timezone, paused_by, next_tick, last_tick, last_orders,
       cardinality(failed_ticks || dead_ticks) AS failed_ticks,
       CASE WHEN failed_ticks || dead_ticks <> '{}' THEN cause END AS cause,
       (SELECT min(tick) FROM unnest(failed_ticks || dead_ticks) AS tick) AS first_failed_tick
FROM orderloom.schedules
WHERE name = ANY ($1) OR seen_at > now() - interval '5 minutes';

-- name: now
SELECT orderloom.now();

-- name: pause
INSERT INTO orderloom.schedules AS stored (name, flow, cron, timezone, next_tick, paused_by)
VALUES ($1, $2, $3, $4, orderloom.now(), $5)
ON CONFLICT (name) DO UPDATE SET paused_by = coalesce(stored.paused_by, $5);

-- name: resume
UPDATE orderloom.schedules
SET paused_by = NULL, next_tick = CASE WHEN paused_by IS NULL THEN next_tick ELSE $2 END,
    failed_ticks = failed_ticks || dead_ticks, dead_ticks = '{}',
    retry_at = CASE WHEN dead_ticks = '{}' THEN retry_at ELSE orderloom.now() END
WHERE name = $1;

-- name: give_up
UPDATE orderloom.schedules SET failed_ticks = '{}', dead_ticks = '{}', failures = 0, retry_at = NULL
WHERE name = $1;
