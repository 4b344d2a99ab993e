-- name: due
SELECT orderloom.stranded($1) AS id;

-- name: processors
SELECT id, plans FROM orderloom.known_nodes
WHERE 'processor' = ANY (roles) AND alive;

-- name: at_rest
SELECT id FROM orderloom.orders
WHERE status IN ('SCHEDULED', 'IN_PROGRESS', 'ROLLING_BACK') AND plan <> ALL ($1)
  AND processing_node IS NULL AND attention IS NULL;
