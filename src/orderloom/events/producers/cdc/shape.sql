-- name: shape
-- A column's row in the catalog gets a new xmin from any ALTER, even one that keeps its type.
SELECT json_build_object(
    'columns', (
        SELECT md5(string_agg(
            concat_ws(' ', attnum, attribute.xmin, ARRAY(
                SELECT enumlabel FROM pg_enum
                WHERE enumtypid IN (atttypid, (SELECT typelem FROM pg_type WHERE oid = atttypid))
                ORDER BY enumsortorder
            )),
            ',' ORDER BY attnum
        ))
        FROM pg_attribute AS attribute WHERE attrelid = $1 AND attnum > 0
    ),
    'partitions', (
        SELECT coalesce(json_object_agg(class.oid, relfilenode::bigint), '{}')
        FROM pg_partition_tree($1::oid::regclass) JOIN pg_class AS class ON class.oid = relid
        WHERE isleaf AND level > 0
    )
)::text;

-- name: all_empty
SELECT coalesce(every(pg_relation_size(id) = 0), true) FROM unnest($1::oid[]) AS id;
