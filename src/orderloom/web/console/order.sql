-- name: get
SELECT documents.*, processing_node, due_at, due_at <= orderloom.now() AS is_due, cancel_requested
FROM orderloom.order_documents documents JOIN orderloom.orders USING (id)
WHERE id = $1;

-- name: recent_writes_start
SELECT min(id) FROM (
    SELECT id FROM orderloom.audit WHERE order_number = $1 ORDER BY id DESC LIMIT $2
) AS recent;
