-- name: endings
SELECT date_bin($2, at, $1) AS start, status, sum(orders)::bigint AS orders
FROM orderloom.endings WHERE at >= $1
GROUP BY 1, 2;
