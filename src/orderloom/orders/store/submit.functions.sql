-- Store each new order with its audit record and its two events. For a repeat, return the order
-- that is there, or nothing if it has been pruned. Nothing raises,
-- so a caller's transaction stays usable.
CREATE FUNCTION orderloom.submit(requests text) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    request    record;
    new_number bigint;
    answers    json[] := '{}';
BEGIN
    FOR request IN SELECT * FROM json_to_recordset(requests::json) AS (
        id text, flow text, flow_version integer, plan text, idempotency_key text,
        details text, progress text, fingerprint text, traceparent text, actor text, event text,
        start_at timestamptz, priority integer, tenant text, signal_keys json,
        parent text, parent_step integer, parent_key text, rerun_of text, may_repeat boolean,
        awaits jsonb, late_after float8, step_late_after float8
    ) LOOP
        INSERT INTO orderloom.orders (
            id, flow, flow_version, plan, idempotency_key, progress,
            due_at, priority, tenant, parent, parent_step, parent_key, rerun_of,
            awaits, start_at, flow_late_at, late_at
        )
        VALUES (request.id, request.flow, request.flow_version, request.plan,
                request.idempotency_key, request.progress::json,
                greatest(request.start_at, clock_timestamp()), request.priority, request.tenant,
                request.parent, request.parent_step, request.parent_key, request.rerun_of,
                coalesce(request.awaits, '[]'), request.start_at,
                orderloom.now() + make_interval(secs => request.late_after),
                least(orderloom.now() + make_interval(secs => request.late_after),
                      greatest(request.start_at, orderloom.now())
                          + make_interval(secs => request.step_late_after)))
        ON CONFLICT DO NOTHING
        RETURNING number INTO new_number;

        IF FOUND AND request.may_repeat THEN
            IF orderloom.was_pruned(request.id, request.flow, request.idempotency_key) THEN
                DELETE FROM orderloom.orders WHERE id = request.id;
                answers := answers || '{}'::json;
                CONTINUE;
            END IF;
        END IF;

        IF FOUND THEN
            INSERT INTO orderloom.order_details (order_number, details, fingerprint, traceparent)
            VALUES (new_number, request.details::json, request.fingerprint, request.traceparent);
            INSERT INTO orderloom.audit (order_number, actor, entries)
            VALUES (new_number, request.actor, '[["created",null,"SCHEDULED"]]');
            INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload) VALUES
                (request.flow || '.Details.v' || request.flow_version, request.id, 1,
                 request.details::jsonb),
                (request.flow || '.Progress.v1', request.id, 1, request.event::jsonb);
            IF request.signal_keys IS NOT NULL THEN
                PERFORM orderloom.add_signal_keys(request.id, request.flow, request.signal_keys);
            END IF;
            answers := answers || json_build_object('created_at', orderloom.now());
        ELSE
            answers := answers || coalesce((
                SELECT json_build_object('existing', document, 'first_details', (
                    SELECT details FROM orderloom.order_revisions
                    WHERE order_number = document.number AND revision = 1
                ))
                FROM orderloom.order_documents document
                WHERE id = coalesce(
                    (SELECT id FROM orderloom.orders
                     WHERE flow = request.flow AND idempotency_key = request.idempotency_key),
                    request.id
                )
            ), '{}');
        END IF;
    END LOOP;
    RETURN to_json(answers);
END $$;
