-- name: get
SELECT documents.*, orders.processing_node AS node, orders.due_at AS next_at,
       orders.due_at <= orderloom.now() AS is_due, orders.cancel_requested AS cancelled,
       orderloom.is_bound_by_children(id) AS bound_by_children, orderloom.now()
FROM orderloom.order_documents documents JOIN orderloom.orders USING (id)
WHERE id = $1;

-- name: earlier_details
-- Those from before a move have another model, with other personal fields.
SELECT revision, details FROM orderloom.order_revisions WHERE order_number = $1 AND revision > ALL (
    SELECT revision FROM orderloom.order_revisions WHERE order_number = $1 AND moved_from IS NOT NULL
)
ORDER BY revision DESC LIMIT $2;
