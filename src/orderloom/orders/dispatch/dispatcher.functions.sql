CREATE TYPE orderloom.wanted_permit AS (id text, fence bigint, gap float8, spare integer);

-- Whether an order may pass its limit now. If so, the limit's clock moves on by `gap` seconds.
-- `spare` is how many permits the dispatcher found free when `newest_fence` was the newest.
CREATE FUNCTION orderloom.take_permit(
    wanted orderloom.wanted_permit, newest_fence bigint, slack float8
) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- The statement may have waited for the dispatchers' lock.
    moment  timestamptz := orderloom.now() + (clock_timestamp() - statement_timestamp());
    gap     interval := make_interval(secs => wanted.gap);
    waiting record;
    start   timestamptz;
BEGIN
    SELECT limit_name AS name, coalesce(limit_key, '') AS key, fence, due_at INTO waiting
    FROM orderloom.orders WHERE id = wanted.id FOR UPDATE SKIP LOCKED;
    IF (waiting.name IS NOT NULL AND waiting.fence = wanted.fence AND waiting.due_at <= moment)
        IS NOT TRUE THEN
        RETURN false;
    END IF;

    IF wanted.spare IS NOT NULL AND wanted.spare <= (
        SELECT count(*) FROM orderloom.orders
        WHERE processing_node = ANY (ARRAY(SELECT id FROM orderloom.known_nodes)) AND fence > newest_fence
          AND limit_name = waiting.name AND coalesce(limit_key, '') = waiting.key
    ) THEN
        RETURN false;
    END IF;

    IF gap IS NULL THEN
        RETURN true;
    END IF;
    start := greatest(waiting.due_at, moment - make_interval(secs => slack));
    INSERT INTO orderloom.limit_clocks AS clock VALUES (waiting.name, waiting.key, start + gap)
    ON CONFLICT (name, key) DO UPDATE SET opens_at = greatest(clock.opens_at, start) + gap
    WHERE clock.opens_at <= moment;
    RETURN FOUND;
END $$;

-- Give each order to its node, unless it has moved since the dispatcher read its fence, or its
-- limit is closed. Returns the ids of those that were not given. The lock makes fences visible in
-- the order that they were drawn, and lets one dispatcher at a time count permits.
CREATE FUNCTION orderloom.assign(
    order_ids text[], known_fences bigint[], node_ids text[],
    wanted_permits orderloom.wanted_permit[], newest_fence bigint, slack float8, dispatcher text
) RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    wanted    orderloom.wanted_permit;
    permitted text[] := '{}';
    given     text[];
    least_fence bigint;
BEGIN
    -- Dispatchers of all releases must take one lock. This is the name that 0.2.0 gave it.
    PERFORM pg_advisory_xact_lock(hashtextextended('orderloom.assign_3d5bc0d336', 0));

    -- A replica that takes over may lack the newest fences. They keep up with the clock, in
    -- microseconds, so that it never draws one of those again. The margin is for the fences that
    -- others draw meanwhile, without the lock.
    least_fence := greatest(newest_fence, extract(epoch FROM clock_timestamp()) * 1000000);
    IF nextval('orderloom.fences') < least_fence THEN
        PERFORM setval('orderloom.fences', least_fence + 10000);
    END IF;

    FOREACH wanted IN ARRAY wanted_permits LOOP
        IF orderloom.take_permit(wanted, newest_fence, slack) THEN
            permitted := permitted || wanted.id;
        END IF;
    END LOOP;

    WITH free AS MATERIALIZED (
        SELECT wish.id, node
        FROM unnest(order_ids, known_fences, node_ids) AS wish (id, fence, node), LATERAL (
            SELECT due_at, fence, limit_name FROM orderloom.orders WHERE id = wish.id
            FOR UPDATE SKIP LOCKED
        ) AS locked
        -- The needless arithmetic keeps the planner from moving these tests into the subquery, where
        -- it would choose another index than the primary key.
        WHERE locked.due_at + interval '0' <= orderloom.now() AND locked.fence - wish.fence = 0
          AND (locked.limit_name IS NULL OR wish.id = ANY (permitted))
    ), assigned AS (
        UPDATE orderloom.orders
        SET processing_node = free.node, fence = nextval('orderloom.fences'),
            due_at = NULL, touched_at = now()
        FROM free WHERE orders.id = free.id
        RETURNING orders.id, number, node, polls
    ), audited AS (
        INSERT INTO orderloom.audit (order_number, actor, node, entries)
        SELECT number, dispatcher, node, '[["dispatched"]]' FROM assigned WHERE polls = 0
    )
    SELECT coalesce(array_agg(id), '{}') INTO given FROM assigned;

    IF cardinality(given) = cardinality(order_ids) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT unnest(order_ids) EXCEPT SELECT unnest(given));
END $$;

-- Take back orders that a node was given in advance and has not begun within `patience` seconds.
-- Each returns to the place in its queue that it came from.
CREATE FUNCTION orderloom.recall(slow_node text, fences bigint[], patience float8, dispatcher text)
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    recalled_count bigint;
BEGIN
    WITH lying AS MATERIALIZED (
        SELECT id FROM orderloom.orders
        WHERE processing_node = slow_node AND fence = ANY (fences) AND NOT in_flight
          AND touched_at < now() - make_interval(secs => patience)
        FOR UPDATE SKIP LOCKED
    ), recalled AS (
        UPDATE orderloom.orders
        SET processing_node = NULL, due_at = least(updated_at, orderloom.now()),
            fence = CASE WHEN version = 1 THEN 0 ELSE nextval('orderloom.fences') END
        FROM lying WHERE orders.id = lying.id
        RETURNING number
    )
    INSERT INTO orderloom.audit (order_number, actor, node, entries)
    SELECT number, dispatcher, slow_node, '[["recalled"]]' FROM recalled;
    GET DIAGNOSTICS recalled_count = ROW_COUNT;
    RETURN recalled_count;
END $$;
