-- name: all
SELECT id, view, version, state, definition, snapshots, drift, created_at, log, offsets,
       -- A comparison with a generation that is no longer the live one says nothing.
       (SELECT own.compared FROM orderloom.view_generations AS live
        WHERE live.id = (own.compared ->> 'live')::integer AND live.state = 'live') AS compared,
       applied, skipped, gaps, conflicts, caught_up_at, stopped, as_of, now(), holder,
       greatest(extract(epoch FROM now() - coalesce(as_of, created_at)), 0)::float8 AS lag_seconds,
       extract(epoch FROM apply_delay)::float8 AS apply_delay_seconds,
       (SELECT count(*) FROM orderloom.subscription_letters WHERE subscription = id) AS dead_letters,
       CASE WHEN queued THEN orderloom.count_view_rows(id, 'queue') ELSE 0 END AS queued_rows,
       orderloom.count_view_rows(id, 'rows') AS rows
FROM orderloom.view_generations AS own JOIN orderloom.subscription_progress ON subscription = id
ORDER BY view, id;

-- name: working
SELECT offsets, queued
FROM orderloom.subscription_progress JOIN orderloom.view_generations ON id = subscription
WHERE id = ANY ($1::integer[]) AND state <> 'loading' AND stopped IS NULL;
