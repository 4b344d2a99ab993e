-- name: next_keys
SELECT ARRAY(
    SELECT DISTINCT key FROM {parts}
    WHERE key > $2 AND slot = ANY ($1::smallint[]) AND data IS NOT NULL
    ORDER BY key LIMIT $3
);

-- name: sample_of_keys
SELECT ARRAY(
    SELECT DISTINCT key FROM (
        SELECT key FROM {parts} WHERE slot = ANY ($1::smallint[]) AND data IS NOT NULL
        ORDER BY random() LIMIT $2::bigint * cardinality($1::smallint[])
    ) AS sample
);
