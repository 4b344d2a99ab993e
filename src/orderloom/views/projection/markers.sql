-- name: has_other_producers
SELECT EXISTS (
    SELECT FROM {parts}
    WHERE slot = $1 AND producer <> ALL ($2::text[]) AND split_part(producer, '#', 1) <> ALL ($2)
      AND NOT producer ^@ $3
);

-- name: older
-- Among the next parts, those that a clearing deletes, and the last key that was looked at.
WITH page AS MATERIALIZED (
    SELECT key, (
        coalesce(producer = ANY ($5::text[]) OR split_part(producer, '#', 1) = ANY ($5), $6)
    ) AND CASE
        WHEN $7::timestamptz IS NOT NULL
        THEN (coalesce(time, written_at), version) < ($7, $8::bigint)
        WHEN $8 IS NOT NULL THEN version < $8
        ELSE coalesce(epoch, 0) < $9
    END AND data IS NOT NULL AS older
    FROM {parts} WHERE key > $2 AND slot + 0 = $1 ORDER BY key LIMIT $3
)
SELECT ARRAY(SELECT key FROM page WHERE older ORDER BY key LIMIT $4), (SELECT max(key) FROM page);
