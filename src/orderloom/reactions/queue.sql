-- name: receive
WITH new AS (
    INSERT INTO orderloom.reaction_receipts SELECT $1, unnest($2::text[])::uuid
    ON CONFLICT DO NOTHING RETURNING event
)
SELECT ARRAY(SELECT replace(event::text, '-', '') FROM new);

-- name: add
INSERT INTO orderloom.reaction_queue (
    subscription, line, due_at, since,
    event_type, entity_key, entity_version, payload, event_time, event_source, event_id
)
SELECT $1, new.line::uuid,
       CASE WHEN number = min(number) OVER (PARTITION BY new.line) AND (
           SELECT id FROM orderloom.reaction_queue AS earlier
           WHERE subscription = $1 AND earlier.line = new.line::uuid LIMIT 1
       ) IS NULL THEN orderloom.now() END,
       coalesce((SELECT read_as_of FROM orderloom.subscription_progress WHERE subscription = $1),
                least(time, now())),
       type, key, version, data, time, source, id
FROM unnest(
    $2::text[], $3::text[], $4::text[], $5::bigint[], $6::text[], $7::timestamptz[], $8::text[],
    $9::text[]
) WITH ORDINALITY AS new (line, type, key, version, data, time, source, id, number)
ORDER BY number;

-- name: due
SELECT id, failures, done, letter,
       event_type, entity_key, entity_version, payload, event_time, event_source, event_id
FROM orderloom.reaction_queue
WHERE subscription = $1 AND due_at <= orderloom.now() AND id <> ALL ($2::bigint[])
  AND NOT orderloom.is_paused('*', '')
ORDER BY due_at, id
LIMIT $3;

-- name: dead
SELECT id, failures, done, letter,
       event_type, entity_key, entity_version, payload, event_time, event_source, event_id
FROM orderloom.reaction_queue WHERE subscription = $1 AND letter = $2;

-- name: committed
SELECT ARRAY(SELECT id FROM orderloom.reaction_queue WHERE id = ANY ($1::bigint[]) AND done);

-- name: remove
WITH removed AS (
    DELETE FROM orderloom.reaction_queue WHERE id = ANY ($2::bigint[]) RETURNING line, id
)
UPDATE orderloom.reaction_queue SET due_at = orderloom.now()
WHERE id = ANY (ARRAY(
    SELECT (
        SELECT id FROM orderloom.reaction_queue AS next
        WHERE subscription = $1 AND next.line = removed.line AND next.id > removed.id
        ORDER BY next.id LIMIT 1
    ) FROM removed
));

-- name: set_back
UPDATE orderloom.reaction_queue
SET failures = least(failures + $2, 1000000), error = $3,
    due_at = orderloom.now() + make_interval(secs => $4), letter = $5
WHERE id = $1;

-- name: note
SELECT orderloom.note_queue($1, (
    SELECT min(since) FROM orderloom.reaction_queue WHERE subscription = $1 AND due_at IS NOT NULL
));
