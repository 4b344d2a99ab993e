-- name: stored
SELECT part.*
FROM unnest($1::smallint[], $2::text[]) AS wanted (slot, key), LATERAL (
    SELECT slot, key, version, rank, data, row_key, subject, producer, written_at >= $3 AS recent
    FROM {parts} WHERE key = wanted.key AND slot = wanted.slot
    LIMIT 1
) AS part;
