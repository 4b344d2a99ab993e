-- name: note
INSERT INTO orderloom.view_suspects AS known (generation, source, key, due_at, since, repair)
SELECT $1, source, key, CASE WHEN bool_or(urgent) THEN now() END,
       CASE WHEN bool_or(urgent) THEN coalesce($6::timestamptz, '-infinity') END, bool_or(repair)
FROM unnest($2::text[], $3::text[], $4::boolean[], $5::boolean[]) AS suspect (source, key, urgent, repair)
GROUP BY source, key
ON CONFLICT (generation, source, key) DO UPDATE
SET noted_at = excluded.noted_at, due_at = least(known.due_at, excluded.due_at),
    since = least(known.since, excluded.since), repair = known.repair OR excluded.repair;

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
WITH checked AS (
    SELECT ctid FROM orderloom.view_suspects
    WHERE generation = $1 AND source = $2 AND ($4::text[] IS NULL OR key IN (SELECT unnest($4)))
), again AS (
    UPDATE orderloom.view_suspects SET since = $3
    WHERE ctid IN (TABLE checked) AND noted_at >= $3 AND since < $3
)
DELETE FROM orderloom.view_suspects WHERE ctid IN (TABLE checked) AND noted_at < $3;

-- name: any_open
SELECT EXISTS (SELECT FROM orderloom.view_suspects WHERE due_at <= now());

-- name: claim
-- Whoever takes them has a minute to settle them.
WITH due AS (
    SELECT generation, source, repair FROM orderloom.view_suspects
    WHERE due_at <= now() AND taken_until <= now() AND generation = ANY ($1::integer[])
    ORDER BY due_at LIMIT 1
), claimed AS (
    UPDATE orderloom.view_suspects SET taken_until = now() + interval '1 minute'
    WHERE ctid = ANY (ARRAY(
        SELECT suspect.ctid FROM orderloom.view_suspects AS suspect
        JOIN due USING (generation, source, repair)
        WHERE due_at <= now() AND taken_until <= now() LIMIT $2 FOR UPDATE OF suspect SKIP LOCKED
    ))
    RETURNING generation, source, key, repair
)
SELECT generation, source, array_agg(key), repair FROM claimed GROUP BY generation, source, repair;

-- name: put_off
-- Those that are left could not be checked, or have come into doubt again meanwhile.
UPDATE orderloom.view_suspects
SET taken_until = now(),
    due_at = CASE WHEN noted_at < $4 THEN now() + least(now() - noted_at, '1 minute') ELSE due_at END
WHERE generation = $1 AND source = $2 AND key IN (SELECT unnest($3::text[]))
  AND due_at IS NOT NULL;

-- name: relabel
UPDATE {parts} AS part
SET epoch = greatest(part.epoch, new.epoch), producer = coalesce(new.producer, part.producer)
FROM unnest($1::smallint[], $2::text[], $3::bigint[], $4::text[]) AS new (slot, key, epoch, producer)
WHERE part.key = new.key AND part.slot = new.slot;
