-- name: choices
SELECT flow, version, chosen_by FROM orderloom.flow_choices;

-- name: use
INSERT INTO orderloom.flow_choices (flow, version, chosen_by) VALUES ($1, $2, $3)
ON CONFLICT (flow) DO UPDATE SET version = $2, chosen_by = $3;

-- name: use_latest
DELETE FROM orderloom.flow_choices WHERE flow = $1;

-- name: offers
-- A plan's id is "flow/version/hash".
SELECT split_part(plan, '/', 1) AS flow, split_part(plan, '/', 2)::integer AS version,
       array_agg(node_name ORDER BY node_name) AS nodes
FROM orderloom.known_nodes, unnest(plans) AS plan
GROUP BY 1, 2;

-- name: pauses
SELECT flow, nullif(step, '') AS step, paused_by, reason, paused_at FROM orderloom.flow_pauses
ORDER BY paused_at, flow, step;

-- name: pause
INSERT INTO orderloom.flow_pauses AS stored (flow, step, paused_by, reason) VALUES ($1, $2, $3, $4)
ON CONFLICT (flow, step) DO UPDATE SET reason = coalesce($4, stored.reason);

-- name: resume
DELETE FROM orderloom.flow_pauses WHERE $1 IN ('*', flow) AND step = coalesce($2, step);
