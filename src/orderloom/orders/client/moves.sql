-- name: read
SELECT work.*, flow, flow_version
FROM orderloom.order_work work JOIN orderloom.orders USING (id) WHERE id = $1;

-- name: signals
SELECT name, body::text FROM orderloom.signals WHERE order_number = $1;

-- name: revision
SELECT details::text FROM orderloom.order_revisions WHERE order_number = $1 AND revision = $2;

-- name: set_revision
UPDATE orderloom.order_revisions SET details = $3::text::json
WHERE order_number = $1 AND revision = $2;

-- name: details_before_moves
-- As they were when the order left version $2, unless a step has amended them since. Going forward,
-- details that a `convert` has made are made again, because it may have been corrected.
SELECT details::text FROM orderloom.order_revisions AS own
WHERE order_number = $1 AND moved_from = $2 AND revision > ALL (
    SELECT revision FROM orderloom.order_revisions WHERE order_number = $1 AND moved_from IS NULL
) AND ($3 OR NOT EXISTS (
    SELECT FROM orderloom.order_revisions
    WHERE order_number = $1 AND moved_from < $2 AND revision < own.revision
))
ORDER BY revision DESC LIMIT 1;

-- name: rebind
-- $7 has the new position of each step, in their old order.
WITH children AS (
    UPDATE orderloom.orders SET parent_step = ($7::integer[])[parent_step + 1]
    WHERE parent = $1 AND parent_step <> ($7::integer[])[parent_step + 1]
), children_to_come AS (
    UPDATE orderloom.pending_children
    SET request = (request::jsonb || jsonb_build_object(
        'parent_step', ($7::integer[])[(request ->> 'parent_step')::integer + 1]
    ))::json
    WHERE parent = $1
)
UPDATE orderloom.orders
SET flow_version = $2, plan = $3, awaits = $4::text::jsonb,
    flow_late_at = created_at + make_interval(secs => $5), resolved = $6
WHERE id = $1;

-- name: save
SELECT orderloom.save_one($1);

-- name: seal
-- A new fence stops a dispatcher that has read the order with its old plan. The order is nudged
-- until the new version's code has looked at it.
WITH marked AS (
    UPDATE orderloom.order_revisions SET moved_from = $4 WHERE order_number = $2 AND revision = $3
)
UPDATE orderloom.orders
SET fence = nextval('orderloom.fences'), nudged = coalesce(due_at <= orderloom.now(), false)
WHERE id = $1;
