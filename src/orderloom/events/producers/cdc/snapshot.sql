-- name: forget
DELETE FROM orderloom.cdc_tables RETURNING source;

-- name: published
SELECT ARRAY(
    SELECT prrelid FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid
    WHERE pubname = 'orderloom_cdc'
);

-- name: publish
DROP PUBLICATION IF EXISTS orderloom_cdc;
CREATE PUBLICATION orderloom_cdc FOR TABLE {tables} WITH ({options});

-- name: role
SELECT quote_ident(current_user);

-- name: is_on_rds
-- Amazon's servers have no superuser and no ALTER SYSTEM.
SELECT to_regrole('rds_replication') IS NOT NULL;

-- name: drop_slot
SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
WHERE slot_name = $1 AND database = current_database();

-- name: create_slot
SELECT lsn, statement_timestamp() FROM pg_create_logical_replication_slot($1, 'pgoutput');

-- name: create_failover_slot
-- A standby with sync_replication_slots keeps a copy of it.
SELECT lsn, statement_timestamp()
FROM pg_create_logical_replication_slot($1, 'pgoutput', failover => true);

-- name: rows
SELECT {texts} FROM {table} AS t;

-- name: remember
INSERT INTO orderloom.cdc_tables (source, table_id, key_column, version_shift, shape, code)
VALUES ($1, $2, $3, $4, $5, $6);

-- name: by_key
SELECT {texts} FROM unnest($1::text[]) AS known (key) JOIN {table} AS t ON {has_key};

-- name: sample
SELECT {texts} FROM {table} AS t ORDER BY random() LIMIT $1;
