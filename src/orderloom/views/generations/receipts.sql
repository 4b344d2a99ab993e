-- name: shown
-- Each write's part has come, its row could be built, and no row that looks it up is queued.
SELECT bool_and(
    EXISTS (
        SELECT FROM {parts} AS part
        WHERE part.key = write.key AND part.slot = write.slot AND part.version >= write.version
          AND NOT EXISTS (
              SELECT FROM orderloom.subscription_letters AS letter
              WHERE subscription = {generation}
                AND letter.row_key = CASE WHEN is_row THEN write.key ELSE part.row_key COLLATE "default" END
          )
          -- With partitions, its row is queued first, and so is any row that the part has left.
          AND ({partitions} = 1 OR (
              NOT EXISTS (SELECT FROM {queue} WHERE row_key = coalesce(part.row_key, part.key))
              AND NOT EXISTS (SELECT FROM {queue} WHERE since < part.written_at)
          ))
    ) AND (
        (SELECT NOT queued FROM orderloom.subscription_progress WHERE subscription = {generation})
        OR NOT EXISTS (SELECT FROM {links} JOIN {queue} USING (row_key) WHERE target = write.link)
    )
)
FROM unnest($1::smallint[], $2::boolean[], $3::text[], $4::bigint[], $5::bigint[])
    AS write (slot, is_row, key, version, link);

-- name: written_at
SELECT min(written_at) FROM {parts} WHERE key = ANY ($1::text[]);

-- name: has_built
-- Nothing that was read before $1 is queued. Nothing tells which of its rows a write below has led
-- to, so any dead letter since that write, at $2, counts.
SELECT (NOT queued OR as_of >= $1) AND NOT EXISTS (
    SELECT FROM orderloom.subscription_letters WHERE subscription = {generation} AND updated_at >= $2
)
FROM orderloom.subscription_progress WHERE subscription = {generation};

-- name: holds_all_before
-- A letter without a version is about what is derived from the entity's latest state.
SELECT as_of >= $1 AND NOT EXISTS (
    SELECT FROM orderloom.subscription_letters
    JOIN unnest($2::text[], $3::bigint[]) AS write (key, version) ON entity_key = write.key
    WHERE subscription = {generation} AND coalesce(entity_version >= write.version, true)
)
FROM orderloom.view_freshness WHERE generation = {generation};
