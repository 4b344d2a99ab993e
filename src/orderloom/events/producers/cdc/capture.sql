-- name: table
-- The WAL's decoder gives generated columns only from PostgreSQL 18 on. format('%s') writes a value
-- just as the decoder does, and a cast to text does not.
SELECT class.oid AS id,
       format('%I.%I', namespace.nspname, class.relname) AS name,
       key.*,
       EXISTS (
           SELECT FROM pg_index
           WHERE indrelid = class.oid AND indisunique AND indimmediate AND indisvalid
             AND (indkey::smallint[])[0:indnkeyatts - 1] <@ key.key_numbers AND indpred IS NULL
       ) AS key_is_unique,
       ARRAY(
           SELECT attname::text
           FROM pg_constraint, unnest(conkey) WITH ORDINALITY AS part (number, place), pg_attribute
           WHERE conrelid = class.oid AND contype = 'p' AND attrelid = conrelid AND attnum = number
           ORDER BY place
       ) AS primary_key,
       ARRAY(
           SELECT oid::regclass::text FROM pg_class
           WHERE (oid = class.oid OR oid IN (SELECT relid FROM pg_partition_tree(class.oid)))
             AND relreplident <> 'f'
           ORDER BY 1
       ) AS lacking_identity,
       (SELECT min(inhrelid::regclass::text) FROM pg_inherits
        WHERE inhparent = class.oid AND class.relkind = 'r') AS heir,
       CASE WHEN row_security_active(class.oid) THEN quote_ident(current_user) END AS limited_role,
       columns.*
FROM pg_class AS class
JOIN pg_namespace AS namespace ON namespace.oid = class.relnamespace
CROSS JOIN LATERAL (
    SELECT array_agg(quote_ident(attname) ORDER BY place) AS key_names,
           array_agg(format_type(atttypid, atttypmod) ORDER BY place) AS key_types,
           array_agg(attnum) AS key_numbers,
           min(wanted.name) FILTER (WHERE attname IS NULL) AS missing_key
    FROM unnest($2::text[]) WITH ORDINALITY AS wanted (name, place)
    LEFT JOIN pg_attribute
        ON attrelid = class.oid AND attname = wanted.name AND attnum > 0 AND attgenerated = ''
) AS key
CROSS JOIN LATERAL (
    SELECT array_agg(attname::text ORDER BY attnum) AS names,
           string_agg(
               format(
                   'DROP COLUMN %1$I, ADD COLUMN %1$I %2$s GENERATED ALWAYS AS (%3$s) STORED',
                   attname, format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid)
               ), ', '
           ) FILTER (WHERE attgenerated = 'v') AS storing,
           min(quote_ident(attname)) FILTER (WHERE attgenerated = 'v') AS virtual_column,
           array_agg(atttypid ORDER BY attnum) AS types,
           'ARRAY[' || string_agg(
               format('CASE WHEN num_nulls(t.%1$I) = 0 THEN format(''%%s'', t.%1$I) END', attname),
               ', ' ORDER BY attnum
           ) || ']' AS texts
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
      AND (attgenerated = '' OR current_setting('server_version_num')::integer >= 180000)
) AS columns
WHERE class.oid = to_regclass($1) AND class.relkind IN ('r', 'p') AND class.relpersistence = 'p';

-- name: key_part
replace(replace(split_part(known.key, '/', {}), '%2F', '/'), '%25', '%')

-- name: casts
-- A domain is read as its base type. Any other type that is not built in stays text, also in an
-- array: it may have changed since the row was written.
WITH RECURSIVE unwrapped (place, id, in_array, depth) AS (
    SELECT place, id, false, 0 FROM unnest($1::oid[]) WITH ORDINALITY AS given (id, place)
    UNION ALL
    SELECT place, coalesce(nullif(typbasetype, 0), typelem), in_array OR typbasetype = 0, depth + 1
    FROM unwrapped JOIN pg_type ON pg_type.oid = id
    WHERE typnamespace <> 'pg_catalog'::regnamespace AND (typbasetype <> 0 OR typcategory = 'A')
), types AS (
    SELECT DISTINCT ON (place) place,
           CASE WHEN built_in.oid IS NULL OR (in_array AND typcategory = 'A') THEN 'text'
                ELSE format_type(built_in.oid, -1)
           END || CASE WHEN in_array THEN '[]' ELSE '' END AS name
    FROM unwrapped
    LEFT JOIN pg_type AS built_in ON built_in.oid = id AND typnamespace = 'pg_catalog'::regnamespace
    ORDER BY place, depth DESC
)
SELECT string_agg(format('(texts->>%s)::%s', place - 1, name), ', ' ORDER BY place) FROM types;

-- name: typed
SELECT {casts} FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY AS given (texts, place)
ORDER BY place;
