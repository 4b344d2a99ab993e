-- name: save
INSERT INTO orderloom.subscription_dead_letters AS letter (
    subscription, kind, identity, row_key, source, event_type, entity_key, entity_version,
    event_source, event_id, event_time, payload, cause, attempts
)
SELECT $1, * FROM unnest(
    $2::text[], $3::bigint[], $4::text[], $5::text[], $6::text[], $7::text[], $8::bigint[],
    $9::text[], $10::text[], $11::timestamptz[], $12::text[], $13::text[], $14::integer[]
)
ON CONFLICT (subscription, identity) DO UPDATE
SET cause = excluded.cause,
    attempts = least(letter.attempts + excluded.attempts, 1000000),
    updated_at = now(),
    -- A row that is retried, or rebuilt for a lookup, keeps the last event that touched it.
    (source, event_type, entity_key, entity_version, event_source, event_id, event_time) = (
        SELECT source, event_type, entity_key, entity_version, event_source, event_id, event_time
        FROM (SELECT (CASE WHEN excluded.event_id IS NULL THEN letter ELSE excluded END).*) AS last
    );

-- name: read
SELECT * FROM orderloom.subscription_dead_letters WHERE subscription = $1 AND identity = $2;

-- name: clear
DELETE FROM orderloom.subscription_dead_letters WHERE subscription = $1 AND identity = ANY ($2::bigint[]);

-- name: may_name
SELECT identity, entity_key, payload FROM orderloom.subscription_dead_letters
WHERE subscription = $1 AND (entity_key ~* $2 OR payload ~* $2);

-- name: set_causes
UPDATE orderloom.subscription_dead_letters SET cause = $3
WHERE subscription = $1 AND identity = ANY ($2::bigint[]);

-- name: clear_all
DELETE FROM orderloom.subscription_dead_letters WHERE subscription = $1;
