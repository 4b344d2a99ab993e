CREATE VIEW orderloom.order_documents AS
SELECT id, number, flow, flow_version, version, status, attention, progress, results, details,
       revision, fingerprint, priority, parent, parent_key, rerun_of, created_at, updated_at,
       coalesce(awaits, orderloom.awaits_of_old_order(progress)) AS awaits,
       late AND status NOT IN ('COMPLETE', 'FAILED') AS late,
       EXISTS (SELECT FROM orderloom.flow_pauses)
           AND orderloom.is_held_up(flow, status, in_flight, current_step, limit_name, limit_key)
           AS paused
FROM orderloom.orders JOIN orderloom.order_details ON order_number = number;
