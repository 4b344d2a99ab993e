-- name: awaited
SELECT ARRAY(SELECT unnest(waiting_for) FROM orderloom.erasures WHERE finished_at IS NULL);

-- name: claim
-- Release 0.1 gives no uid, and took any name or address for an id. Those are kept off the log.
UPDATE orderloom.erasures
SET busy_until = now() + make_interval(secs => $1), waiting_for = NULL, again = false,
    finished_at = NULL, passed_at = NULL, repeat_at = NULL,
    uid = coalesce(uid, CASE WHEN coalesce(plain_person, '') !~ '[@ ]' THEN gen_random_uuid() END)
WHERE id IN (
    SELECT id FROM orderloom.erasures AS due
    WHERE (busy_until IS NULL OR busy_until < now()) AND (
        passed_at IS NULL OR repeat_at < now()
        OR (finished_at IS NULL AND (
            again OR waiting_for IS NULL OR error IS NOT NULL OR waiting_for && $2::text[]
        ))
    ) AND (error IS NULL OR $3::bigint[] IS NULL OR EXISTS (
        SELECT FROM orderloom.erasures AS asked
        WHERE id = ANY ($3) AND (plain_person = due.plain_person OR order_id = due.order_id)
    ))
    ORDER BY id LIMIT 1000
    FOR UPDATE SKIP LOCKED
)
RETURNING id, person, plain_person, heard, order_ids;

-- name: renew
UPDATE orderloom.erasures SET busy_until = now() + make_interval(secs => $2)
WHERE id = ANY ($1::bigint[]) AND busy_until IS NOT NULL;

-- name: note_orders
UPDATE orderloom.erasures
SET order_ids = ARRAY(SELECT DISTINCT unnest(order_ids || $2::text[])), again = again OR $3
WHERE id = $1;

-- name: note_steps
UPDATE orderloom.erasures SET steps = noted.steps::jsonb
FROM unnest($1::bigint[], $2::text[]) AS noted (id, steps)
WHERE erasures.id = noted.id AND finished_at IS NULL;

-- name: settle
UPDATE orderloom.erasures
SET waiting_for = $2, error = $3, passed_at = now(),
    busy_until = CASE WHEN $3::text IS NOT NULL THEN now() + make_interval(secs => $4) END
WHERE id = $1 AND finished_at IS NULL;
