-- name: all
SELECT id, view, version, own.state, definition, partitions, drift, created_at, log, offsets,
       -- A comparison with a generation that is no longer the live one says nothing.
       (SELECT own.compared FROM orderloom.view_generations AS live
        WHERE live.id = (own.compared ->> 'live')::integer AND live.state = 'live') AS compared,
       applied, skipped, gaps, conflicts, caught_up_at, freshness.as_of, now(), holder,
       greatest(extract(epoch FROM now() - coalesce(freshness.as_of, created_at)), 0)::float8
           AS lag_seconds,
       freshness.stopped, freshness.stale_because,
       extract(epoch FROM apply_delay)::float8 AS apply_delay_seconds,
       (SELECT count(*) FROM orderloom.subscription_letters WHERE subscription = id) AS dead_letters,
       CASE WHEN queued THEN orderloom.count_view_rows(id, 'queue') ELSE 0 END AS queued_rows,
       orderloom.count_view_rows(id, 'rows') AS rows
FROM orderloom.view_generations AS own JOIN orderloom.subscription_progress ON subscription = id,
LATERAL (SELECT * FROM orderloom.view_freshness WHERE generation = own.id) AS freshness
ORDER BY view, id;

-- name: working
SELECT offsets, queued OR stale_because IS NOT DISTINCT FROM 'lag'
FROM orderloom.subscription_progress AS progress
JOIN orderloom.view_freshness AS freshness ON freshness.generation = subscription
WHERE subscription = $1 AND state <> 'loading' AND progress.stopped IS NULL;
