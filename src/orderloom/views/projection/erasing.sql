-- name: candidates
SELECT key FROM {parts}
WHERE key > $1 AND slot = $3 AND (coalesce(subject, key) ~* $4 OR data ~* $4)
ORDER BY key
LIMIT $2;

-- name: unbuilt
SELECT ARRAY(
    SELECT row_key FROM orderloom.subscription_letters
    WHERE subscription = {generation} AND row_key IS NOT NULL
    UNION SELECT row_key COLLATE "default" FROM {queue}
);

-- name: parts
SELECT slot, key, version, rank, data, row_key, subject
FROM {parts} WHERE key = ANY ($2::text[]) AND slot + 0 = $1;
