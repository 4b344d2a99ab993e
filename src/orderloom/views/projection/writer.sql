-- name: heads
SELECT part.*
FROM unnest($1::smallint[], $2::text[]) AS wanted (slot, key), LATERAL (
    SELECT slot, key, version, rank, digest, row_key, coalesce(epoch, 0), voided, time, producer
    FROM {parts}
    WHERE key = wanted.key AND slot = wanted.slot
    LIMIT 1
) AS part;

-- name: store
-- A part without an epoch, such as one that an erasure has blanked, keeps its lineage.
INSERT INTO {parts} AS part
    (slot, key, version, rank, digest, subject, row_key, data, epoch, voided, time, producer)
SELECT * FROM unnest($1::orderloom.part[])
ON CONFLICT (key, slot) DO UPDATE
SET version = excluded.version, rank = excluded.rank, digest = excluded.digest,
    subject = excluded.subject, row_key = excluded.row_key, data = excluded.data, written_at = now(),
    epoch = coalesce(excluded.epoch, part.epoch),
    voided = CASE WHEN excluded.epoch IS NULL THEN part.voided ELSE excluded.voided END,
    time = coalesce(excluded.time, part.time), producer = coalesce(excluded.producer, part.producer);

-- name: remove
DELETE FROM {parts} AS part USING unnest($1::smallint[], $2::text[]) AS gone (slot, key)
WHERE part.key = gone.key AND part.slot = gone.slot;

-- name: unmark
UPDATE {parts} SET row_key = NULL
WHERE ctid = ANY (ARRAY(SELECT ctid FROM {parts} WHERE row_key = $1 LIMIT $2))
RETURNING key;

-- name: users
SELECT row_key FROM {links} WHERE target = ANY ($1::bigint[]) LIMIT $2;

-- name: enqueue
INSERT INTO {queue} AS queued (row_key, since, erasing)
SELECT row_key, coalesce($3::timestamptz, '-infinity'), $4
FROM (
    SELECT row_key FROM {links} WHERE target = ANY ($1::bigint[])
    UNION SELECT unnest($2::text[])
) AS users
ON CONFLICT (row_key) DO UPDATE SET erasing = true WHERE excluded.erasing AND NOT queued.erasing;

-- name: dequeue
WITH taken AS (
    DELETE FROM {queue}
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM {queue} WHERE {own} ORDER BY since LIMIT $1))
    RETURNING row_key, erasing
), erased AS (
    DELETE FROM {rows} WHERE key = ANY (ARRAY(SELECT row_key FROM taken WHERE erasing))
)
SELECT row_key FROM taken;

-- name: note_queue
SELECT bool_or(orderloom.note_queue(
    {generation}, (SELECT min(since) FROM {queue} WHERE {partition_of} = part), part
))
FROM unnest($1::integer[]) AS part;

-- name: pause_partitions
SELECT pg_advisory_xact_lock(hashtext('the partitions of a view'), {generation});

-- name: remove_erased_rows
WITH erased AS (
    UPDATE {queue} SET erasing = false WHERE erasing RETURNING row_key
), removed AS (
    DELETE FROM {rows} WHERE key IN (SELECT row_key FROM erased)
)
SELECT orderloom.clear_row_letters({generation}, ARRAY(TABLE erased));

-- name: write
WITH written AS (
    INSERT INTO {rows} AS _stored (key, {columns})
    SELECT _key, {fields} string_to_array(_built._words, ' ')
    FROM unnest($1::text[], $2::text[], $3::text[]) AS _built (_key, _json, _words),
         jsonb_populate_record(NULL::{rows}, _json::jsonb) AS _fields
    ON CONFLICT (key) DO UPDATE SET ({columns}) = ROW({excluded})
    -- Compared as bytes, so that 1.5 does not pass for 1.50. A bare `excluded` could be a column.
    WHERE _stored.* *<> excluded.*
    RETURNING key
), removed AS (
    DELETE FROM {rows} WHERE key = ANY ($4::text[]) RETURNING key
), linked AS (
    INSERT INTO {links} SELECT * FROM unnest($5::bigint[], $6::text[]) ON CONFLICT DO NOTHING
    RETURNING row_key
)
SELECT ARRAY(TABLE written UNION TABLE removed UNION TABLE linked),
       orderloom.clear_row_letters({generation}, $1::text[] || $4::text[]);
