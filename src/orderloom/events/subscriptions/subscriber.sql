-- name: statuses
-- A row for each partition. They all have what the first has read, less what each has queued.
SELECT first.id AS subscription, own.generation, own.partition, own.applied, first.stopped,
       coalesce(own.error, first.error) AS error, progress.holder, reached AS as_of,
       extract(epoch FROM greatest(now(), reached) - reached)::float8 AS lag_seconds,
       (SELECT count(*) FROM orderloom.subscription_dead_letters
        WHERE subscription = own.id) AS dead_letters
FROM orderloom.subscriptions AS first
JOIN orderloom.subscriptions AS own ON first.id IN (own.id, own.generation)
JOIN orderloom.subscription_progress AS progress ON progress.subscription = own.id,
nullif(CASE WHEN first.as_of IS NOT NULL THEN least(first.as_of, own.queued_since) END, '-infinity')
    AS reached
WHERE first.id = ANY ($1::integer[]);
