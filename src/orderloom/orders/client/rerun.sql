-- name: failed
-- The walk up from a child reaches an order without a parent only through COMPLETE ones.
SELECT number, flow, flow_version, status, priority, details, fingerprint = '' AS erased, (
    WITH RECURSIVE above (id) AS (
        SELECT failed.parent
        UNION SELECT parent FROM above JOIN orderloom.orders USING (id) WHERE status = 'COMPLETE'
    )
    SELECT bool_or(id IS NULL) FROM above
) AS ancestors_complete
FROM orderloom.orders failed JOIN orderloom.order_details ON order_number = number
WHERE id = $1
{lock};

-- name: find
SELECT id FROM orderloom.orders WHERE flow = $1 AND idempotency_key = $2 AND rerun_of = $3;

-- name: audit
INSERT INTO orderloom.audit (order_number, actor, entries, message)
VALUES ($1, $2, '[["rerun",null]]', $3);

-- name: chosen_version
SELECT orderloom.chosen_version($1);
