-- name: is_due
SELECT keyed_at_fence IS DISTINCT FROM $1::bigint - 1
FROM orderloom.view_generations WHERE id = {generation};

-- name: next_keys
SELECT ARRAY(SELECT DISTINCT key FROM {parts} WHERE key > $1 ORDER BY key LIMIT $2);

-- name: parts
SELECT slot, key, version, rank, data, row_key, subject
FROM {parts} WHERE key = ANY ($1::text[]) AND slot >= 0 AND data IS NOT NULL;

-- name: move
UPDATE {parts} AS part SET row_key = moved.row_key
FROM unnest($1::smallint[], $2::text[], $3::text[]) AS moved (slot, key, row_key)
WHERE part.key = moved.key AND part.slot = moved.slot;

-- name: done
UPDATE orderloom.view_generations SET keyed_at_fence = $1 WHERE id = {generation};
