-- name: states
SELECT source, state FROM orderloom.view_sources WHERE generation = $1;

-- name: save
INSERT INTO orderloom.view_sources (generation, source, state, whole) VALUES ($1, $2, $3, $4)
ON CONFLICT (generation, source) DO UPDATE SET state = excluded.state, whole = excluded.whole;

-- name: all
SELECT id, own.state = 'live' AS live, caught_up_at IS NOT NULL AS caught_up, created_at,
       source, held.state, whole, regressions,
       (SELECT count(*) FROM orderloom.view_suspects AS suspect
        WHERE (suspect.generation, suspect.source) = (id, held.source)
          AND noted_at < now() - interval '10 seconds') AS unanswered
FROM orderloom.view_sources AS held
JOIN orderloom.view_generations AS own ON id = generation
JOIN orderloom.subscription_progress ON subscription = id
WHERE own.state <> 'previous' AND stopped IS NULL;

-- name: beyond_the_log
-- What earlier releases have put into a generation without putting it on the log.
SELECT snapshots ? $2 OR (NOT repairs_are_noted AND $3) OR EXISTS (
    SELECT FROM orderloom.view_repairs WHERE generation = $1 AND source = $2
)
FROM orderloom.view_generations WHERE id = $1;

-- name: census
-- Up to 1,000 of each producer, and fewer if there are very many producers.
SELECT key, producer, size FROM (
    SELECT key, producer, count(*) OVER (PARTITION BY producer) AS size,
           row_number() OVER (PARTITION BY producer ORDER BY random()) AS number
    FROM (
        SELECT key, split_part(coalesce(producer, ''), '#', 1) AS producer
        FROM {parts} WHERE slot = $1 AND data IS NOT NULL
    ) AS part
) AS numbered
WHERE number <= 1000
ORDER BY number LIMIT 20000;
