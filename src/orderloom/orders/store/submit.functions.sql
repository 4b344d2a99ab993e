CREATE TYPE orderloom.submission AS (
    id text, flow text, flow_version integer, plan text, idempotency_key text,
    details text, progress text, fingerprint text, traceparent text, actor text, event text,
    start_at timestamptz, priority integer, tenant text, signal_keys json,
    parent text, parent_step integer, parent_key text, rerun_of text, may_repeat boolean,
    awaits jsonb, late_after float8, step_late_after float8
);

-- Store each new order with its audit record and its two events. For a repeat, return the order
-- that is there, or nothing if it has been pruned. Nothing raises, so a caller's
-- transaction stays usable.
CREATE FUNCTION orderloom.submit(requests text) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    submissions orderloom.submission[] := ARRAY(
        SELECT json_populate_recordset(NULL::orderloom.submission, requests::json)
    );
    request        orderloom.submission;
    stored_numbers bigint[];
    stored_names   text[];
    next_stored    integer := 1;
    numbers        bigint[];  -- Of each submission's new order, or NULL.
    answer         json;
    answers        json[] := '{}';
BEGIN
    WITH stored AS (
        INSERT INTO orderloom.orders (
            id, flow, flow_version, plan, idempotency_key, progress,
            due_at, priority, tenant, parent, parent_step, parent_key, rerun_of,
            awaits, start_at, flow_late_at, late_at
        )
        SELECT id, flow, flow_version, plan, idempotency_key, progress::json,
               greatest(start_at, clock_timestamp()), priority, tenant,
               parent, parent_step, parent_key, rerun_of,
               coalesce(awaits, '[]'), start_at, orderloom.now() + make_interval(secs => late_after),
               least(orderloom.now() + make_interval(secs => late_after),
                     greatest(start_at, orderloom.now()) + make_interval(secs => step_late_after))
        FROM unnest(submissions)
        ON CONFLICT DO NOTHING
        RETURNING number, ARRAY[id, flow, idempotency_key] AS names
    )
    SELECT array_agg(number ORDER BY number), array_agg(names::text ORDER BY number)
    INTO stored_numbers, stored_names FROM stored;

    -- They were stored in this order. Of several with the same names, only the first can have been.
    FOR place IN 1 .. cardinality(submissions) LOOP
        request := submissions[place];
        numbers[place] := NULL;
        CONTINUE WHEN stored_names[next_stored]
            IS DISTINCT FROM ARRAY[request.id, request.flow, request.idempotency_key]::text;
        IF request.may_repeat
           AND orderloom.was_pruned(request.id, request.flow, request.idempotency_key) THEN
            DELETE FROM orderloom.orders WHERE id = request.id;
        ELSE
            numbers[place] := stored_numbers[next_stored];
        END IF;
        next_stored := next_stored + 1;
    END LOOP;

    WITH accepted AS (
        SELECT * FROM ROWS FROM (unnest(numbers), unnest(submissions)) AS submitted (number)
        WHERE number IS NOT NULL
    ), detailed AS (
        INSERT INTO orderloom.order_details (order_number, details, fingerprint, traceparent)
        SELECT number, details::json, fingerprint, traceparent FROM accepted
    ), audited AS (
        INSERT INTO orderloom.audit (order_number, actor, entries)
        SELECT number, actor, '[["created",null,"SCHEDULED"]]' FROM accepted
    )
    INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
    SELECT flow || type, id, 1, payload::jsonb FROM accepted, LATERAL (
        VALUES ('.Details.v' || flow_version, details), ('.Progress.v1', event)
    ) AS events (type, payload);

    FOR place IN 1 .. cardinality(submissions) LOOP
        request := submissions[place];
        IF numbers[place] IS NOT NULL THEN
            IF request.signal_keys IS NOT NULL THEN
                PERFORM orderloom.add_signal_keys(request.id, request.flow, request.signal_keys);
            END IF;
            answers := answers || json_build_object('created_at', orderloom.now());
            CONTINUE;
        END IF;
        SELECT json_build_object('existing', document, 'first_details', (
            SELECT details FROM orderloom.order_revisions
            WHERE order_number = document.number AND revision = 1
        )) INTO answer
        FROM orderloom.order_documents document
        WHERE id = coalesce(
            (SELECT id FROM orderloom.orders
             WHERE flow = request.flow AND idempotency_key = request.idempotency_key),
            request.id
        );
        -- It may only have shared a name with a pruned one in this batch, so it is tried alone.
        IF answer IS NULL AND cardinality(submissions) > 1 THEN
            answer := orderloom.submit(json_build_array(request)::text)::json -> 0;
        END IF;
        answers := answers || coalesce(answer, '{}');
    END LOOP;
    RETURN to_json(answers);
END $$;
