-- name: note
INSERT INTO orderloom.view_suspects AS known (generation, source, key, since, repair, restored_by)
SELECT $1, source, key, coalesce($6::timestamptz, '-infinity'), bool_or(repair), max(restored_by)
FROM unnest($2::text[], $3::text[], $4::boolean[], $5::timestamptz[])
    AS suspect (source, key, repair, restored_by)
GROUP BY source, key
ON CONFLICT (generation, source, key) DO UPDATE
SET noted_at = excluded.noted_at, due_at = least(known.due_at, excluded.due_at),
    repair = known.repair OR excluded.repair,
    restored_by = greatest(known.restored_by, excluded.restored_by);

-- name: count_regressions
UPDATE orderloom.view_sources SET regressions = regressions + $3 WHERE generation = $1 AND source = $2;

-- name: of
SELECT ARRAY(
    SELECT key FROM orderloom.view_suspects
    WHERE generation = $1 AND source = $2
    ORDER BY noted_at LIMIT $3
);

-- name: clear
-- One that has come into doubt again meanwhile stays, but holds the view back only from the check.
WITH again AS (
    UPDATE orderloom.view_suspects SET since = $4
    WHERE generation = $1 AND source = $2 AND key = ANY ($3::text[]) AND noted_at >= $4
)
DELETE FROM orderloom.view_suspects
WHERE generation = $1 AND source = $2 AND key = ANY ($3::text[]) AND noted_at < $4;

-- name: any_open
SELECT EXISTS (SELECT FROM orderloom.view_suspects WHERE due_at <= now());

-- name: claim
-- Whoever takes them has a minute to settle them.
WITH due AS (
    SELECT generation, source, repair, restored_by IS NULL AS is_late FROM orderloom.view_suspects
    WHERE due_at <= now() AND taken_until <= now() AND generation = ANY ($1::integer[])
    ORDER BY due_at LIMIT 1
), claimed AS (
    UPDATE orderloom.view_suspects SET taken_until = now() + interval '1 minute'
    WHERE ctid = ANY (ARRAY(
        SELECT suspect.ctid FROM orderloom.view_suspects AS suspect
        JOIN due USING (generation, source, repair)
        WHERE due_at <= now() AND taken_until <= now() AND (restored_by IS NULL) = is_late
        LIMIT $2 FOR UPDATE OF suspect SKIP LOCKED
    ))
    RETURNING *
)
SELECT generation, source, array_agg(key), repair, max(restored_by), now()
FROM claimed GROUP BY generation, source, repair;

-- name: put_off
-- Those that are left could not be checked, or have come into doubt again meanwhile.
UPDATE orderloom.view_suspects
SET taken_until = now(),
    due_at = CASE WHEN noted_at < $4 THEN now() + least(now() - noted_at, '1 minute') ELSE due_at END
WHERE generation = $1 AND source = $2 AND key IN (SELECT unnest($3::text[]));

-- name: relabel
UPDATE {parts} AS part
SET epoch = greatest(part.epoch, new.epoch), producer = coalesce(new.producer, part.producer)
FROM unnest($1::smallint[], $2::text[], $3::bigint[], $4::text[]) AS new (slot, key, epoch, producer)
WHERE part.key = new.key AND part.slot = new.slot;
