-- name: since
SELECT date_bin('10 minutes', orderloom.now() - interval '24 hours', 'epoch');

-- name: exits
SELECT step, way, bucket, sum(orders)::bigint FROM (
    SELECT step, way, bucket, orders FROM orderloom.step_counts WHERE flow = $1 AND span >= $2
    UNION ALL
    SELECT * FROM orderloom.counted_exits(
        (SELECT string_agg(lines, '') FROM orderloom.step_exits WHERE flow = $1 AND at >= $2)
    )
) AS exits
GROUP BY 1, 2, 3;
