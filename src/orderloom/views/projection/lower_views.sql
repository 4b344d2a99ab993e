-- name: keys
-- Of one parameter's parts: those after a key, and up to another if that is given.
SELECT ARRAY(
    SELECT key FROM {parts}
    WHERE key > $2 AND key <= coalesce($3, (SELECT max(key) FROM {parts})) AND slot + 0 = $1
    ORDER BY key LIMIT $4
);
