-- name: of
SELECT live.view, live.id, feed.head, feed.kept_from,
       coalesce(feed.wanted_until > now() + make_interval(secs => $3), false),
       freshness.as_of, freshness.mixed_at, freshness.stale_because, freshness.stopped,
       place.lower, coalesce(place.position, 0), coalesce(place.settled, 0), place.filled_to,
       place.as_of, place.mixed_at, place.stale_because, place.cause
FROM orderloom.view_generations AS live
JOIN orderloom.view_freshness AS freshness ON freshness.generation = live.id
LEFT JOIN orderloom.view_feeds AS feed ON feed.generation = live.id
LEFT JOIN orderloom.view_reads AS place ON place.generation = $1 AND place.view = live.view
WHERE live.view = ANY ($2::text[]) AND live.state = 'live'
ORDER BY live.view;

-- name: save
INSERT INTO orderloom.view_reads
    (generation, view, lower, position, settled, filled_to, as_of, mixed_at, stale_because, cause)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
ON CONFLICT (generation, view) DO UPDATE
SET (lower, position, settled, filled_to, as_of, mixed_at, stale_because, cause)
    = ($3, $4, $5, $6, $7, $8, $9, $10);
