-- name: read
-- One lookup for each key, whatever the statistics say of a table that has just been filled.
SELECT row.* FROM unnest($2::text[]) AS wanted, LATERAL (
    SELECT key, version, rank, time, deleted, place, carried, after_gap
    FROM orderloom.debezium_rows WHERE input = $1 AND key = wanted LIMIT 1
) AS row;

-- name: write
INSERT INTO orderloom.debezium_rows AS known (input, key, version, rank, time, deleted, place, carried)
SELECT $1, * FROM unnest(
    $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::boolean[], $7::text[], $8::text[]
)
ON CONFLICT (input, key) DO UPDATE
SET version = excluded.version, rank = excluded.rank, time = excluded.time,
    deleted = excluded.deleted, place = excluded.place, carried = excluded.carried,
    after_gap = false
WHERE known.version < excluded.version;

-- name: read_state
SELECT debezium FROM orderloom.inputs WHERE name = $1;

-- name: write_state
INSERT INTO orderloom.inputs (name, debezium) VALUES ($1, $2)
ON CONFLICT (name) DO UPDATE SET debezium = excluded.debezium;

-- name: note_gap
UPDATE orderloom.debezium_rows SET after_gap = true WHERE input = $1 AND NOT deleted;

-- name: forget
WITH input AS (DELETE FROM orderloom.inputs WHERE name = $1)
DELETE FROM orderloom.debezium_rows WHERE input = $1;
