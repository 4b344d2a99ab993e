-- name: is_busy
SELECT EXISTS (
    SELECT FROM orderloom.orders
    WHERE (processing_node IS NOT NULL AND attention IS DISTINCT FROM 'overrun')
       OR (due_at <= orderloom.now() + make_interval(secs => $1)
           AND (attention IS NULL OR nudged OR due_at <= $2))
);

-- name: now
SELECT orderloom.now();

-- name: set_clock
CREATE OR REPLACE FUNCTION orderloom.now() RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE RETURN statement_timestamp() + interval '{seconds:f} seconds';
