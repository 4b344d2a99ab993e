-- name: any_due
SELECT min(late_at) <= orderloom.now() FROM orderloom.orders WHERE NOT late AND late_at IS NOT NULL;

-- name: lock_due
SELECT id, progress FROM orderloom.orders WHERE NOT late AND late_at <= orderloom.now()
ORDER BY late_at LIMIT $1 FOR UPDATE SKIP LOCKED;

-- name: mark
-- Release 0.2.0 ends an order without taking its `late_at` away.
WITH ended AS (
    UPDATE orderloom.orders SET late_at = NULL
    WHERE id = ANY ($1::text[]) AND status IN ('COMPLETE', 'FAILED')
), marked AS (
    UPDATE orderloom.orders o
    SET late = true, version = version + 1, version_offset = version_offset - 1
    FROM unnest($1::text[], $2::text[]) AS due (id, event)
    WHERE o.id = due.id AND status NOT IN ('COMPLETE', 'FAILED')
    RETURNING o.id, number, flow, version, current_step, event
), audited AS (
    INSERT INTO orderloom.audit (order_number, actor, entries)
    SELECT number, 'dispatcher', json_build_array(json_build_array('late', current_step)) FROM marked
)
INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
SELECT flow || '.Progress.v1', id, version, event::jsonb FROM marked;
