-- name: request
INSERT INTO orderloom.erasures (person, order_id, actor, plain_person, order_ids, uid)
VALUES ($1, $2, $3, $4, array_remove(ARRAY[$2::text], NULL), gen_random_uuid())
RETURNING *;

-- name: get
SELECT * FROM orderloom.erasures WHERE id = $1;

-- name: page
SELECT * FROM orderloom.erasures WHERE id < $1 ORDER BY id DESC LIMIT $2;

-- name: held_up
SELECT * FROM orderloom.erasures
WHERE finished_at IS NULL
  AND (error IS NOT NULL OR cardinality(waiting_for) > 0 OR requested_at < now() - interval '1 min')
ORDER BY error IS NULL, id LIMIT 5;

-- name: untold
SELECT uid, plain_person AS person, order_id, order_ids AS orders FROM orderloom.erasures
WHERE uid IS NOT NULL AND passed_at IS NOT NULL AND told IS DISTINCT FROM cardinality(order_ids)
ORDER BY id LIMIT 100;

-- name: note_told
UPDATE orderloom.erasures SET told = noted.told
FROM unnest($1::uuid[], $2::integer[]) AS noted (uid, told) WHERE erasures.uid = noted.uid;

-- name: passed
SELECT id, passed_at, requested_at FROM orderloom.erasures
WHERE finished_at IS NULL AND passed_at IS NOT NULL AND error IS NULL AND NOT again
  AND cardinality(waiting_for) = 0 AND (uid IS NULL OR told = cardinality(order_ids));

-- name: finish
-- Only if no other pass has begun or become due since the sinks were asked.
UPDATE orderloom.erasures
SET sinks_left = $3, finished_at = CASE WHEN cardinality($3::text[]) = 0 THEN now() END
FROM unnest($1::bigint[], $2::timestamptz[]) AS seen (id, passed_at)
WHERE (erasures.id, erasures.passed_at) = (seen.id, seen.passed_at)
  AND finished_at IS NULL AND NOT again AND waiting_for IS NOT NULL
RETURNING erasures.id, finished_at;
