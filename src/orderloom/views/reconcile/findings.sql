-- name: known
SELECT ARRAY(
    SELECT key FROM orderloom.view_findings WHERE generation = $1 AND subject = $2
    ORDER BY seen_at LIMIT $3
);

-- name: record
INSERT INTO orderloom.view_findings (generation, subject, key, seen_at)
SELECT DISTINCT $1::integer, $2::text, key, now()
FROM unnest($3::text[]) AS key
ON CONFLICT (generation, subject, key) DO UPDATE SET seen_at = excluded.seen_at;

-- name: clear
DELETE FROM orderloom.view_findings
WHERE generation = $1 AND subject = $2 AND seen_at < $3
  AND ($4::text[] IS NULL OR key IN (SELECT unnest($4))) AND key NOT IN (SELECT unnest($5::text[]));

-- name: row_of
SELECT min(key) FROM {rows} WHERE key = ANY ($1::text[] || ARRAY(
    SELECT row_key FROM {parts} WHERE slot = ANY ($2::smallint[]) AND key = $3
    UNION ALL (SELECT row_key FROM {links} WHERE target = ANY ($4::bigint[]) LIMIT 100)
));

-- name: count_older
SELECT count(*) FROM orderloom.view_findings WHERE generation = $1 AND seen_at < $2;
