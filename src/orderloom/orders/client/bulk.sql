-- name: propose
WITH action AS MATERIALIZED (
    SELECT nextval(pg_get_serial_sequence('orderloom.bulk_actions', 'id')) AS id
), found AS MATERIALIZED (
    SELECT matches.*, flow, status, current_step FROM ({matches}) AS matches, LATERAL (
        SELECT flow, status, current_step FROM orderloom.orders WHERE id = matches.id LIMIT 1
    ) AS found
), targets AS (
    INSERT INTO orderloom.bulk_targets (action_id, order_number, order_id, status, step)
    SELECT action.id, number, found.id, status, current_step FROM action, found
)
INSERT INTO orderloom.bulk_actions (id, action, filter, to_version, actor, matched, flows)
OVERRIDING SYSTEM VALUE
SELECT (TABLE action), {action}::text, {filter}::text::json, {to_version}::integer, {actor}::text,
       count(*), coalesce(array_agg(DISTINCT flow), '{{}}')
FROM found
RETURNING *

-- name: get
SELECT * FROM orderloom.bulk_actions WHERE id = $1;

-- name: list
SELECT * FROM orderloom.bulk_actions WHERE state <> 'proposed' AND id < $1 ORDER BY id DESC LIMIT $2;

-- name: first_targets
SELECT order_id, status, step FROM orderloom.bulk_targets
WHERE action_id = $1 ORDER BY order_number LIMIT $2;

-- name: start
UPDATE orderloom.bulk_actions
SET state = 'running', actor = $2, reason = $3, updated_at = orderloom.now()
WHERE id = $1 AND state = 'proposed' AND created_at > orderloom.now() - $4::interval
RETURNING *;

-- name: stop
-- The reason and the error's text may name a person, so they go when an action ends.
UPDATE orderloom.bulk_actions
SET state = 'stopped', reason = NULL, updated_at = orderloom.now(),
    filter = jsonb_set(filter::jsonb, '{error}', '"…"', false)::json
WHERE id = $1 AND state = 'running';

-- name: running
-- A rerun is left to a process whose app has the orders' flows, and a move to one that has the version.
SELECT id FROM orderloom.bulk_actions
WHERE state = 'running' AND (action <> 'rerun' OR flows <@ $1::text[])
  AND (action <> 'move' OR ARRAY(SELECT unnest(flows) || '/' || to_version) <@ $2::text[])
ORDER BY id;

-- name: lock
SELECT * FROM orderloom.bulk_actions WHERE id = $1 AND state = 'running' FOR UPDATE;

-- name: lock_orders
-- An order that another transaction holds is left for a later batch.
SELECT id, status, current_step AS step, cancel_requested,
       processing_node IS NOT NULL AND attention IS DISTINCT FROM 'overrun' AS is_at_work,
       progress ->> 'starts_at' IS NOT NULL AND num_nulls(attention, cause) = 2 AS sleeping
FROM orderloom.orders
WHERE id = ANY ($1::text[]) FOR UPDATE SKIP LOCKED;

-- name: existing
SELECT id FROM orderloom.orders WHERE id = ANY ($1::text[]);

-- name: record
WITH reached AS (
    DELETE FROM orderloom.bulk_targets WHERE action_id = $1 AND order_number IN (
        SELECT order_number FROM (
            SELECT order_number, order_id FROM orderloom.bulk_targets
            WHERE action_id = $1 ORDER BY order_number LIMIT $2
        ) AS batch
        WHERE order_id = ANY ($3::text[])
    )
)
UPDATE orderloom.bulk_actions
SET done = $4, skipped = $5::text::jsonb, updated_at = orderloom.now(),
    state = CASE WHEN $6 THEN 'finished' ELSE state END, reason = CASE WHEN NOT $6 THEN reason END,
    filter = CASE WHEN $6 THEN jsonb_set(filter::jsonb, '{error}', '"…"', false)::json ELSE filter END
WHERE id = $1
RETURNING *;

-- name: forget_proposals_by_error
WITH forgotten AS (
    DELETE FROM orderloom.bulk_actions WHERE state = 'proposed' AND filter->>'error' IS NOT NULL
    RETURNING id
)
DELETE FROM orderloom.bulk_targets WHERE action_id = ANY (ARRAY(TABLE forgotten));

-- name: forget_old
WITH forgotten AS (
    DELETE FROM orderloom.bulk_actions
    WHERE state <> 'running' AND updated_at
        < orderloom.now() - CASE WHEN state = 'proposed' THEN $1::interval ELSE $2::interval END
    RETURNING id
)
DELETE FROM orderloom.bulk_targets WHERE action_id = ANY (ARRAY(TABLE forgotten));
