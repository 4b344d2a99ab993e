-- name: save_batch
-- Gives up on a locked row at once, so that the others can be saved without it.
SELECT orderloom.save($1) FROM set_config('lock_timeout', '50ms', true);

-- name: assigned_since
SELECT * FROM orderloom.assigned_since($1, $2);

-- name: read
SELECT * FROM orderloom.order_work WHERE id = $1;

-- name: signal_bodies
SELECT name, position, body, coalesce(sender, 'unknown') AS sender FROM orderloom.signals
WHERE order_number = $1 AND position = ANY ($2);

-- name: earlier_details
SELECT details FROM orderloom.order_revisions WHERE order_number = $1 AND revision = $2;

-- name: cancel_children
SELECT orderloom.cancel_children($1);

-- name: children
SELECT id, status, coalesce(progress -> 'failure', 'null') AS failure
FROM orderloom.orders WHERE parent = $1 AND parent_step = $2;

-- name: pardon
UPDATE orderloom.orders SET pardons = pardons + 1
WHERE id = ANY ($1) AND status IN ('IN_PROGRESS', 'ROLLING_BACK');

-- name: give_back
UPDATE orderloom.orders
SET processing_node = NULL, fence = nextval('orderloom.fences'),
    due_at = orderloom.now() + make_interval(secs => $3), attention = coalesce($4, attention)
WHERE id = $1 AND fence = $2 AND processing_node IS NOT NULL;

-- name: chosen_version
SELECT orderloom.chosen_version($1);
