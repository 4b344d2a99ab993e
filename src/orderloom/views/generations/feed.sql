-- name: impatient
SET LOCAL lock_timeout = '5s';

-- name: exists
SELECT true FROM orderloom.view_feeds WHERE generation = $1;

-- name: create_triggers
-- This waits for the batch that is being written, so none can commit unnoted later.
CREATE OR REPLACE TRIGGER note_new_rows AFTER INSERT ON {rows} REFERENCING NEW TABLE AS after
EXECUTE FUNCTION orderloom.note_row_changes('{generation}');
CREATE OR REPLACE TRIGGER note_changed_rows AFTER UPDATE ON {rows}
REFERENCING OLD TABLE AS before NEW TABLE AS after
EXECUTE FUNCTION orderloom.note_row_changes('{generation}');
CREATE OR REPLACE TRIGGER note_gone_rows AFTER DELETE ON {rows} REFERENCING OLD TABLE AS before
EXECUTE FUNCTION orderloom.note_row_changes('{generation}');

-- name: open
INSERT INTO orderloom.view_feeds AS feed (generation, head, kept_from, owner, wanted_until)
SELECT $1, position, position, $2, now() + make_interval(secs => $3)
FROM greatest(
    (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
    (SELECT max(head) + 1 FROM orderloom.view_feeds)
) AS position
ON CONFLICT (generation) DO UPDATE
SET head = greatest(feed.head + 1, excluded.head),
    -- What was noted under another owner column cannot be told to this one's owners.
    kept_from = CASE WHEN excluded.owner IS NULL OR excluded.owner = feed.owner THEN feed.kept_from
                     ELSE greatest(feed.head + 1, excluded.head) END,
    owner = coalesce(excluded.owner, feed.owner),
    wanted_until = greatest(feed.wanted_until, excluded.wanted_until)
RETURNING head;

-- name: head
SELECT head, kept_from, owner, state = 'live', as_of, now(), stale_because
FROM orderloom.view_feeds JOIN orderloom.view_freshness USING (generation)
WHERE generation = $1;

-- name: changes
-- Up to the row that fills a batch.
SELECT {bulk}, _key, _position, _owner, _bytes FROM (
    SELECT _row.*, _key, _position, _owner, coalesce(sum(_size) OVER (ORDER BY _position), 0)::bigint AS _bytes
    FROM (
        SELECT key AS _key, position AS _position, owner AS _owner FROM orderloom.view_changes
        WHERE generation = {generation} AND position > $1 {mine}
        ORDER BY position LIMIT $2
    ) AS _change
    LEFT JOIN LATERAL (
        SELECT {shown}, {words} AS _words, {size} AS _size FROM {rows} WHERE key = _key OFFSET 0
    ) AS _row ON true
) AS _sized
WHERE _bytes - coalesce(_size, 0) < $3
ORDER BY _position;

-- name: all_rows
SELECT {bulk}, _bytes FROM (
    SELECT *, sum(_size) OVER (ORDER BY key ROWS UNBOUNDED PRECEDING)::bigint AS _bytes
    FROM (
        SELECT {shown}, {words} AS _words, {size} AS _size FROM {rows}
        WHERE key > $1 ORDER BY key LIMIT $2
    ) AS _row
) AS _sized
WHERE _bytes - _size < $3
ORDER BY key;

-- name: rows
SELECT {bulk}
FROM (SELECT {shown}, {words} AS _words FROM {rows} WHERE key = ANY ($1::text[])) AS _row;

-- name: absent
SELECT ARRAY(
    SELECT _key FROM unnest($1::text[]) AS _key
    WHERE (SELECT true FROM {rows} WHERE key = _key) IS NULL
);

-- name: keys
SELECT ARRAY(SELECT key FROM {rows} WHERE key > $1 ORDER BY key LIMIT $2);

-- name: sample
SELECT ARRAY(SELECT key FROM {rows} ORDER BY random() LIMIT $1);

-- name: outermost
SELECT ARRAY(
    (SELECT key FROM {rows} ORDER BY key LIMIT $2)
    UNION (SELECT key FROM {rows} ORDER BY key DESC LIMIT $2)
    EXCEPT SELECT key FROM orderloom.view_changes WHERE generation = {generation} AND position > $1
);

-- name: changed
SELECT ARRAY(
    SELECT key FROM orderloom.view_changes
    WHERE generation = $1 AND position > $3 AND key = ANY ($2::text[])
);

-- name: repeat
WITH feed AS (
    UPDATE orderloom.view_feeds
    SET head = greatest(head, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
               + cardinality($2::text[])
    WHERE generation = $1 RETURNING head
)
INSERT INTO orderloom.view_changes (position, generation, owner, key)
SELECT head + 1 - number, $1, '', key FROM feed, unnest($2::text[]) WITH ORDINALITY AS keys (key, number)
ON CONFLICT (generation, owner, key) DO UPDATE SET position = excluded.position;

-- name: given_up
-- All of a generation that has been dropped. The index gives the generations one by one.
WITH RECURSIVE noted (generation) AS (
    SELECT min(generation) FROM orderloom.view_changes
    UNION ALL
    SELECT (SELECT min(generation) FROM orderloom.view_changes WHERE generation > noted.generation)
    FROM noted WHERE generation IS NOT NULL
)
SELECT generation, coalesce(kept_from, 9223372036854775807)
FROM noted LEFT JOIN orderloom.view_feeds USING (generation) WHERE generation IS NOT NULL;

-- name: prune
WITH pruned AS (
    DELETE FROM orderloom.view_changes WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM orderloom.view_changes WHERE generation = $1 AND position <= $2
        LIMIT $3 FOR UPDATE SKIP LOCKED
    ))
    RETURNING 1
)
SELECT count(*) = $3 FROM pruned;

-- name: to_give_up
SELECT generation, newest FROM orderloom.view_feeds AS feed, LATERAL (
    SELECT max(position) AS newest FROM orderloom.view_changes
    WHERE generation = feed.generation AND position <= least(
        ((extract(epoch FROM now()) - $1::float8) * 1000000)::bigint,
        (SELECT min(position) FROM orderloom.sink_copies WHERE generation = feed.generation),
        (SELECT min(position) FROM orderloom.view_reads WHERE lower = feed.generation)
    )
) AS old
WHERE newest > kept_from;

-- name: give_up
UPDATE orderloom.view_feeds SET kept_from = greatest(kept_from, $2) WHERE generation = $1;
