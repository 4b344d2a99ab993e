-- name: are_late
SELECT count(*) = $1 FROM orderloom.orders WHERE late AND late_at IS NOT NULL;

-- name: longest_delay
SELECT max(extract(epoch FROM at - late_at))::float8
FROM orderloom.orders JOIN orderloom.audit ON order_number = number
WHERE late AND entries -> 0 ->> 0 = 'late';

-- name: seed
-- $1 orders in the last day, of which one in ten is unfinished. Their times at each step are
-- spread over a hundred buckets, which is a range of 1 to 150.
WITH orders AS (
    INSERT INTO orderloom.orders (id, flow, flow_version, plan, status, current_step, progress, due_at)
    SELECT 'order-' || n, 'sale', 1, 'seeded',
           CASE WHEN n % 10 = 0 THEN 'IN_PROGRESS' ELSE 'COMPLETE' END,
           CASE WHEN n % 10 = 0 THEN 'ship' END, '{"steps": []}', NULL
    FROM generate_series(1, $1::integer) AS n
)
INSERT INTO orderloom.step_counts (flow, span, step, way, bucket, orders)
SELECT 'sale', date_bin('10 minutes', now(), 'epoch') - spans * interval '10 minutes', step, 'passed',
       bucket, orders
FROM (
    SELECT n % 143 AS spans, 60 + n % 100 AS bucket, count(*) AS orders
    FROM generate_series(1, $1::integer) AS n GROUP BY 1, 2
) AS counted, unnest('{reserve,charge,label,ship}'::text[]) AS step;
