-- name: have_ended
SELECT sum(orders) >= $1 FROM orderloom.endings;

-- name: seconds_from_first_dispatch
-- By the database's own record, so that neither starting a process nor polling it counts.
SELECT extract(epoch FROM max(updated_at) - (
    SELECT min(at) FROM orderloom.audit WHERE node IS NOT NULL
))::float8
FROM orderloom.orders;

-- name: outcomes
SELECT (details ->> 'number')::integer % 10 = 0, status, completed, undone, count(*)
FROM orderloom.orders
JOIN orderloom.order_details ON order_number = number,
LATERAL (
    SELECT string_agg(entry ->> 1, ' ' ORDER BY id) FILTER (WHERE entry ->> 2 = 'COMPLETE'),
           string_agg(entry ->> 1, ' ' ORDER BY id) FILTER (WHERE entry ->> 2 = 'ROLLBACKED')
    FROM orderloom.audit, jsonb_array_elements(entries::jsonb) AS entry
    WHERE audit.order_number = number
) AS trail (completed, undone)
WHERE flow = 'saga'
GROUP BY 1, 2, 3, 4;

-- name: events_and_versions
-- An order publishes its details once, and its progress with every version.
SELECT (SELECT count(*) FROM orderloom.outbox), (SELECT sum(version + 1) FROM orderloom.orders);

-- name: have_begun_to_wait
SELECT NOT EXISTS (SELECT FROM orderloom.orders WHERE status = 'SCHEDULED');
