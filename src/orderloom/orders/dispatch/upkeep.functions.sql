-- Take back the orders of silent nodes, and those that a live node has left lying.
CREATE FUNCTION orderloom.take_back_blocked(stall_after float8, dispatcher text)
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    taken_count bigint;
BEGIN
    WITH assigned AS MATERIALIZED (
        SELECT id, fence, version + version_offset AS version, processing_node AS node,
               in_flight, touched_at,
               processing_node = ANY (ARRAY(
                   SELECT id FROM orderloom.known_nodes WHERE alive
               )) AS node_is_live
        FROM orderloom.orders WHERE processing_node IS NOT NULL
    ), blocked AS MATERIALIZED (
        SELECT assigned.* FROM assigned, LATERAL (
            SELECT fence, version + version_offset AS version FROM orderloom.orders
            WHERE id = assigned.id
              AND (NOT node_is_live OR (NOT assigned.in_flight
                   AND assigned.touched_at < now() - make_interval(secs => stall_after)))
            FOR UPDATE SKIP LOCKED
        ) AS locked
        WHERE (locked.fence - assigned.fence, locked.version - assigned.version) = (0, 0)
    ), taken AS (
        UPDATE orderloom.orders
        SET processing_node = NULL, fence = nextval('orderloom.fences'),
            -- An order that had already passed a limit goes to the front of that limit's queue.
            due_at = CASE WHEN limit_name IS NULL THEN orderloom.now() ELSE created_at END
        FROM blocked WHERE orders.id = blocked.id
        RETURNING number, node, node_is_live
    )
    INSERT INTO orderloom.audit (order_number, actor, node, entries)
    SELECT number, dispatcher, node,
           CASE WHEN node_is_live THEN '[["stalled"]]' ELSE '[["node_lost"]]' END::json
    FROM taken;
    GET DIAGNOSTICS taken_count = ROW_COUNT;
    RETURN taken_count;
END $$;
