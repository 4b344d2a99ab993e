-- name: sample
SELECT ARRAY(
    (SELECT key FROM {rows} ORDER BY random() LIMIT $2)
    UNION (
        SELECT coalesce(row_key, key) FROM {parts}
        WHERE row_key > '' OR (slot = ANY ($1::smallint[]) AND data IS NOT NULL)
        ORDER BY random() LIMIT $2
    )
);

-- name: next_keys
SELECT ARRAY(
    (SELECT key FROM {rows} WHERE key > $2 ORDER BY key LIMIT $3)
    UNION (
        SELECT DISTINCT key FROM {parts}
        WHERE key > $2 AND slot = ANY ($1::smallint[]) AND data IS NOT NULL
          AND cardinality($1::smallint[]) > 0
        ORDER BY key LIMIT $3
    )
    UNION (SELECT DISTINCT row_key FROM {parts} WHERE row_key > $2 ORDER BY row_key LIMIT $3)
    ORDER BY 1 LIMIT $3
);

-- name: queued
SELECT row_key FROM {queue} WHERE row_key = ANY ($1::text[]);

-- name: dead
SELECT row_key FROM orderloom.subscription_letters
WHERE subscription = $1 AND kind = 'row' AND row_key = ANY ($2::text[]);

-- name: remove_unindexed
-- The rows that one of their words does not find. Building them again indexes them.
DELETE FROM {rows} AS _row WHERE key = ANY ($1::text[]) AND cardinality(_words) > (
    SELECT count(*) FROM {terms}
    WHERE word = ANY (_row._words) AND {block} = {its_block} AND key = _row.key
);
