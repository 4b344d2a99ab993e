-- name: open_orders
SELECT flow, status, step, orders, waiting, stuck, due,
       coalesce(extract(epoch FROM orderloom.now() - due_since), 0)::float8 AS due_for
FROM orderloom.count_open_orders();

-- name: ended_orders
SELECT flow, status, sum(orders)::bigint AS orders FROM orderloom.endings GROUP BY flow, status;
