-- name: count
SELECT _live, _as_of, _now, _stale_because, _groups.*
FROM (
    SELECT state = 'live' AS _live, as_of AS _as_of, now() AS _now, stale_because AS _stale_because
    FROM orderloom.view_freshness WHERE generation = {generation}
) AS _freshness
LEFT JOIN (
    SELECT {value} AS _value, count(*) AS _size, sum({amount}) AS _sum
    FROM {source} WHERE {conditions}
    GROUP BY 1 LIMIT {limit}
) AS _groups ON true
