-- name: search
SELECT number, 0, id, flow, details::text
FROM orderloom.orders JOIN orderloom.order_details ON order_number = number
WHERE order_number > $1::bigint + $2::integer AND flow = ANY ($4::text[])
  AND (id ~* $5 OR details::text ~* $5)
ORDER BY order_number
LIMIT $3;

-- name: search_revisions
SELECT number, revision, id, flow, details::text
FROM orderloom.orders JOIN orderloom.order_revisions ON order_number = number
WHERE (order_number, revision) > ($1, $2) AND flow = ANY ($4::text[]) AND details::text ~* $5
ORDER BY order_number, revision
LIMIT $3;

-- name: pruned_of
SELECT person, order_id FROM unnest($1::text[]) AS person
JOIN orderloom.pruned_owners ON owner = orderloom.person_digest(person);

-- name: is_pruned
SELECT EXISTS (SELECT FROM orderloom.pruned_names WHERE digest = orderloom.name_digest('', $1));

-- name: existing
SELECT ARRAY(SELECT id FROM orderloom.orders WHERE id = ANY ($1::text[]) ORDER BY id);

-- name: unfinished
SELECT ARRAY(
    SELECT id FROM orderloom.orders
    WHERE id = ANY ($1::text[]) AND status NOT IN ('COMPLETE', 'FAILED')
);

-- name: relatives
SELECT ARRAY(
    SELECT id FROM orderloom.orders WHERE parent = ANY ($1::text[])
    UNION SELECT id FROM orderloom.orders WHERE rerun_of = ANY ($1)
    UNION SELECT rerun_of FROM orderloom.orders WHERE id = ANY ($1) AND rerun_of IS NOT NULL
    UNION SELECT order_id FROM orderloom.pruned_owners
    WHERE owner = ANY (ARRAY(SELECT orderloom.name_digest('', id) FROM unnest($1) AS id))
);

-- name: lock_ended
-- Lock each order before its details. A rerun does the same, so the two cannot deadlock.
SELECT number, id
FROM orderloom.orders JOIN orderloom.order_details ON order_number = number
WHERE id = ANY ($1::text[]) AND status IN ('COMPLETE', 'FAILED')
ORDER BY number
FOR UPDATE;

-- name: details
-- The current details have no revision here.
SELECT number, revision, id, flow, details::text
FROM orderloom.orders JOIN (
    SELECT order_number, NULL AS revision, details FROM orderloom.order_details
    WHERE order_number = ANY ($1::bigint[])
    UNION ALL
    SELECT order_number, revision, details FROM orderloom.order_revisions
    WHERE order_number = ANY ($1)
) AS all_details ON order_number = number
WHERE id = ANY ($2::text[]);

-- name: set_details
-- The fingerprint goes too, because it would confirm a guess at what the details held.
WITH earlier AS (
    UPDATE orderloom.order_revisions SET details = $3::text::json
    WHERE order_number = $1 AND revision = $2
)
UPDATE orderloom.order_details
SET fingerprint = '', details = CASE WHEN $2 IS NULL THEN $3::json ELSE details END
WHERE order_number = $1;

-- name: blank
-- Nothing says which parts of a result, a signal or an error's text are personal, so all of it goes.
WITH signals AS (
    UPDATE orderloom.signals SET body = 'null', idempotency_key = NULL
    WHERE order_number = ANY ($1::bigint[])
), remembered AS (
    INSERT INTO orderloom.pruned_names
    SELECT digest FROM orderloom.keyed_signal_digests WHERE order_id = ANY ($2::text[])
    ON CONFLICT DO NOTHING
), keys AS (
    DELETE FROM orderloom.signal_keys WHERE order_id = ANY ($2::text[])
), audit AS (
    UPDATE orderloom.audit SET message = NULL, traceback = NULL
    WHERE order_number = ANY ($1) AND num_nonnulls(message, traceback) > 0
)
UPDATE orderloom.orders
SET results = '{}', parent_key = NULL, progress = (progress::jsonb #- '{failure,message}')::json
WHERE id = ANY ($2);

-- name: blank_in_parents
-- The result of the step that started a child has that child's failure, with its message.
UPDATE orderloom.orders
SET results = results || (
    SELECT coalesce(jsonb_object_agg(step, (
        SELECT json_object_agg(key, CASE WHEN child ->> 'id' = ANY ($1::text[])
                                         THEN (child::jsonb #- '{failure,message}')::json
                                         ELSE child END)
        FROM json_each(result::json) AS started (key, child)
    )::text), '{}')
    FROM jsonb_each_text(results) AS each (step, result)
    WHERE CASE WHEN json_typeof(result::json) = 'object' THEN EXISTS (
        SELECT FROM json_each(result::json)
        WHERE value ->> 'id' = ANY ($1) AND json_typeof(value -> 'failure') = 'object'
    ) END
)
WHERE id = ANY (ARRAY(SELECT parent FROM orderloom.orders WHERE id = ANY ($1) AND status = 'FAILED'));

-- name: kept_keys
SELECT id, key FROM orderloom.kept_signals
WHERE id > $1 AND key !~ '^erased-[0-9a-f]{32}$'
ORDER BY id LIMIT $2;

-- name: make_key_secret
INSERT INTO orderloom.order_key_secret VALUES (gen_random_uuid()) ON CONFLICT DO NOTHING;

-- name: erase_kept_keys
UPDATE orderloom.kept_signals
SET key = orderloom.erased_key(key), idempotency_key = orderloom.erased_key(idempotency_key)
WHERE id = ANY ($1::bigint[]) AND key !~ '^erased-[0-9a-f]{32}$';

-- name: numbers
SELECT ARRAY(SELECT number FROM orderloom.orders WHERE id = ANY ($1::text[]));

-- name: lock_kept
SELECT id, key, body::text FROM orderloom.kept_signals
WHERE flow = $1 AND name = $2 AND (key ~* $3 OR body::text ~* $3)
ORDER BY id FOR UPDATE;

-- name: set_kept
UPDATE orderloom.kept_signals SET body = $2::text::json WHERE id = $1;
