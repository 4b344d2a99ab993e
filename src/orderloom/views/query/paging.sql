-- name: page
-- The pointer, the freshness and the rows come from one snapshot, so that no answer can come from
-- a generation after it has stopped being the live one.
-- It ends early with the row that fills it.
SELECT * FROM (
    SELECT _live, _as_of, _now, _stale_because, _page.*,
           sum(_size) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING)::bigint AS _bytes
    FROM (
        SELECT state = 'live' AS _live, as_of AS _as_of, now() AS _now, stale_because AS _stale_because
        FROM orderloom.view_freshness WHERE generation = {generation}
    ) AS _freshness
    LEFT JOIN (
        SELECT *, {size} AS _size
        FROM (SELECT * FROM ({ranges}) AS _ranges ORDER BY {order} LIMIT {limit}) AS _rows OFFSET 0
    ) AS _page ON true
) AS _sized
WHERE key IS NULL OR _bytes - _size < {most_bytes}
ORDER BY {order}

-- name: range
-- A limit that the planner cannot see makes it prefer the plan that starts fastest, whatever it
-- guesses about the number of matches.
(SELECT {shown}{word} FROM {source} WHERE {conditions} ORDER BY {order} LIMIT (SELECT {limit}))
