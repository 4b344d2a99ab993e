-- What a decision asks for beside its transition. `orderloom.save` calls these in the same
-- transaction, with the order's row locked.

CREATE FUNCTION orderloom.carry_out(order_id text, effects json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    o      record;
    effect record;
BEGIN
    SELECT number, flow, flow_version, parent INTO o FROM orderloom.orders WHERE id = order_id;
    SELECT * INTO effect FROM json_to_record(effects)
        AS given (details text, children text, in_turn boolean, signal_keys json,
                  follow_parent boolean, trim_since float8);

    IF effect.details IS NOT NULL THEN
        INSERT INTO orderloom.order_revisions (order_number, revision, details)
        SELECT order_number, revision, details FROM orderloom.order_details
        WHERE order_number = o.number;
        WITH amended AS (
            UPDATE orderloom.order_details
            SET details = effect.details::json, revision = revision + 1
            WHERE order_number = o.number
            RETURNING revision
        )
        INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
        SELECT o.flow || '.Details.v' || o.flow_version, order_id, revision, effect.details::jsonb
        FROM amended;
    END IF;

    IF effect.children IS NOT NULL AND effect.in_turn THEN
        INSERT INTO orderloom.pending_children (parent, place, request)
        SELECT order_id, place, request
        FROM json_array_elements(effect.children::json) WITH ORDINALITY AS wanted (request, place);
        PERFORM orderloom.start_next_child(order_id);
        UPDATE orderloom.orders SET children_open = 1, children_failed = 0 WHERE id = order_id;
    ELSIF effect.children IS NOT NULL THEN
        PERFORM orderloom.submit(effect.children);
        UPDATE orderloom.orders
        SET children_open = json_array_length(effect.children::json), children_failed = 0
        WHERE id = order_id;
    END IF;

    IF effect.signal_keys IS NOT NULL THEN
        PERFORM orderloom.add_signal_keys(order_id, o.flow, effect.signal_keys);
    END IF;

    IF effect.follow_parent THEN
        PERFORM orderloom.try_cancel(order_id, 'its parent', NULL) FROM orderloom.orders
        WHERE id = o.parent AND status = 'ROLLING_BACK';
    END IF;

    -- Delete the audit rows of repeated attempts. The newest few stay, and so does any row that tells
    -- of something else, such as a change of status.
    IF effect.trim_since IS NOT NULL THEN
        DELETE FROM orderloom.audit
        WHERE order_number = o.number AND at > to_timestamp(effect.trim_since)
          AND id < (SELECT id FROM orderloom.audit WHERE order_number = o.number
                    ORDER BY id DESC OFFSET 8 LIMIT 1)
          AND NOT EXISTS (
              SELECT FROM json_array_elements(entries) AS entry
              WHERE entry ->> 2 IS NOT NULL OR entry ->> 0 NOT IN (
                  'dispatched', 'check', 'run', 'undo', 'failed', 'timed_out', 'postponed', 'overran',
                  'handed_back', 'waiting_for_limit', 'unreadable', 'broken'
              )
          );
    END IF;
END $$;

-- False if it has none that is pending.
CREATE FUNCTION orderloom.start_next_child(parent_id text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    next_request json;
BEGIN
    DELETE FROM orderloom.pending_children
    WHERE parent = parent_id
      AND place = (SELECT min(place) FROM orderloom.pending_children WHERE parent = parent_id)
    RETURNING request INTO next_request;
    IF next_request IS NOT NULL THEN
        PERFORM orderloom.submit('[' || next_request || ']');
    END IF;
    RETURN next_request IS NOT NULL;
END $$;

-- These children have just ended. A parent is woken by the last one, and by the first that failed.
CREATE FUNCTION orderloom.tell_parents(children text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    told record;
BEGIN
    FOR told IN
        SELECT parent, count(*) AS ended, count(*) FILTER (WHERE status = 'FAILED') AS failed
        FROM orderloom.orders WHERE id = ANY (children)
        GROUP BY parent ORDER BY parent
    LOOP
        IF EXISTS (SELECT FROM orderloom.pending_children WHERE parent = told.parent) THEN
            PERFORM FROM orderloom.orders
            WHERE id = told.parent AND told.failed > 0 AND NOT cancel_requested FOR UPDATE;
            IF FOUND THEN
                CONTINUE WHEN orderloom.start_next_child(told.parent);
            END IF;
            DELETE FROM orderloom.pending_children WHERE parent = told.parent;
        END IF;
        UPDATE orderloom.orders
        SET children_open = children_open - told.ended,
            children_failed = children_failed + told.failed
        WHERE id = told.parent;
        UPDATE orderloom.orders
        SET inbox_version = inbox_version + 1, nudged = true,
            due_at = CASE WHEN processing_node IS NULL THEN least(due_at, orderloom.now()) END
        WHERE id = told.parent
          AND (children_open = 0 OR (told.failed > 0 AND children_failed = told.failed));
    END LOOP;
END $$;
