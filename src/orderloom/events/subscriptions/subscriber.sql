-- name: statuses
SELECT subscription, generation, partition, as_of, applied, holder, stopped, error,
       extract(epoch FROM greatest(now(), as_of) - as_of)::float8 AS lag_seconds,
       (SELECT count(*) FROM orderloom.subscription_dead_letters
        WHERE subscription = progress.subscription) AS dead_letters
FROM orderloom.subscription_progress AS progress
JOIN (SELECT id, generation, partition, error FROM orderloom.subscriptions) AS own ON id = subscription
WHERE subscription = ANY ($1::integer[]);
