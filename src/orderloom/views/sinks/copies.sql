-- name: get
-- After what may have been a restore, the store may hold rows that the database has forgotten.
SELECT CASE WHEN incarnation = orderloom.sinks_incarnation() THEN generation END,
       position, settled, filled_to, mark, shown, columns, error, territory,
       orderloom.sinks_incarnation()
FROM orderloom.sink_copies WHERE subscription = $1;

-- name: save
UPDATE orderloom.sink_copies
SET (generation, position, settled, filled_to, mark, shown, columns, error, territory, incarnation)
    = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
WHERE subscription = $1;

-- name: incarnation
SELECT orderloom.sinks_incarnation();

-- name: add
INSERT INTO orderloom.sink_copies (subscription, name, view) VALUES ($1, $2, $3)
ON CONFLICT DO NOTHING;

-- name: remove
DELETE FROM orderloom.sink_copies WHERE subscription = $1;

-- name: start_over
UPDATE orderloom.sink_copies SET generation = NULL, settled = 0 WHERE subscription = $1;

-- name: states
SELECT name, subscription, copy.generation, settled, error, holder, now(),
       CASE WHEN shown IS NOT NULL THEN as_of END AS as_of,
       coalesce(as_of, live.created_at, now()) AS behind_since,
       copy.view, live.id AS live,
       (SELECT stale_because FROM orderloom.view_freshness WHERE generation = live.id) AS stale_because,
       coalesce(copy.generation = live.id AND settled > 0
                AND incarnation = orderloom.sinks_incarnation(), false) AS following,
       (SELECT max(updated_at) FROM orderloom.subscription_letters AS letter
        WHERE letter.subscription = copy.subscription) AS refused_at,
       (SELECT count(*) FROM orderloom.sink_findings AS finding
        WHERE finding.subscription = copy.subscription) AS drift
FROM orderloom.sink_copies AS copy
JOIN orderloom.subscription_progress USING (subscription)
LEFT JOIN orderloom.view_generations AS live ON live.view = copy.view AND live.state = 'live';

-- name: searchable
SELECT as_of, columns FROM orderloom.sink_copies JOIN orderloom.subscription_progress USING (subscription)
WHERE subscription = $1 AND shown IS NOT NULL AND error IS NULL;

-- name: deployment
SELECT id FROM orderloom.sink_deployment;

-- name: heads
SELECT generation, head FROM orderloom.view_feeds;

-- name: refused_keys
SELECT ARRAY(
    SELECT row_key FROM orderloom.subscription_letters WHERE subscription = $1
    ORDER BY random() LIMIT $2
);
