-- name: submit
-- Gives up at once on a duplicate that is still uncommitted, so that the rest can go in without it.
SELECT orderloom.submit($1) FROM set_config('lock_timeout', '50ms', true);

-- name: get
SELECT * FROM orderloom.order_documents WHERE id = $1;

-- name: taken
SELECT ARRAY(
    SELECT wanted FROM unnest($1::text[]) AS wanted
    WHERE EXISTS (SELECT FROM orderloom.orders WHERE id = wanted)
       OR EXISTS (SELECT FROM orderloom.pruned_names WHERE digest = orderloom.name_digest('', wanted))
);

-- name: statuses
SELECT id, status, attention IS NOT NULL AS needs_attention, waiting_for IS NOT NULL AS waiting
FROM unnest($1::text[]) AS wanted (order_id),
     LATERAL (SELECT * FROM orderloom.orders WHERE id = order_id LIMIT 1) AS found;
