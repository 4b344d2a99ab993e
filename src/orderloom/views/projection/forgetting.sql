-- name: forgettable
-- The view has applied every event that was committed before its `as_of`, so no earlier state of
-- these is still on its way. A dead letter may hold one, though.
SELECT part.slot, part.key FROM {parts} AS part
WHERE part.data IS NULL AND part.row_key IS NULL AND part.slot = ANY ($1::smallint[])
  AND part.written_at < (
      SELECT as_of FROM orderloom.subscription_progress WHERE subscription = {generation}
  ) - make_interval(secs => $2)
  AND part.key NOT IN (
      SELECT entity_key FROM orderloom.subscription_letters
      WHERE subscription = {generation} AND entity_key IS NOT NULL
  )
LIMIT $3;

-- name: forget
DELETE FROM {parts} WHERE data IS NULL AND ctid = ANY (ARRAY(
    SELECT (SELECT ctid FROM {parts} WHERE key = gone.key AND slot = gone.slot)
    FROM unnest($1::smallint[], $2::text[]) AS gone (slot, key)
));

-- name: unlink
-- What a row has looked up is of no more use once none of the row's own parts is left.
-- No index leads with `row_key`, and `IS TRUE` makes this one pass with a hashed list of keys.
DELETE FROM {links} WHERE (row_key IN (
    SELECT gone.key FROM unnest($1::text[]) AS gone (key)
    WHERE NOT EXISTS (SELECT FROM {parts} WHERE key = gone.key AND data IS NOT NULL)
      AND NOT EXISTS (SELECT FROM {parts} WHERE row_key = gone.key)
      AND NOT EXISTS (SELECT FROM {rows} WHERE key = gone.key)
)) IS TRUE;

-- name: forget_examples
-- The last check's report names rows. The next check names those that are still wrong.
UPDATE orderloom.view_generations SET drift = drift - 'examples' WHERE id = $1 AND drift ? 'examples';

-- name: give_up_removals
UPDATE orderloom.view_feeds SET kept_from = greatest(kept_from, last)
FROM (
    SELECT max(position) AS last FROM orderloom.view_changes AS change
    WHERE generation = {generation} AND NOT EXISTS (SELECT FROM {rows} WHERE key = change.key)
      AND position <= ALL (SELECT position FROM orderloom.sink_copies WHERE generation = {generation})
) AS removal
WHERE generation = {generation} AND last IS NOT NULL
RETURNING true;

-- name: forget_removals
DELETE FROM orderloom.view_changes AS change
WHERE generation = {generation} AND NOT EXISTS (SELECT FROM {rows} WHERE key = change.key)
  AND position <= (SELECT kept_from FROM orderloom.view_feeds WHERE generation = {generation})
RETURNING key;
