-- name: open_orders
SELECT flow, version, status, step, orders, waiting, stuck, late, paused, due,
       coalesce(extract(epoch FROM orderloom.now() - due_since), 0)::float8 AS due_for
FROM orderloom.count_open_orders();

-- name: ended_orders
SELECT flow, status, sum(orders - pruned)::bigint AS orders, sum(pruned)::bigint AS pruned FROM (
    SELECT flow, status, orders, 0 AS pruned FROM orderloom.endings
    UNION ALL SELECT flow, status, 0, orders FROM orderloom.pruned_counts
) AS counts
GROUP BY flow, status;

-- name: endings
SELECT date_bin($2, at, $1) AS start, status, sum(orders)::bigint AS orders
FROM orderloom.endings WHERE at >= $1
GROUP BY 1, 2;

-- name: troubles
-- Each cause, and its commonest wordings. The row of the cause as a whole has no wording.
SELECT flow, status, step, cause, wording, orders, stuck, attention, example FROM (
    SELECT *, row_number() OVER (
        PARTITION BY flow, status, step, cause ORDER BY wording IS NOT NULL, orders DESC, wording
    ) AS place
    FROM (
        SELECT flow, status, current_step AS step, coalesce(cause, attention) AS cause, wording,
               count(*) AS orders, count(attention) AS stuck, min(attention) AS attention,
               -- What is shown must be true of every order of the row.
               CASE WHEN min(error) = max(error) THEN min(error) ELSE min(pattern) END AS example
        FROM orderloom.orders, orderloom.last_error(number)
        WHERE (cause IS NOT NULL OR attention IS NOT NULL) AND status NOT IN ('COMPLETE', 'FAILED')
        GROUP BY 1, 2, 3, 4, ROLLUP (wording)
    ) AS counted
) AS ranked
WHERE place <= 1 + $1
ORDER BY place, stuck = 0, orders DESC, flow, step, cause;
