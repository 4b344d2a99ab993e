-- name: id
-- No row comes back to the loser of a race to make it, who asks again.
WITH made AS (
    INSERT INTO orderloom.producer SELECT WHERE NOT EXISTS (SELECT FROM orderloom.producer)
    ON CONFLICT DO NOTHING RETURNING id
)
SELECT id FROM made UNION ALL SELECT id FROM orderloom.producer;

-- name: has_unsent_events
SELECT first IS NOT NULL FROM orderloom.find_in_outbox(-9223372036854775807);

-- name: names
WITH added AS (UPDATE orderloom.producer SET names = names || $1::text WHERE $1 <> ALL (names))
SELECT names FROM orderloom.producer;
