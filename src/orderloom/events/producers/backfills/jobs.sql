-- name: add
INSERT INTO orderloom.backfills (source, reason, file, producer, confirmed, holder, lease_until)
VALUES ($1, $2, $3, $4, $5, $6, now() + make_interval(secs => $7))
ON CONFLICT (source) WHERE state = 'running' AND reason IN ('new source', 'new view')
DO UPDATE SET source = excluded.source
RETURNING *;

-- name: confirm
UPDATE orderloom.backfills SET state = 'running', confirmed = true, error = NULL, finished_at = NULL
WHERE source = $1 AND id = $2 AND state = 'asking' RETURNING true;

-- name: claim
UPDATE orderloom.backfills
SET holder = $2, lease_until = now() + make_interval(secs => $3),
    deaths = deaths + (holder IS NOT NULL)::integer
WHERE id = (
    SELECT id FROM orderloom.backfills
    WHERE state = 'running' AND lease_until <= now() AND source = ANY ($1::text[])
    ORDER BY lease_until LIMIT 1 FOR UPDATE SKIP LOCKED
)
RETURNING *;

-- name: renew
UPDATE orderloom.backfills
SET lease_until = now() + make_interval(secs => $3), published = $4, expected = $5
WHERE id = $1 AND holder = $2;

-- name: finish
-- A backfill that is done makes the earlier ones needless, unless they were of another producer.
WITH finished AS (
    UPDATE orderloom.backfills
    SET state = $3, published = $4, error = $5, holder = NULL,
        lease_until = now() + make_interval(secs => $6),
        finished_at = CASE WHEN $3 <> 'running' THEN now() END
    WHERE id = $1 AND holder = $2
    RETURNING *
), needless AS (
    DELETE FROM orderloom.backfills AS old USING finished
    WHERE old.source = finished.source AND old.id < finished.id AND finished.state = 'done'
      AND (old.state <> 'running' OR (old.holder IS NULL OR old.lease_until <= now())
           AND old.producer IS NOT DISTINCT FROM finished.producer)
)
TABLE finished;

-- name: latest
SELECT DISTINCT ON (source) * FROM orderloom.backfills ORDER BY source, id DESC;

-- name: is_busy
SELECT EXISTS (SELECT FROM orderloom.backfills WHERE state = 'running' AND error IS NULL);

-- name: published_last
SELECT published FROM orderloom.backfills WHERE source = $1 AND state = 'done'
ORDER BY id DESC LIMIT 1;
