-- The unfinished orders, counted by where they stand. With a large backlog the planner would
-- rather read the whole table, ended orders and all.
CREATE FUNCTION orderloom.count_open_orders() RETURNS TABLE (
    flow text, version integer, status text, step text, orders bigint, waiting bigint, stuck bigint,
    late bigint, paused bigint, due bigint, due_since timestamptz
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    any_paused boolean := EXISTS (SELECT FROM orderloom.flow_pauses);
BEGIN
    RETURN QUERY
    SELECT o.flow, flow_version, o.status, current_step, count(*), count(waiting_for),
           count(attention), count(*) FILTER (WHERE o.late),
           count(*) FILTER (WHERE any_paused AND orderloom.is_held_up(
               o.flow, o.status, in_flight, current_step, limit_name, limit_key
           )),
           count(*) FILTER (WHERE due_at <= orderloom.now() AND limit_name IS NULL),
           min(due_at) FILTER (WHERE due_at <= orderloom.now() AND limit_name IS NULL)
    FROM orderloom.orders o
    WHERE o.status IN ('SCHEDULED', 'IN_PROGRESS', 'ROLLING_BACK')
    GROUP BY 1, 2, 3, 4;
END $$;
