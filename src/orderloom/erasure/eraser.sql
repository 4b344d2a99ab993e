-- name: claim
UPDATE orderloom.erasures
SET busy_until = now() + make_interval(secs => $1), waiting_for = NULL, again = false
WHERE id IN (
    SELECT id FROM orderloom.erasures
    WHERE finished_at IS NULL AND (busy_until IS NULL OR busy_until < now()) AND (
        again OR waiting_for IS NULL OR error IS NOT NULL OR EXISTS (
            SELECT FROM orderloom.orders
            WHERE orders.id = ANY (erasures.waiting_for) AND status IN ('COMPLETE', 'FAILED')
        )
    )
    ORDER BY id LIMIT 1000
    FOR UPDATE SKIP LOCKED
)
RETURNING id, person, plain_person, order_ids;

-- name: renew
UPDATE orderloom.erasures SET busy_until = now() + make_interval(secs => $2)
WHERE id = ANY ($1::bigint[]) AND busy_until IS NOT NULL;

-- name: note_orders
UPDATE orderloom.erasures SET order_ids = $2, again = again OR $3 WHERE id = $1;

-- name: note_steps
UPDATE orderloom.erasures SET steps = noted.steps::jsonb
FROM unnest($1::bigint[], $2::text[]) AS noted (id, steps)
WHERE erasures.id = noted.id AND finished_at IS NULL;

-- name: settle
UPDATE orderloom.erasures
SET waiting_for = $2, error = $3,
    busy_until = CASE WHEN $3::text IS NOT NULL THEN now() + make_interval(secs => $4) END,
    finished_at = CASE WHEN $3 IS NULL AND cardinality($2::text[]) = 0 AND NOT again THEN now() END
WHERE id = $1 AND finished_at IS NULL
RETURNING finished_at IS NOT NULL;
