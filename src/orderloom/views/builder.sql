-- name: own_parts
-- The One and Many parts of each row, in the order of the rows, up to the row that fills a chunk.
SELECT number, slot, key, data, bytes
FROM (
    SELECT number, slot, key, data,
           sum(octet_length(data)) OVER (ORDER BY number) AS bytes,
           sum(octet_length(data)) OVER (
               ORDER BY number RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
           ) AS bytes_before
    FROM unnest($1::text[]) WITH ORDINALITY AS wanted (row_key, number), LATERAL (
        SELECT slot, key, data FROM {parts}
        WHERE key = wanted.row_key AND slot + 0 = ANY ($2::integer[]) AND data IS NOT NULL
        UNION ALL
        SELECT slot, key, data FROM {parts} WHERE row_key = wanted.row_key
    ) AS part
) AS parts
WHERE coalesce(bytes_before, 0) < $3
ORDER BY number;

-- name: looked_up
SELECT key, data FROM {parts} WHERE key = ANY ($2::text[]) AND slot + 0 = $1 AND data IS NOT NULL;
