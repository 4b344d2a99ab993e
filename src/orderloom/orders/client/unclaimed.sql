-- name: unclaimed
-- A page ends early once its bodies hold $4 bytes. Those that are left out have no body.
SELECT id, flow, name, key, actor, stored_at, stored_at + $3 AS kept_until,
       CASE WHEN coalesce(sum(octet_length(body::text)) OVER earlier, 0) < $4 THEN body END AS body
FROM (
    SELECT * FROM orderloom.kept_signals
    WHERE id < $1 AND stored_at > orderloom.now() - $3::interval
    ORDER BY id DESC LIMIT $2
) AS page
WINDOW earlier AS (ORDER BY id DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
ORDER BY id DESC;

-- name: count_unclaimed
SELECT flow, name, count(*) AS signals FROM orderloom.kept_signals
WHERE stored_at > orderloom.now() - $1::interval
GROUP BY flow, name;

-- name: drop_old
DELETE FROM orderloom.kept_signals WHERE id = ANY (ARRAY(
    SELECT id FROM orderloom.kept_signals WHERE stored_at <= orderloom.now() - $1::interval LIMIT 5000
));

-- name: missed_keys
SELECT DISTINCT k.flow, k.name, k.key, k.order_id
FROM orderloom.kept_signals JOIN orderloom.signal_keys k USING (flow, name, key)
JOIN orderloom.orders ON orders.id = k.order_id
WHERE k.name = ANY (string_to_array(orders.waiting_for, ' or ') || orders.waiting_for)
LIMIT 200;

-- name: claim
SELECT orderloom.claim_signals(ROW($1, $2, $3, $4)::orderloom.signal_keys);
