-- name: page
-- Without the payloads, which may be large and are never shown.
SELECT id, subscription, kind, identity, row_key, source, event_type, entity_key, entity_version,
       event_source, event_id, event_time, NULL AS payload, cause, attempts, created_at, updated_at
FROM orderloom.subscription_dead_letters
WHERE subscription = ANY ($1::integer[]) AND id BETWEEN $2 AND $3
ORDER BY id DESC
LIMIT $4;
