-- name: join
WITH forgotten AS (
    DELETE FROM orderloom.nodes WHERE id = $8 OR heartbeat_at + timeout < now() - interval '1 hour'
)
INSERT INTO orderloom.nodes (id, name, roles, plans, capacity, timeout, memory_bytes, limits)
VALUES ($1, $2, $3, $4, $5, make_interval(secs => $6), $7, $9)
RETURNING pg_postmaster_start_time(), orderloom.vanished_beside(id, roles);

-- name: renew
-- A node that was silent for too long may have lost its work to others. Its heartbeat is refused,
-- so that it joins again under a new id.
UPDATE orderloom.nodes
SET heartbeat_at = now(), plans = $2, load = $3, cpu_percent = $4, memory_bytes = $5
WHERE id = $1 AND heartbeat_at + timeout > clock_timestamp()
RETURNING pg_postmaster_start_time(), orderloom.vanished_beside(id, roles);

-- name: leave
DELETE FROM orderloom.nodes WHERE id = $1;

-- name: list
SELECT id, name, roles, heartbeat_at + timeout > now() AS alive, started_at, heartbeat_at,
       load, capacity, round(cpu_percent::numeric, 1)::float8 AS cpu_percent, memory_bytes
FROM orderloom.nodes
ORDER BY alive DESC, name, started_at;
