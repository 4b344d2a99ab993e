-- name: changed
-- If orders of both the old and the new steps exist, both codes must be able to start, so that each
-- can finish its own.
SELECT flow, flow_version, (SELECT progress FROM orderloom.orders WHERE id = an_order) FROM (
    SELECT flow, flow_version, min(id) AS an_order
    FROM orderloom.orders JOIN unnest($1::text[], $2::integer[], $3::text[])
        AS known (flow, flow_version, own_plan) USING (flow, flow_version)
    WHERE status IN ('SCHEDULED', 'IN_PROGRESS', 'ROLLING_BACK')
    GROUP BY flow, flow_version
    HAVING NOT bool_or(plan = own_plan)
) AS changed
ORDER BY flow, flow_version;

-- name: missing
SELECT flow, flow_version, count(*), 'unfinished orders' FROM orderloom.orders
WHERE status IN ('SCHEDULED', 'IN_PROGRESS', 'ROLLING_BACK') AND plan <> ALL ($1)
GROUP BY 1, 2 ORDER BY 1, 2;

-- name: has_pending_children
SELECT to_regclass('orderloom.pending_children') IS NOT NULL;

-- name: missing_for_pending
SELECT request ->> 'flow', (request ->> 'flow_version')::integer, count(*),
       'children that wait for their turn'
FROM orderloom.pending_children WHERE request ->> 'plan' <> ALL ($1)
GROUP BY 1, 2 ORDER BY 1, 2;
