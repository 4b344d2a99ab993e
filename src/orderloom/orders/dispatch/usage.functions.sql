-- For each limit, the orders that hold a permit and those that wait for one.
CREATE FUNCTION orderloom.limit_usage()
RETURNS TABLE (name text, in_use bigint, waiting bigint, longest_wait float8)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT limit_name, count(*) - count(due_at), count(due_at),
           extract(epoch FROM orderloom.now() - min(due_at))::float8
    FROM (
        SELECT limit_name, due_at FROM orderloom.orders WHERE processing_node IS NOT NULL
        UNION ALL
        SELECT limited.*
        FROM orderloom.queued_plans plans, (VALUES (false), (true)) AS lane (is_new),
        LATERAL (
            SELECT limit_name, due_at FROM orderloom.queued_orders queued
            -- The name of a queue without a limit begins with two spaces.
            WHERE (queued.plan, queued.is_new) = (plans.plan, lane.is_new) AND queue > ' !'
              AND due_at <= orderloom.now()
            ORDER BY queue OFFSET 0
        ) AS limited
    ) AS orders
    WHERE limit_name <> '(pause)'
    GROUP BY limit_name;
END $$;
