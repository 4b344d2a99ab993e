-- name: own_parts
-- The One and Many parts of each row, up to the part that fills a chunk. OFFSET 0 keeps the join a
-- loop over the rows, which gives the parts in their order without a sort.
SELECT number, slot, key, data, bytes
FROM (
    SELECT number, slot, key, data, sum(octet_length(data)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
    FROM unnest($1::text[]) WITH ORDINALITY AS wanted (row_key, number), LATERAL (
        SELECT slot, key, data FROM {parts}
        WHERE key = wanted.row_key AND slot + 0 = ANY ($2::integer[]) AND data IS NOT NULL
          AND row_key IS NULL
        UNION ALL
        SELECT slot, key, data FROM {parts} WHERE row_key = wanted.row_key AND slot + 0 <> ALL ($4::integer[])
        OFFSET 0
    ) AS part
) AS parts
WHERE bytes - octet_length(data) < $3 OR number = 1;

-- name: looked_up
-- The looked-up parts, until they fill a chunk. Those of the first $4 keys come in any case.
-- With $5, a part whose key is spelt in another way may have the wanted one as its `row_key`.
SELECT number, data, bytes
FROM (
    SELECT number, data, sum(octet_length(data)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
    FROM unnest($2::text[]) WITH ORDINALITY AS wanted (key, number), LATERAL (
        SELECT data FROM {parts} WHERE key = wanted.key AND slot + 0 = $1 AND data IS NOT NULL
        UNION ALL
        (SELECT data FROM {parts} WHERE $5 AND row_key = wanted.key AND slot + 0 = $1 ORDER BY key)
        LIMIT 1
    ) AS part
) AS parts
WHERE bytes - octet_length(data) < $3 OR number <= $4;
