-- The statements that every order passes through. As functions they keep their plans, which a
-- client cannot do behind a pooler, and they can forbid the scans that the planner picks while a
-- queue's statistics lag behind its size. Forbidding a scan inflates costs, hence `jit = off`.

CREATE VIEW orderloom.order_work AS
SELECT id, number, plan, processing_node, fence, version + version_offset AS version, progress,
       results, details, traceparent,
       inbox_version, cancel_requested, signals, retries, resolved, revision, priority,
       children_open, children_failed, pardons, limit_name IS NOT NULL AS permitted,
       CASE WHEN signals <> '{}' THEN ARRAY(
           SELECT coalesce(extract(epoch FROM stored_at)::float8, 0) FROM orderloom.signals
           WHERE order_number = number ORDER BY position
       ) END AS signal_times,
       extract(epoch FROM greatest(created_at, start_at))::float8 AS begins_at,
       CASE WHEN EXISTS (SELECT FROM orderloom.flow_pauses) THEN ARRAY(
           SELECT step FROM orderloom.flow_pauses pause WHERE pause.flow IN ('*', orders.flow)
       ) END AS paused,
       extract(epoch FROM orderloom.now())::float8 AS read_at
FROM orderloom.orders JOIN orderloom.order_details ON order_number = number;

CREATE FUNCTION orderloom.assigned_since(node text, newest_fence bigint)
RETURNS SETOF orderloom.order_work LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM orderloom.order_work
    WHERE processing_node = node AND fence > newest_fence
    ORDER BY fence;
END $$;

CREATE TYPE orderloom.transition AS (
    id text, fence bigint, version bigint, inbox_version integer,
    progress text, status text, current_step text, waiting_for text, attention text,
    in_flight boolean, cancellable boolean, result text,
    released boolean, due_at float8,
    actor text, node text, entries text, message text, event text,
    cause text, limit_name text, limit_key text, traceback text, effects text,
    exits text, late_at float8, poll text
);

CREATE FUNCTION orderloom.starts_paused_step(flow text, entries text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM json_array_elements(entries::json) AS entry
        WHERE entry ->> 0 IN ('run', 'undo') AND orderloom.is_paused(flow, entry ->> 1)
    );
END $$;

-- Save transitions, each with its audit record, its event and its effects. Returns the fences of
-- those whose guards held. One guard is that no attempt of a paused step starts. The node then
-- reads the order again, and so learns of the pause.
CREATE FUNCTION orderloom.save(transitions orderloom.transition[])
RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    saved_fences   bigint[];
    with_effects   text[];
    ended_children text[];
    any_paused     boolean := EXISTS (SELECT FROM orderloom.flow_pauses);
BEGIN
    WITH saved AS (
        UPDATE orderloom.orders o
        SET version = o.version + (o.polls = 0 OR t.poll IS NULL)::integer,
            version_offset = o.version_offset + (o.polls > 0 AND t.poll IS NOT NULL)::integer,
            polls = CASE WHEN t.poll = 'postponed' OR (t.poll = 'attempt' AND o.polls > 0)
                         THEN o.polls + 1 ELSE 0 END,
            -- Nobody knows a stranded order's rules, so it keeps its time.
            late_at = CASE WHEN t.attention = 'stranded' THEN o.late_at
                           WHEN t.status NOT IN ('COMPLETE', 'FAILED')
                           THEN least(o.flow_late_at, to_timestamp(t.late_at)) END,
            late = o.late AND t.status NOT IN ('COMPLETE', 'FAILED') AND (
                t.poll IS NOT NULL OR t.attention = 'stranded'
                OR least(o.flow_late_at, to_timestamp(t.late_at)) <= orderloom.now()
            ) IS TRUE,
            progress = t.progress::json, status = t.status,
            current_step = t.current_step, waiting_for = t.waiting_for, attention = t.attention,
            in_flight = t.in_flight, cancellable = t.cancellable,
            results = CASE WHEN t.result IS NULL THEN o.results ELSE o.results || t.result::jsonb END,
            processing_node = CASE WHEN NOT t.released THEN o.processing_node END,
            due_at = CASE WHEN t.due_at IS NOT NULL
                          THEN greatest(to_timestamp(t.due_at), orderloom.now()) END,
            cause = t.cause, limit_name = t.limit_name, limit_key = t.limit_key,
            tenant = CASE WHEN t.status IN ('COMPLETE', 'FAILED') THEN '' ELSE o.tenant END,
            nudged = false, updated_at = orderloom.now(), touched_at = now()
        FROM unnest(transitions) t
        WHERE o.id = t.id
          AND o.fence = t.fence AND o.version + o.version_offset = t.version
          AND o.inbox_version = t.inbox_version
          AND NOT (any_paused AND orderloom.starts_paused_step(o.flow, t.entries))
        RETURNING o.id, o.fence, o.number, o.flow, o.version, o.status, t.entries, t.message, t.event,
                  t.actor, t.node, t.traceback, t.effects, t.exits, o.parent, o.late, o.polls
    ), audited AS (
        INSERT INTO orderloom.audit (order_number, actor, node, entries, message, traceback)
        SELECT number, actor, node, entries::json, message, traceback FROM saved
        WHERE entries <> '[]' AND polls < 2
    ), published AS (
        INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
        SELECT flow || '.Progress.v1', id, version,
               CASE WHEN late THEN event::jsonb || '{"late": true}' ELSE event::jsonb END
        FROM saved WHERE polls < 2
    ), left_steps AS (
        INSERT INTO orderloom.step_exits (flow, lines)
        SELECT flow, string_agg(exits, '') FROM saved WHERE exits <> '' GROUP BY flow
    ), counted AS (
        INSERT INTO orderloom.endings (at, flow, status, orders)
        SELECT now(), flow, status, count(*) FROM saved
        WHERE status IN ('COMPLETE', 'FAILED')
        GROUP BY flow, status
    )
    SELECT coalesce(array_agg(fence), '{}'),
           array_agg(ARRAY[id, effects]) FILTER (WHERE effects IS NOT NULL),
           array_agg(id) FILTER (WHERE parent IS NOT NULL AND status IN ('COMPLETE', 'FAILED'))
    INTO saved_fences, with_effects, ended_children FROM saved;

    FOR each IN 1 .. coalesce(array_length(with_effects, 1), 0) LOOP
        PERFORM orderloom.carry_out(with_effects[each][1], with_effects[each][2]::json);
    END LOOP;
    IF ended_children IS NOT NULL THEN
        PERFORM orderloom.tell_parents(ended_children);
    END IF;
    RETURN saved_fences;
END $$;

-- For a step's own transaction. One text argument is a call that every driver can make.
CREATE FUNCTION orderloom.save_one(transition text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN orderloom.save(
        ARRAY[json_populate_record(NULL::orderloom.transition, transition::json)]
    ) <> '{}';
END $$;

CREATE FUNCTION orderloom.inbox_of(order_id text) RETURNS text LANGUAGE sql STABLE RETURN (
    SELECT to_json(inbox)::text FROM (
        SELECT inbox_version AS version, cancel_requested, signals, retries, resolved, pardons,
               coalesce(signal_times, '{}') AS signal_times, children_open, children_failed,
               begins_at, coalesce(paused, '{}') AS paused
        FROM orderloom.order_work WHERE id = order_id
    ) AS inbox
);
