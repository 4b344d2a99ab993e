-- name: declare
-- A node that starts ($7) has the last word on a schedule. Another takes over only once that node
-- is gone, so that a deploy which was called off leaves no trace. A tick that is due stays due.
INSERT INTO orderloom.schedules AS stored (name, flow, cron, timezone, next_tick, declared_by)
VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (name) DO UPDATE
SET flow = $2, cron = $3, timezone = $4, declared_by = $6, seen_at = now(),
    next_tick = CASE WHEN (stored.cron, stored.timezone) = ($3, $4)
                       OR stored.next_tick <= orderloom.now()
                     THEN stored.next_tick ELSE $5 END
WHERE $7 OR stored.declared_by = $6
   OR NOT EXISTS (SELECT FROM orderloom.known_nodes WHERE id = stored.declared_by AND alive);

-- name: forget_removed
DELETE FROM orderloom.schedules
WHERE flow = ANY ($1) AND name <> ALL ($2) AND seen_at < now() - make_interval(secs => $3);

-- name: now
SELECT orderloom.now();

-- name: due_in
SELECT extract(epoch FROM least(next_tick, retry_at) - orderloom.now())::float8
FROM orderloom.schedules WHERE name = $1 AND paused_by IS NULL AND NOT orderloom.is_paused('*', '');

-- name: claim
-- A new tick goes before a retry, so that a tick which always fails holds up no other.
UPDATE orderloom.schedules SET node = $2
WHERE name = $1 AND paused_by IS NULL AND least(next_tick, retry_at) <= orderloom.now()
  AND (node = $2 OR NOT EXISTS (SELECT FROM orderloom.known_nodes WHERE id = node AND alive))
RETURNING cron, timezone, failures,
          CASE WHEN next_tick <= orderloom.now() THEN next_tick ELSE failed_ticks[1] END AS tick;

-- name: succeeded
UPDATE orderloom.schedules
SET node = NULL,
    next_tick = CASE WHEN next_tick = $3 THEN $4 ELSE next_tick END,
    last_orders = CASE WHEN last_tick > $3 THEN last_orders ELSE $5 END,
    last_tick = greatest(last_tick, $3),
    failed_ticks = array_remove(failed_ticks, $3),
    failures = 0,
    retry_at = CASE WHEN array_remove(failed_ticks, $3) <> '{}' THEN orderloom.now() END
WHERE name = $1 AND node = $2;

-- name: failed
-- An operator may have given the tick up meanwhile. Then it is not put back.
UPDATE orderloom.schedules
SET node = NULL,
    next_tick = CASE WHEN next_tick = $3 THEN $4 ELSE next_tick END,
    failed_ticks = CASE WHEN next_tick = $3 OR $3 = ANY (failed_ticks)
                        THEN array_remove(failed_ticks, $3) || $3 ELSE failed_ticks END,
    failures = failures + 1,
    cause = $5,
    retry_at = CASE WHEN next_tick = $3 OR failed_ticks <> '{}'
                    THEN orderloom.now() + make_interval(secs => $6) END
WHERE name = $1 AND node = $2;

-- name: set_aside
-- A second such tick pauses the schedule. Otherwise each one to come would kill a processor.
UPDATE orderloom.schedules
SET node = NULL,
    next_tick = CASE WHEN next_tick = $3 THEN $4 ELSE next_tick END,
    failed_ticks = array_remove(failed_ticks, $3),
    retry_at = CASE WHEN array_remove(failed_ticks, $3) <> '{}' THEN retry_at END,
    dead_ticks = array_remove(dead_ticks, $3) || $3,
    paused_by = CASE WHEN dead_ticks = '{}' THEN paused_by ELSE coalesce(paused_by, 'Orderloom') END,
    cause = $5
WHERE name = $1 AND node = $2;
