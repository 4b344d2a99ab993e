CREATE VIEW orderloom.queued_orders AS
SELECT plan, fence = 0 AS is_new,
       orderloom.queue_of(limit_name, limit_key, tenant, priority) COLLATE "C" AS queue,
       due_at, number, id, fence, flow, tenant, priority, limit_name, limit_key
FROM orderloom.orders WHERE due_at IS NOT NULL;

-- The queues that have a due order. Each costs one look into the index, however long it is.
CREATE FUNCTION orderloom.due_queues(of_plan text, of_new boolean, previous text, most integer)
RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET enable_incremental_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    first_due timestamptz;
    newest_due timestamptz;
BEGIN
    FOR counted IN 1..most LOOP
        SELECT queue, due_at INTO previous, first_due FROM orderloom.queued_orders
        WHERE plan = of_plan AND is_new = of_new AND queue > previous
        ORDER BY queue, due_at LIMIT 1;

        -- Every tenant may have a queue that only sleeps. If anything is due at all, one walk
        -- along the index passes such queues faster than a look at each.
        IF first_due > orderloom.now() THEN
            IF newest_due IS NULL THEN
                SELECT due_at INTO newest_due FROM orderloom.queued_orders
                WHERE plan = of_plan AND is_new = of_new AND due_at <= orderloom.now()
                ORDER BY due_at DESC LIMIT 1;
                EXIT WHEN NOT FOUND;
            END IF;
            SELECT queue INTO previous FROM orderloom.queued_orders
            WHERE plan = of_plan AND is_new = of_new AND queue > previous AND due_at <= newest_due
            ORDER BY queue, due_at LIMIT 1;
        END IF;

        EXIT WHEN previous IS NULL;
        RETURN NEXT previous;
    END LOOP;
END $$;

-- What a dispatcher needs for one round: the live nodes with what they hold, and the first orders
-- of some queues. A sweep reads every queue from its start. Any other round reads on in the
-- `unfinished` queues, and in those that an order has joined since `arrived_after`. Likewise it
-- looks only at fences that a node held last time, or that are newer. All that it leaves out of
-- these indexes is dead entries, and orders whose transaction committed late.
CREATE FUNCTION orderloom.survey(
    held_before jsonb, newest_fence bigint, lookahead jsonb,
    sweep_after jsonb, most_queues integer, unfinished jsonb, arrived_after timestamptz
) RETURNS json LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET enable_incremental_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        WITH live AS MATERIALIZED (
            SELECT id, alive, plans, limits, capacity, held.*
            FROM orderloom.known_nodes node, LATERAL (
                SELECT coalesce(json_agg(json_build_array(
                           flow, tenant, limit_name, limit_key, overran, fences
                       )), '[]') AS holdings,
                       coalesce(sum(cardinality(fences)) FILTER (WHERE NOT overran), 0) AS load
                FROM (
                    SELECT flow, tenant, limit_name, coalesce(limit_key, '') AS limit_key,
                           attention IS NOT DISTINCT FROM 'overrun' AS overran,
                           array_agg(fence) AS fences
                    FROM (
                        SELECT flow, tenant, limit_name, limit_key, attention, fence
                        FROM orderloom.orders
                        WHERE processing_node = node.id AND fence = ANY (
                            ARRAY(SELECT jsonb_array_elements(held_before -> node.id)::bigint)
                        )
                        UNION ALL
                        SELECT flow, tenant, limit_name, limit_key, attention, fence
                        FROM orderloom.orders
                        WHERE processing_node = node.id
                          AND fence > CASE WHEN held_before ? node.id THEN newest_fence ELSE 0 END
                    ) AS assigned
                    GROUP BY 1, 2, 3, 4, 5
                ) AS alike
            ) AS held
            -- A dead node's permits count until its orders are back at the head of their queues.
            WHERE capacity > 0 AND (alive OR held_before -> node.id <> '[]' OR held_before = '{}')
        ), lanes AS MATERIALIZED (
            SELECT plan, is_new,
                   sum(greatest(capacity + coalesce((lookahead ->> id)::integer, 0) - load, 0)) AS room
            FROM live, unnest(plans) AS plan, (VALUES (false), (true)) AS lane (is_new)
            GROUP BY plan, is_new
        ), continued AS MATERIALIZED (
            SELECT * FROM jsonb_to_recordset(unfinished) AS (
                plan text, is_new boolean, queue text COLLATE "C",
                after_due timestamptz, after_number bigint, known integer
            )
        ), joined AS MATERIALIZED (
            SELECT lanes.plan, lanes.is_new, arrivals.* FROM lanes, LATERAL (
                SELECT queue, min(due_at) AS first_due, max(due_at) AS last_due FROM (
                    SELECT queue, due_at FROM orderloom.queued_orders queued
                    WHERE (queued.plan, queued.is_new) = (lanes.plan, lanes.is_new)
                      AND due_at > arrived_after AND due_at <= orderloom.now()
                    ORDER BY due_at
                ) AS arrived
                GROUP BY queue
            ) AS arrivals
            WHERE sweep_after IS NULL
        ), wanted AS MATERIALIZED (
            SELECT *, true AS follows_on FROM continued
            UNION ALL
            SELECT plan, is_new, queue, first_due, 0, 0, false FROM joined
            WHERE (plan, is_new, queue) NOT IN (SELECT plan, is_new, queue FROM continued)
            UNION ALL
            SELECT plan, is_new, queue COLLATE "C", '-infinity', 0, 0, true
            FROM lanes, orderloom.due_queues(
                plan, is_new, coalesce(sweep_after -> plan ->> is_new::integer, ''), most_queues
            ) AS queue
            WHERE sweep_after IS NOT NULL
        ), sized AS MATERIALIZED (
            SELECT wanted.*, greatest(room::bigint / queues + 2 - known, 0) AS depth
            FROM wanted JOIN lanes USING (plan, is_new) JOIN (
                SELECT plan, is_new, count(*) AS queues FROM wanted GROUP BY plan, is_new
            ) AS counted USING (plan, is_new)
        )
        SELECT json_build_object(
            'now', orderloom.now(),
            'server_started', pg_postmaster_start_time(),
            'last_arrival', (SELECT max(last_due) FROM joined),
            'nodes', (SELECT coalesce(json_agg(live), '[]') FROM live),
            'readings', (
                SELECT coalesce(json_agg(json_build_array(
                    plan, is_new, queue, follows_on, read_count = depth, orders, flow, tenant, priority,
                    limit_name, limit_key, (
                        SELECT opens_at FROM orderloom.limit_clocks
                        WHERE name = limit_name AND key = limit_key
                    )
                )), '[]')
                FROM sized, LATERAL (
                    SELECT count(*) AS read_count,
                           coalesce(
                               json_agg(json_build_array(due_at, number, id, fence)), '[]'
                           ) AS orders,
                           coalesce(min(flow COLLATE "C"), '') AS flow,
                           coalesce(min(tenant COLLATE "C"), '') AS tenant,
                           coalesce(min(priority), 0) AS priority,
                           min(limit_name) AS limit_name, coalesce(min(limit_key), '') AS limit_key
                    FROM (
                        SELECT * FROM orderloom.queued_orders queued
                        WHERE (queued.plan, queued.is_new, queued.queue)
                            = (sized.plan, sized.is_new, sized.queue)
                          AND (due_at, number) > (after_due, after_number)
                          AND due_at <= orderloom.now()
                        ORDER BY due_at, number LIMIT depth
                    ) AS first_orders
                ) AS reading
                -- A pause is a limit that lets nobody pass while it lasts, and everybody after it.
                WHERE depth > 0 AND CASE WHEN limit_name = '(pause)'
                                         THEN NOT orderloom.is_paused(flow, limit_key) ELSE true END
            )
        )
    );
END $$;
