-- name: now
SELECT orderloom.now();

-- name: set_clock
CREATE OR REPLACE FUNCTION orderloom.now() RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE RETURN statement_timestamp() + interval '{seconds:f} seconds';

-- name: look_ahead
-- An order that needs attention may be retried for ever, so only its attempt that was due counts.
-- The same goes for a failed tick. If attempts that overran hold all of a limit's permits, the
-- orders that wait for that limit do not count either.
-- What comes next is read in the same statement. Otherwise an order could become due in between, and
-- be in neither answer.
WITH blocked AS MATERIALIZED (
    SELECT limit_name, limit_key FROM orderloom.orders
    WHERE processing_node IS NOT NULL AND attention = 'overrun' AND limit_name IS NOT NULL
    GROUP BY 1, 2
    HAVING count(*) >= (
        SELECT min((limits -> limit_name ->> 'at_once')::integer) FROM orderloom.known_nodes
    )
), moving AS (
    SELECT due_at, coalesce(
        due_at > orderloom.now() AND status = 'IN_PROGRESS' AND cause IS NOT NULL
        AND plan || '/' || current_step = ANY ($3), false
    ) AS can_skip
    FROM orderloom.orders
    LEFT JOIN orderloom.limit_clocks ON (name, key) = (limit_name, coalesce(limit_key, ''))
    WHERE (processing_node IS NOT NULL AND attention IS DISTINCT FROM 'overrun')
       OR (due_at IS NOT NULL
           AND greatest(due_at, opens_at) <= orderloom.now() + make_interval(secs => $1)
           AND (attention IS NULL OR nudged OR due_at <= $2)
           AND NOT (limit_name IS NOT DISTINCT FROM '(pause)' AND orderloom.is_paused(flow, limit_key))
           AND ((limit_name, limit_key) IN (SELECT * FROM blocked)) IS NOT TRUE)
    UNION ALL
    SELECT next_tick, false FROM orderloom.schedules
    WHERE paused_by IS NULL AND NOT orderloom.is_paused('*', '') AND (next_tick <= orderloom.now() OR retry_at <= $2 OR (
        failures = 0 AND retry_at IS NOT NULL
    ))
), coming (moment, repeats) AS (
    SELECT greatest(due_at, opens_at), polls > 0 OR cause IS NOT NULL OR limit_name IS NOT NULL
    FROM orderloom.orders
    LEFT JOIN orderloom.limit_clocks ON (name, key) = (limit_name, coalesce(limit_key, ''))
    WHERE due_at IS NOT NULL AND attention IS NULL
    UNION ALL
    SELECT late_at, false FROM orderloom.orders WHERE NOT late AND late_at IS NOT NULL
    UNION ALL
    SELECT next_tick, true FROM orderloom.schedules WHERE paused_by IS NULL
)
SELECT coalesce(bool_or(NOT can_skip), false), min(due_at) FILTER (WHERE can_skip),
       (SELECT min(moment) FROM coming WHERE moment > orderloom.now()),
       (SELECT min(moment) FROM coming WHERE moment > orderloom.now() AND NOT repeats)
FROM moving;
